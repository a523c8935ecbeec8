"""The generator's exponential moving average."""

import copy

import torch
from torch import nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

RAMP = 0.05  # The half-life is at most this share of the images seen, so a short run leaves its first weights.


class MovingAverage(nn.Module):
    def __init__(self, generator: nn.Module, half_life: float) -> None:
        super().__init__()
        self.network = copy.deepcopy(generator).requires_grad_(False)
        self.half_life = half_life

    @torch.no_grad()
    def update(self, generator: nn.Module, batch_size: int, step: int) -> None:
        kept = 0.5 ** (batch_size / min(self.half_life, RAMP * step * batch_size))
        get_ema_multi_avg_fn(kept)(list(self.network.parameters()), list(generator.parameters()), step)
        for own, current in zip(self.network.buffers(), generator.buffers()):
            own.copy_(current)
