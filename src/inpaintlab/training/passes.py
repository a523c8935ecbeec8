"""Running one network's forward and backward pass over a batch: in parts that fit, and replayed where possible."""

import logging
from collections import defaultdict
from functools import partial

import torch
from torch import Tensor
from torch._functorch import config as functorch_config

from inpaintlab.training.cuda_graphs import CudaGraphs, Pass
from inpaintlab.training.updater import Updater

FAKE = "fake"  # The generator's output, among the scalars that its pass returns.

log = logging.getLogger(__name__)


class Passes:
    def __init__(self, micro_batch_size: int, cuda_graphs: bool) -> None:
        self.micro_batch_size = micro_batch_size
        self.graphs = CudaGraphs() if cuda_graphs else None

    def run(self, work: Pass, updater: Updater, seed: int, *inputs: Tensor) -> dict[str, Tensor]:
        """Fills the updater's gradients from `work(share, *inputs)`, and starts to average them over the ranks.

        If the device runs out of memory, the parts are halved from then on.
        """
        while True:
            _reseed(seed, inputs[0].device)
            size = min(self.micro_batch_size, len(inputs[0]))
            accumulate = partial(_in_parts, work, size)
            try:
                if self.graphs:
                    outputs = self.graphs.run((work.__name__, size), accumulate, inputs, updater.parameters)
                else:
                    outputs = accumulate(*inputs)
                break
            except torch.OutOfMemoryError:
                if size == 1:
                    raise
            updater.optimizer.zero_grad()
            self.micro_batch_size = (size + 1) // 2
            log.warning(f"Out of memory: accumulating over {self.micro_batch_size} images at a time.")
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
    """Takes `size` images at a time. Averages the scalars and joins the fake images."""
    gathered = defaultdict(list)
    # The compiler would otherwise run the backward pass of each `full_precision` block in 16 bits.
    with functorch_config.patch(backward_pass_autocast="off"):
        for part in zip(*(tensor.split(size) for tensor in inputs)):
            share = len(part[0]) / len(inputs[0])
            for name, value in work(share, *part).items():
                gathered[name].append(value.detach() if name == FAKE else share * value.detach().float())
    return {name: torch.cat(parts) if name == FAKE else sum(parts[1:], parts[0]) for name, parts in gathered.items()}
