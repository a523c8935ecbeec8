"""The generator's exponential moving average."""

import copy
from typing import Self

import torch
from torch import nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from inpaintlab.contracts import Frozen

RAMP = 0.05  # The half-life is at most this share of the images seen, so a short run leaves its first weights.
STATISTICS = ("running_mean", "running_var")


class MovingAverage(nn.Module):
    """Running statistics are averaged like the weights that they belong to. Other buffers are copied."""

    def __init__(self, generator: nn.Module, half_life: float) -> None:
        super().__init__()
        shared = {id(part): part for part in generator.modules() if isinstance(part, Frozen)}
        self.network = copy.deepcopy(generator, shared).requires_grad_(False)
        self.half_life = half_life
        self.eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    @torch.no_grad()
    def update(self, generator: nn.Module, batch_size: int, step: int) -> None:
        kept = 0.5 ** (batch_size / min(self.half_life, RAMP * step * batch_size))
        pairs = [pair for pair in zip(self.network.parameters(), generator.parameters()) if pair[0] is not pair[1]]
        averages: list[torch.Tensor] = [own for own, _ in pairs]
        currents: list[torch.Tensor] = [current for _, current in pairs]
        for (name, own), current in zip(self.network.named_buffers(), generator.buffers()):
            if name.endswith(STATISTICS):
                averages.append(own)
                currents.append(current)
            elif own is not current:
                own.copy_(current)
        get_ema_multi_avg_fn(kept)(averages, currents, step)
