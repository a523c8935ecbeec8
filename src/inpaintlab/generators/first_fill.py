"""A fill that needs no training: the colours around the hole diffuse into it, lines run on, and detail is mirrored."""

import torch
import torch.nn.functional as F
from torch import Tensor

from inpaintlab.contracts import hide

SMOOTHINGS = 4  # On each level of the pyramid
TRUST_GROWTH = 3  # A level up, a position with a third as much known under it is taken as known.
DETAIL_SIDE = 9  # Detail is what a box blur of this many pixels removes.
LINE_SHARE, LINE_REACH, SAME_COLOUR = 0.35, 3, 0.08  # A line has faded to half after `LINE_REACH` pixels.
REFLECTIONS = 3  # Each reaches further, by mirroring the one before.
ROW_PREFERENCE, ROW_PULL = 2, 0.4  # A photo changes less along its rows than down its columns.


def _blurred(image: Tensor, height: int, width: int) -> Tensor:
    channels = image.shape[1]
    padded = F.pad(image, (width // 2, width // 2, height // 2, height // 2), mode="replicate")
    return F.conv2d(padded, image.new_full((channels, 1, height, width), 1 / (height * width)), groups=channels)


def push_pull(masked: Tensor, mask: Tensor) -> Tensor:
    """Averages the known pixels down a pyramid and blends back up (Gortler et al., 1996). Known pixels stay."""
    levels = [torch.cat([hide(masked, mask), 1 - mask], 1)]
    while max(levels[-1].shape[2:]) > 1:
        height, width = levels[-1].shape[2:]
        levels.append(F.avg_pool2d(F.pad(levels[-1], (0, width % 2, 0, height % 2), mode="replicate"), 2))
    filled = torch.full_like(levels[-1][:, :3], 0.5)
    for depth, level in reversed(list(enumerate(levels))):
        known = level[:, 3:]
        trust = (known * TRUST_GROWTH**depth).clamp(max=1) if depth < len(levels) - 1 else (known > 0).to(known.dtype)
        kept, free = trust * level[:, :3] / known.clamp_min(1e-12), 1 - trust
        filled = kept + free * F.interpolate(filled, level.shape[2:], mode="bilinear")
        for _ in range(SMOOTHINGS):
            filled = kept + free * _blurred(filled, 3, 3)
    return filled


def continued_lines(filled: Tensor, mask: Tensor) -> Tensor:
    """What to add in the hole so that lines which meet it along a row or a column run on into it."""
    along, down = _continue_rows(filled, 1 - mask, ROW_PULL), _continue_rows(filled.mT, 1 - mask.mT, 0)
    return LINE_SHARE * mask * (along + down.mT)


def _continue_rows(filled: Tensor, known: Tensor, pull: float) -> Tensor:
    column, left, right = _borders(known)
    to_left, to_right = (column - left).abs().clamp_min(1), (right - column).abs().clamp_min(1)
    lines = filled - _blurred(filled, DETAIL_SIDE, 1)
    faded = _at(lines, left) / (1 + to_left / LINE_REACH) + _at(lines, right) / (1 + to_right / LINE_REACH)
    # A row tends to keep the colours at its ends, the more so if they are alike.
    first, last = _at(filled, left), _at(filled, right)
    near_left, near_right = (left >= 0) / to_left, (right >= 0) / to_right
    change = (near_left * (first - filled) + near_right * (last - filled)) / (near_left + near_right).clamp_min(1e-12)
    likeness = ((first - last).abs().mean(1, keepdim=True) / -SAME_COLOUR).exp() * (near_left * near_right > 0)
    return faded + (pull + likeness) * change


def mirrored_detail(filled: Tensor, mask: Tensor) -> Tensor:
    """In the hole, the detail that lies as far beyond its edge, along the rows and the columns. Elsewhere 0."""
    detail, known = hide(filled - _blurred(filled, DETAIL_SIDE, DETAIL_SIDE), mask), 1 - mask
    for _ in range(REFLECTIONS):
        along, along_power = _mirror_rows(detail, known)
        down, down_power = _mirror_rows(detail.mT, known.mT)
        power = ROW_PREFERENCE**2 * along_power + down_power.mT
        # Dividing by the root keeps the contrast, which a mean of unrelated patches would lose.
        mixed = (ROW_PREFERENCE * along + down.mT) * power.clamp_min(1e-30).rsqrt()
        detail, known = torch.where(known > 0, detail, mixed), torch.maximum(known, (power > 0).to(known.dtype))
    # Next to the border, the lines that run on hold most of it already.
    return detail * mask * (1 - 2 * _blurred(1 - mask, 5, 5)).clamp_min(0.3)


def _mirror_rows(detail: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    """The sum of the reflections in the borders to the left and right, the nearer weighted more, and Σ weight²."""
    column, left, right = _borders(known)
    total, power = torch.zeros_like(detail), torch.zeros_like(known)
    for source in (2 * left + 1 - column, 2 * right - 1 - column):
        weight = _at(known, source) / ((source - column).abs() + 2).square()
        total, power = total + weight * _at(detail, source), power + weight.square()
    return total, power


def _borders(known: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each hole pixel's column, and those of the nearest known pixels in its row, or one far outside the image."""
    width = known.shape[3]
    column = torch.arange(width, device=known.device).expand_as(known)
    # Each row's known columns are listed from slot 1 on, because ONNX has no running maximum.
    before = (known > 0).long().cumsum(3)
    listed = F.pad(torch.full_like(before, -2 * width), (0, 3), value=-2 * width)
    listed = listed.scatter(3, torch.where(known > 0, before, width + 2), column)
    return column, listed.gather(3, before), listed.gather(3, before + 1)


def _at(maps: Tensor, columns: Tensor) -> Tensor:
    """0 outside the image."""
    return F.pad(maps, (1, 1)).gather(3, (columns.clamp(-1, maps.shape[3]) + 1).expand_as(maps))
