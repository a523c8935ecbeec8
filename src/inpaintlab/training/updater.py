"""One network's optimiser, loss scaling, clipping and share of the communication."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.optim import Optimizer

from inpaintlab.contracts import Generator
from inpaintlab.distributed.watchdog import LONGEST_WAIT
from inpaintlab.errors import InpaintlabError
from inpaintlab.layers.batch_norm import keeping_buffers
from inpaintlab.runs import migrate

MakeOptimizer = Callable[[list[Any]], Optimizer]


class Updater:
    """Updates one network from its gradients. Build it once the network is on its device."""

    def __init__(
        self,
        network: nn.Module,
        make: MakeOptimizer,
        clip_norm: float | None,
        precision: str,
        without: Collection[Tensor] = frozenset(),
    ) -> None:
        self.network = network
        self.parameters = [each for each in network.parameters() if each.requires_grad and each not in without]
        if not self.parameters:
            raise InpaintlabError(f"{type(network).__name__} has no parameter left for its optimiser")
        self.clip_norm = clip_norm
        limits = network.rate_limits() if isinstance(network, Generator) else {}
        self.optimizer = _with_limited_lr(make, self.parameters, dict(limits))
        self.optimizer.register_load_state_dict_pre_hook(self._upgrade_state)
        self.base_lrs = [group["lr"] for group in self.optimizer.param_groups]
        # Each network has its own scaler: Lightning's is shared, so one's overflow would shrink both.
        self.scaler = torch.amp.GradScaler(self.parameters[0].device.type, enabled=precision == "fp16")
        self._averaging: tuple[list[Tensor], Tensor, Tensor, list[Any]] | None = None
        self._host_group: Any = dist.new_group(backend="gloo", timeout=LONGEST_WAIT) if dist.is_initialized() else None

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Neither gradients nor running statistics come of what the block does with the network."""
        for parameter in self.parameters:
            parameter.requires_grad = False
        try:
            with keeping_buffers(self.network):
                yield
        finally:
            for parameter in self.parameters:
                parameter.requires_grad = True

    def scale_lr(self, factor: float) -> None:
        for group, lr in zip(self.optimizer.param_groups, self.base_lrs):
            group["lr"] = lr * factor

    def start_averaging(self) -> None:
        """Start one all-reduce of this network's gradients, however many backward passes have fed them."""
        if self._averaging or not dist.is_initialized():
            return
        gradients = [torch.zeros_like(each) if each.grad is None else each.grad for each in self.parameters]
        # On the host, so that asking which parameters no rank has used does not stall a GPU.
        is_used = torch.tensor([each.grad is not None for each in self.parameters], dtype=torch.uint8)
        flat = torch.cat([gradient.reshape(-1) for gradient in gradients]).div_(dist.get_world_size())
        transfers = [
            dist.all_reduce(flat, async_op=True),
            dist.all_reduce(is_used, dist.ReduceOp.MAX, self._host_group, async_op=True),
        ]
        self._averaging = gradients, flat, is_used, transfers

    def update(self, step: Callable[[], Any], wants_norm: bool = False) -> Tensor | None:
        """`step` steps the optimiser. Returns the gradient's norm before clipping, if that was wanted or needed."""
        self.start_averaging()
        self._finish_averaging()
        if self.scaler.is_enabled() and not self._gradients():  # The scaler refuses a step without any.
            step()
            return None
        self.scaler.unscale_(self.optimizer)
        norm = None
        if wants_norm or self.clip_norm or self.scaler.is_enabled():
            norm = nn.utils.get_total_norm(self._gradients())
            if self.clip_norm:
                nn.utils.clip_grads_with_norm_(self.parameters, self.clip_norm, norm)
            if self.scaler.is_enabled() and not norm.isfinite():
                self.optimizer.zero_grad()  # fp16 has overflowed. The step moves nothing, and is still counted.
        step()
        self.scaler.update()
        self.optimizer.zero_grad()
        return norm

    def names(self) -> list[str]:
        """Of the parameters, as the optimiser's state dict numbers them."""
        names = {parameter: name for name, parameter in self.network.named_parameters()}
        return [names[parameter] for group in self.optimizer.param_groups for parameter in group["params"]]

    def take_over(self, states: Mapping[str, Any]) -> None:
        """Another run's optimiser state for each parameter, by name. The rates stay this run's."""
        numbered = {number: states[name] for number, name in enumerate(self.names()) if name in states}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": numbered})

    def _gradients(self) -> list[Tensor]:
        return [parameter.grad for parameter in self.parameters if parameter.grad is not None]

    def _finish_averaging(self) -> None:
        """A parameter that no rank has used gets no gradient, as on one device, so the optimiser leaves it alone."""
        if self._averaging:
            (gradients, flat, is_used, transfers), self._averaging = self._averaging, None
            for transfer in transfers:
                transfer.wait()
            means = flat.split([gradient.numel() for gradient in gradients])
            for parameter, gradient, mean, used in zip(self.parameters, gradients, means, is_used.tolist()):
                parameter.grad = gradient.copy_(mean.view(gradient.shape)) if used else None

    def _upgrade_state(self, optimizer: Optimizer, stored: dict[str, Any]) -> dict[str, Any]:
        positions = {parameter: position for position, parameter in enumerate(self.parameters)}
        groups = [[positions[parameter] for parameter in group["params"]] for group in optimizer.param_groups]
        return migrate.optimizer_state(stored, groups)


def _with_limited_lr(make: MakeOptimizer, parameters: list[nn.Parameter], limits: dict[Any, float]) -> Optimizer:
    """Parameters that cannot take the recipe's learning rate get a group for each lower one."""
    optimizer = make(parameters)
    lr = optimizer.param_groups[0]["lr"]
    by_lr = defaultdict(list)
    for parameter in parameters:
        by_lr[min(lr, limits.get(parameter, math.inf))].append(parameter)
    if set(by_lr) == {lr}:
        return optimizer
    return make([{"params": by_lr[value], "lr": value} for value in sorted(by_lr, reverse=True)])
