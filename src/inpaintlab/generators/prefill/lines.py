"""Lines and edges that meet the hole, continued into it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from inpaintlab.generators.prefill.rows import Direction, at, blurred, borders, turned, turned_back

CROSSING = (((0, 1), (1, 0)), ((1, 1), (1, -1)))
ORIENTED_SHARE, ORIENTED_REACH, NEIGHBOURHOOD = 0.65, 4, 7  # The last two in pixels
LINE_SHARE, LINE_REACH, LINE_WIDTH, SAME_COLOUR = 0.175, 3, 9, 0.08
ROW_PULL = 0.4  # A photo changes less along its rows than down its columns.


def with_lines(filled: Tensor, mask: Tensor) -> Tensor:
    known = 1 - mask
    upright = _continue_rows(filled, known, ROW_PULL) + _continue_rows(filled.mT, known.mT, 0).mT
    change = ORIENTED_SHARE * _oriented(filled, known) + LINE_SHARE * upright
    # Each row is continued by itself, which would leave streaks.
    return torch.where(mask > 0, blurred(filled + mask * change, 3, 3), filled)


def _oriented(filled: Tensor, known: Tensor) -> Tensor:
    """A pull towards each border pixel whose surroundings run this way: they vary less along it than across it."""
    pull, total = torch.zeros_like(filled), torch.zeros_like(known)
    for pair in CROSSING:
        variations = [_variation(filled, known, direction) for direction in pair]
        for direction, along, across in zip(pair, variations, variations[::-1]):
            coherence = (1 - along / across).clamp_min(0).square()
            maps = turned(torch.cat([coherence * filled, coherence, known], 1), direction)
            column, *ends = borders(maps[:, 4:])
            left, right = (at(maps[:, :4], end) / (1 + (end - column).abs() / ORIENTED_REACH).square() for end in ends)
            colour, weight = turned_back(left + right, direction).split([3, 1], 1)
            pull, total = pull + colour - weight * filled, total + weight
    return pull / (total + 0.05)


def _variation(filled: Tensor, known: Tensor, direction: Direction) -> Tensor:
    """The local mean square of a step in `direction` between two known pixels."""
    down, right = direction
    both = known * F.pad(known, (-right, right, -down, down))
    steps = (F.pad(filled, (-right, right, -down, down)) - filled).square().sum(1, keepdim=True) * both
    squares, share = blurred(torch.cat([steps, both], 1), NEIGHBOURHOOD, NEIGHBOURHOOD).chunk(2, 1)
    return squares / share.clamp_min(0.02) / (down**2 + right**2) + 1e-4


def _continue_rows(filled: Tensor, known: Tensor, pull: float) -> Tensor:
    column, left, right = borders(known)
    to_left, to_right = (column - left).abs().clamp_min(1), (right - column).abs().clamp_min(1)
    lines = filled - blurred(filled, LINE_WIDTH, 1)
    faded = at(lines, left) / (1 + to_left / LINE_REACH) + at(lines, right) / (1 + to_right / LINE_REACH)
    # A row tends to keep the colours at its ends, the more so if they are alike.
    first, last = at(filled, left), at(filled, right)
    near_left, near_right = (left >= 0) / to_left, (right >= 0) / to_right
    change = (near_left * (first - filled) + near_right * (last - filled)) / (near_left + near_right).clamp_min(1e-12)
    likeness = ((first - last).abs().mean(1, keepdim=True) / -SAME_COLOUR).exp() * (near_left * near_right > 0)
    return faded + (pull + likeness) * change
