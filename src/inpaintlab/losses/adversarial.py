"""Adversarial losses on one scale's logits. A method is also given `mask`, and `generator` `real`, if it names them."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from inpaintlab.contracts import shrunk_like
from inpaintlab.errors import InpaintlabError
from inpaintlab.outputs import Scores

SMALL_HOLE = 0.25  # A hole below this share of its image counts for less.


class NonSaturating:
    """MSWTN's Eq. 7; the discriminator's side is also NDMAL's Eq. 10."""

    def generator(self, fake: Tensor) -> Tensor:
        return F.softplus(-fake).mean()

    def discriminator(self, real: Tensor, fake: Tensor) -> Tensor:
        return F.softplus(-real).mean() + F.softplus(fake).mean()


class HoleNonSaturating(NonSaturating):
    """LaMa's Eq. 5: only the patches in the hole count as fake, and the output's other patches as real."""

    def discriminator(self, real: Tensor, fake: Tensor, mask: Tensor) -> Tensor:  # type: ignore[override]
        is_fake = F.interpolate(mask, _patches(fake).shape[2:])
        return super().discriminator(real, fake * (2 * is_fake - 1))


class Relativistic:
    """Each patch against the same patch of the original (Jolicoeur-Martineau, 2018), weighted by the hole under it."""

    def generator(self, fake: Tensor, real: Tensor, mask: Tensor) -> Tensor:
        return _over_hole(F.softplus(real - fake), mask)

    def discriminator(self, real: Tensor, fake: Tensor, mask: Tensor) -> Tensor:
        return _over_hole(F.softplus(fake - real), mask)


def _over_hole(losses: Tensor, mask: Tensor) -> Tensor:
    """Each image's own mean, so that the split of the batch does not matter."""
    shares = shrunk_like(_patches(losses), mask)
    return ((losses * shares).mean((1, 2, 3)) / shares.mean((1, 2, 3)).clamp_min(SMALL_HOLE)).mean()


def _patches(logits: Tensor) -> Tensor:
    if logits.ndim != 4:
        raise InpaintlabError("This adversarial loss needs a logit for each patch, shaped (B, 1, h, w)")
    return logits


class Hinge:
    def generator(self, fake: Tensor) -> Tensor:
        return -fake.mean()

    def discriminator(self, real: Tensor, fake: Tensor) -> Tensor:
        return F.relu(1 - real).mean() + F.relu(1 + fake).mean()


class OverScales:
    """The mean of an adversarial loss over a discriminator's scales."""

    def __init__(self, loss: Any) -> None:
        self.loss, self._takes = loss, {}
        for side in ("generator", "discriminator"):
            if not callable(method := getattr(loss, side, None)):
                raise InpaintlabError(f"adversarial.loss ({type(loss).__name__}) needs a method `{side}`")
            self._takes[side] = list(inspect.signature(method).parameters)

    def generator(self, fake: Scores, real: Callable[[], Scores], mask: Tensor) -> Tensor:
        """`real` costs a pass, so it is called only for a loss that takes it."""
        given = [self._mask_for("generator", mask)] * len(fake.logits)
        if "real" in self._takes["generator"][1:]:
            given = [own | {"real": logits} for own, logits in zip(given, real().logits)]
        return mean_of([self.loss.generator(logits, **own) for logits, own in zip(fake.logits, given)])

    def discriminator(self, real: Scores, fake: Scores, mask: Tensor) -> Tensor:
        given = self._mask_for("discriminator", mask)
        return mean_of([self.loss.discriminator(*logits, **given) for logits in zip(real.logits, fake.logits)])

    def _mask_for(self, side: str, mask: Tensor) -> dict[str, Tensor]:
        return {"mask": mask} if "mask" in self._takes[side] else {}


def mean_of(values: Sequence[Tensor]) -> Tensor:
    return values[0] if len(values) == 1 else sum(values[1:], values[0]) / len(values)
