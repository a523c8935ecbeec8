"""Running one network's forward and backward pass over a batch: in parts that fit, and replayed where possible."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from functools import partial

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch._functorch import config as functorch_config

from inpaintlab.config.schema import Learning
from inpaintlab.errors import InpaintlabError
from inpaintlab.layers import ranks
from inpaintlab.training.cuda_graphs import CudaGraphs, Pass
from inpaintlab.training.splitting import Splitting
from inpaintlab.training.updater import Updater

PER_IMAGE = "per image "  # Begins the names of a pass's results that are no scalars, such as the generator's output.

log = logging.getLogger(__name__)


class Passes:
    def __init__(self, settings: Learning, networks: Iterable[nn.Module | None], cuda_graphs: bool) -> None:
        self.splitting = Splitting(networks, dist.get_world_size() if dist.is_initialized() else 1)
        share = max(1, settings.batch_size // self.splitting.ranks)
        self.micro_batch_size = settings.micro_batch_size or settings.batch_size
        self.splitting.require_part(self.micro_batch_size, share)
        has_collectives = self.splitting.spans_ranks(share)
        if has_collectives and settings.cuda_graphs is True:
            raise InpaintlabError(
                f"cuda_graphs=true cannot hold at {share} images a device: the devices then exchange features during "
                "a pass. Use cuda_graphs=auto, fewer devices or a larger batch."
            )
        self.averages_early = True
        self.graphs = CudaGraphs() if cuda_graphs and not has_collectives else None

    def run(self, work: Pass, updater: Updater, seed: int, *inputs: Tensor) -> dict[str, Tensor]:
        """Fills the updater's gradients from `work(share, *inputs)`, and starts to average them over the ranks.

        If the device runs out of memory, the parts are halved from then on, as far as the result stays the same.
        """
        share, is_searching = len(inputs[0]), False
        while True:
            _reseed(seed, inputs[0].device)
            size = min(self.micro_batch_size, share)
            accumulate = partial(_in_parts, work, size)
            try:
                if is_searching:  # Compiling for each size that is tried would take minutes.
                    with torch.compiler.set_stance("force_eager"):
                        outputs = accumulate(*inputs)
                elif self.graphs:
                    outputs = self.graphs.run((work.__name__, size), accumulate, inputs, updater.parameters)
                else:
                    with ranks.spanning(self.splitting.spans_ranks(share)):
                        outputs = accumulate(*inputs)
                break
            except torch.OutOfMemoryError:
                if not (smaller := self.splitting.smaller_part(size, share)):
                    raise
            updater.optimizer.zero_grad()
            self.release_memory()
            self.micro_batch_size, is_searching = smaller, True
            log.warning(f"Out of memory: accumulating over {self.micro_batch_size} images at a time.")
        if self.averages_early:
            updater.start_averaging()  # The generator's gradients travel during the discriminator's pass.
        return outputs

    def release_memory(self) -> None:
        if self.graphs:
            self.graphs.release()


def _reseed(seed: int, device: torch.device) -> None:
    """For networks with noise or dropout: the draws depend on the step, not on what ran before."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


def _in_parts(work: Pass, size: int, *inputs: Tensor) -> dict[str, Tensor]:
    """Takes `size` images at a time. Averages the scalars and joins the other results."""
    gathered = defaultdict(list)
    # The compiler would otherwise run the backward pass of each `full_precision` block in 16 bits.
    in_full_precision = functorch_config.patch(backward_pass_autocast="off")
    # It might also take the frozen discriminator's graph, which has no gradients, for the one that is trained.
    with in_full_precision, torch._dynamo.config.patch(skip_tensor_guards_with_matching_dict_tags=False):
        for part in zip(*(tensor.split(size) for tensor in inputs)):
            share = len(part[0]) / len(inputs[0])
            for name, value in work(share, *part).items():
                is_scalar = not name.startswith(PER_IMAGE)
                gathered[name].append(share * value.detach().float() if is_scalar else value.detach())
    return {name: torch.cat(parts) if parts[0].ndim else sum(parts[1:], parts[0]) for name, parts in gathered.items()}
