"""One network's optimiser, loss scaling, clipping and share of the communication."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.optim import Optimizer

from inpaintlab.contracts import Generator


class Updater:
    def __init__(
        self, network: nn.Module, make: Callable[[Iterable[nn.Parameter]], Optimizer], clip_norm: float | None
    ) -> None:
        self.network, self.make, self.clip_norm = network, make, clip_norm
        self.resumed: dict[str, Any] | None = None
        self._averaging: tuple[list[Tensor], Tensor, Any] | None = None

    def start(self, device: torch.device, precision: str) -> Optimizer:
        """Call once the network is on its device."""
        self.parameters = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
        self.optimizer = self.make(self.parameters)
        self.rates = [group["lr"] for group in self.optimizer.param_groups]
        limits = self.network.rate_limits() if isinstance(self.network, Generator) else {}
        self.step_shares = {
            parameter: limits[parameter] / group["lr"]
            for group in self.optimizer.param_groups
            for parameter in group["params"]
            if limits.get(parameter, math.inf) < group["lr"]
        }
        # Each network has its own scaler: Lightning's is shared, so one's overflow would shrink both.
        self.scaler = torch.amp.GradScaler(device.type, enabled=precision == "fp16")
        if self.resumed:
            self.optimizer.load_state_dict(self.resumed["optimizer"])
            if self.resumed["scaler"]:
                self.scaler.load_state_dict(self.resumed["scaler"])
            self.resumed = None
        return self.optimizer

    def state(self) -> dict[str, Any]:
        return {"optimizer": self.optimizer.state_dict(), "scaler": self.scaler.state_dict()}

    @contextmanager
    def frozen(self) -> Iterator[None]:
        for parameter in self.parameters:
            parameter.requires_grad = False
        try:
            yield
        finally:
            for parameter in self.parameters:
                parameter.requires_grad = True

    def backward(self, loss: Tensor) -> None:
        self.scaler.scale(loss).backward()

    def update(self, rate_factor: float) -> None:
        self._finish_averaging()
        if self.clip_norm:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.parameters, self.clip_norm)
        for group, rate in zip(self.optimizer.param_groups, self.rates):
            group["lr"] = rate * rate_factor
        with self._shortened_steps():
            self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()

    @contextmanager
    def _shortened_steps(self) -> Iterator[None]:
        """Equals a lower rate, and needs no parameter groups, which would change a stored optimiser's layout."""
        starts = [parameter.detach().clone() for parameter in self.step_shares]
        yield
        for (parameter, share), start in zip(self.step_shares.items(), starts):
            parameter.detach().lerp_(start, 1 - share)

    def start_averaging(self) -> None:
        """One all-reduce for each update, of this network alone, however many backward passes fed it."""
        if not dist.is_initialized():
            return
        for parameter in self.parameters:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
        gradients: list[Any] = [parameter.grad for parameter in self.parameters]
        flat = torch.cat([gradient.reshape(-1) for gradient in gradients]).div_(dist.get_world_size())
        self._averaging = gradients, flat, dist.all_reduce(flat, async_op=True)

    def _finish_averaging(self) -> None:
        if self._averaging:
            (gradients, flat, transfer), self._averaging = self._averaging, None
            transfer.wait()
            for gradient, mean in zip(gradients, flat.split([gradient.numel() for gradient in gradients])):
                gradient.copy_(mean.view(gradient.shape))
