"""Adversarial losses on one scale's logits. A method that has an argument `mask` is also given the hole."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from inpaintlab.errors import InpaintlabError
from inpaintlab.outputs import Scores


class NonSaturating:
    """MSWTN's Eq. 7; the discriminator's side is also NDMAL's Eq. 10."""

    def generator(self, fake: Tensor) -> Tensor:
        return F.softplus(-fake).mean()

    def discriminator(self, real: Tensor, fake: Tensor) -> Tensor:
        return F.softplus(-real).mean() + F.softplus(fake).mean()


class HoleNonSaturating(NonSaturating):
    """LaMa's Eq. 5: only the patches in the hole count as fake, and the output's other patches as real."""

    def discriminator(self, real: Tensor, fake: Tensor, mask: Tensor) -> Tensor:  # type: ignore[override]
        if fake.ndim != 4:
            raise InpaintlabError("This adversarial loss needs a logit for each patch, shaped (B, 1, h, w)")
        is_fake = F.interpolate(mask, fake.shape[2:])
        return super().discriminator(real, fake * (2 * is_fake - 1))


class Hinge:
    def generator(self, fake: Tensor) -> Tensor:
        return -fake.mean()

    def discriminator(self, real: Tensor, fake: Tensor) -> Tensor:
        return F.relu(1 - real).mean() + F.relu(1 + fake).mean()


class OverScales:
    """The mean of an adversarial loss over a discriminator's scales."""

    def __init__(self, loss: Any) -> None:
        self.loss, self._takes_mask = loss, {}
        for side in ("generator", "discriminator"):
            if not callable(method := getattr(loss, side, None)):
                raise InpaintlabError(f"adversarial.loss ({type(loss).__name__}) needs a method `{side}`")
            self._takes_mask[side] = "mask" in inspect.signature(method).parameters

    def generator(self, fake: Scores, mask: Tensor) -> Tensor:
        return self._mean("generator", mask, fake)

    def discriminator(self, real: Scores, fake: Scores, mask: Tensor) -> Tensor:
        return self._mean("discriminator", mask, real, fake)

    def _mean(self, side: str, mask: Tensor, *scores: Scores) -> Tensor:
        method, given = getattr(self.loss, side), {"mask": mask} if self._takes_mask[side] else {}
        return mean_of([method(*logits, **given) for logits in zip(*(each.logits for each in scores))])


def mean_of(values: Sequence[Tensor]) -> Tensor:
    return values[0] if len(values) == 1 else sum(values[1:], values[0]) / len(values)
