"""Generators that draw noise, made repeatable outside training."""

import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from inpaintlab.outputs import read_generated
from inpaintlab.randomness import random_state, seeded

DRAWS = (torch.randn, torch.randn_like, torch.rand, torch.rand_like)
DRAWS_IN_PLACE = (Tensor.normal_, Tensor.uniform_)


class Repeatable:
    """`(masked, mask) -> stages`. An image's noise depends on the seed, on its known pixels and on its mask alone."""

    def __init__(self, generator: Callable[[Tensor, Tensor], Any], seed: int = 0) -> None:
        self.generator, self.seed = generator, seed
        self.draws_noise = False

    def __call__(self, masked: Tensor, mask: Tensor) -> Sequence[Tensor]:
        if not self.draws_noise:
            with seeded([self.seed], masked.device):
                before = random_state(masked.device)
                stages = self._stages(masked, mask)
                self.draws_noise = random_state(masked.device) != before
            if not self.draws_noise:
                return stages
        return [torch.cat(stage) for stage in zip(*map(self._alone, masked.split(1), mask.split(1)))]

    def _alone(self, masked: Tensor, mask: Tensor) -> Sequence[Tensor]:
        levels = (torch.cat([masked, mask], 1) * 255).round().byte().contiguous().numpy(force=True)
        with seeded([self.seed, int.from_bytes(hashlib.sha256(levels.tobytes()).digest()[:8])], masked.device):
            return self._stages(masked, mask)

    def _stages(self, masked: Tensor, mask: Tensor) -> Sequence[Tensor]:
        return read_generated(self.generator(masked, mask), masked).stages


class FixedNoise(TorchFunctionMode):
    """The first pass, over one image, records its draws. Later passes give that noise to every image."""

    def __init__(self) -> None:
        super().__init__()
        self.recorded: list[Tensor] = []
        self._position = 0

    def __enter__(self) -> "FixedNoise":
        self._position = 0
        return super().__enter__()

    def __torch_function__(self, func: Callable, types: Any, args: Sequence = (), kwargs: Any = None) -> Any:
        draw = partial(func, *args, **kwargs or {})
        if func not in (*DRAWS, *DRAWS_IN_PLACE):
            return draw()
        if self._position == len(self.recorded):
            self.recorded.append(draw().clone())
        noise, self._position = self.recorded[self._position], self._position + 1
        return args[0].copy_(noise) if func in DRAWS_IN_PLACE else noise.expand(draw().shape).clone()
