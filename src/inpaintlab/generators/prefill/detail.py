"""The detail around the hole, mirrored into it."""

import torch
from torch import Tensor

from inpaintlab.contracts import hide
from inpaintlab.generators.prefill.rows import at, blurred, borders

DETAIL_SIDE = 9  # Detail is what a box blur of this many pixels removes.
REFLECTIONS = 3  # Each reaches further, by mirroring the one before.
ROW_PREFERENCE = 2  # A photo changes less along its rows than down its columns.
CHROMA_GAIN = 0.5  # Colour has little detail, so more of it can be copied at the same error.


def mirrored_detail(filled: Tensor, mask: Tensor) -> Tensor:
    """In the hole, the detail that lies as far beyond its edge, along the rows and the columns. Elsewhere 0."""
    detail, known = hide(filled - blurred(filled, DETAIL_SIDE, DETAIL_SIDE), mask), 1 - mask
    for _ in range(REFLECTIONS):
        along, along_power = _mirror_rows(detail, known)
        down, down_power = _mirror_rows(detail.mT, known.mT)
        power = ROW_PREFERENCE**2 * along_power + down_power.mT
        # Dividing by the root keeps the contrast, which a mean of unrelated patches would lose.
        mixed = (ROW_PREFERENCE * along + down.mT) * power.clamp_min(1e-30).rsqrt()
        detail, known = torch.where(known > 0, detail, mixed), torch.maximum(known, (power > 0).to(known.dtype))
    detail = detail + CHROMA_GAIN * (detail - detail.mean(1, keepdim=True))
    # Next to the border, the lines that run on hold most of it already.
    return detail * mask * (1 - 2 * blurred(1 - mask, 5, 5)).clamp_min(0.3)


def _mirror_rows(detail: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    """The sum of the reflections in the borders to the left and right, the nearer weighted more, and Σ weight²."""
    column, left, right = borders(known)
    total, power = torch.zeros_like(detail), torch.zeros_like(known)
    for source in (2 * left + 1 - column, 2 * right - 1 - column):
        weight = at(known, source) / ((source - column).abs() + 2).square()
        total, power = total + weight * at(detail, source), power + weight.square()
    return total, power
