"""The photo's own grain, scattered over the hole.

Each small window of the hole borrows the fine detail of a known window that has a like colour and lies near. Edges
and lines are first taken out of that detail, so that no object can be recognised a second time.
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from inpaintlab.generators.prefill.rows import blurred, gaussian

SIGMA = 4.0  # Detail is what a Gaussian blur of this many pixels removes.
WINDOW, STRIDE = 16, 8  # The windows overlap by half.
SOURCES = 40  # on each side. A fixed number keeps the cost in proportion to the image's area.
THINNEST_TEXTURE, HEADROOM = 21, 2.0  # Detail that is narrower than this is cut down to about its surroundings'.
KNOWN_SHARE = 0.7  # of a square of that width, or it could hold nothing but an edge.
COARSEST = 4  # The most that a texture's detail is over its finest part.
# A source becomes e times less likely for each such difference in colour, in place (pixels) and in likeness.
COLOUR_STEP, REACH, LIKENESS_STEP = 0.05, 40, 0.07
HOLE_PENALTY, EDGE_PENALTY = 30, 6
MOST_USES = 3  # A source that more windows want is given to them fainter, or it would show as a stamp.
TIE = 0.2  # Sources whose scores are closer than this are mixed, so that rounding cannot change the picture.
DRAWS = 251


class Choice(NamedTuple):
    """Where each window borrows from. Places are (row, column), in pixels.

    Attributes:
        targets: The centre of each window, row by row.
        centres, shares: For each image and window, its two sources and their weights. The second is mostly 0.
        detail, kept: The known pixels' detail, and the share of it that is texture.
    """

    targets: Tensor
    centres: Tensor
    shares: Tensor
    detail: Tensor
    kept: Tensor


class Grain(nn.Module):
    """`(filled, mask, kinds) ->` detail to add in the hole. Its draws are fixed, so equal inputs give equal detail.

    `kinds` may hold a unit vector for each region of the image. Windows then prefer sources whose vectors are alike.
    """

    luck: Tensor
    jitter: Tensor
    taper: Tensor

    def __init__(self) -> None:
        super().__init__()
        draws = np.random.RandomState(0)  # Unlike a Generator, it gives the same numbers in every NumPy.
        self.register_buffer("luck", torch.from_numpy(draws.gumbel(size=(DRAWS, SOURCES**2))).float(), False)
        self.register_buffer("jitter", torch.from_numpy(draws.uniform(-0.5, 0.5, (DRAWS, 2))).float(), False)
        # The squares of overlapping tapers sum to 1, which keeps the contrast of unrelated windows.
        taper = torch.sin((torch.arange(WINDOW) + 0.5) * torch.pi / WINDOW)
        self.register_buffer("taper", taper[:, None] * taper, False)

    def forward(self, filled: Tensor, mask: Tensor, kinds: Tensor | None = None) -> Tensor:
        choice, (height, width) = self.choose(filled, mask, kinds), filled.shape[2:]
        windows = _windows(choice.detail * choice.kept, choice.centres)
        borrowed = (windows * choice.shares[:, None, :, :, None, None]).sum(3) * self.taper
        return _overlapped(borrowed.unflatten(2, (-(-height // STRIDE) + 1, -1)))[..., :height, :width] * mask

    def choose(self, filled: Tensor, mask: Tensor, kinds: Tensor | None = None) -> Choice:
        (height, width), known = filled.shape[2:], 1 - mask
        colours = gaussian(filled, SIGMA)
        detail = (filled - colours) * known
        kept = _share_that_is_texture(detail, known)
        rows, columns = (torch.arange(0, side + STRIDE, STRIDE, device=mask.device) for side in (height, width))
        targets = _grid(rows.float(), columns.float())
        margins = [min(WINDOW, side) / 2 for side in (height, width)]
        spans = (height - 2 * margins[0], width - 2 * margins[1])
        lattice = torch.arange(SOURCES, device=mask.device) / (SOURCES - 1)
        sources = _grid(margins[0] + spans[0] * lattice, margins[1] + spans[1] * lattice)

        maps = torch.cat([colours, HOLE_PENALTY * mask + EDGE_PENALTY * (1 - kept) * known, mask], 1)
        maps = F.avg_pool2d(F.pad(maps, (STRIDE - 2, STRIDE + 1) * 2, mode="replicate"), WINDOW, 4)
        wanted, offered = (_at(maps, places, height, width) for places in (targets, sources))
        scores = -_distances(wanted[..., :3] / COLOUR_STEP, offered[..., :3] / COLOUR_STEP) - offered[:, None, :, 3]
        scores = scores - _distances(_level(targets) / REACH, _level(sources) / REACH)
        if kinds is not None:
            first, second = (
                F.normalize(_at(kinds, places, height, width), dim=2, eps=0.1) for places in (targets, sources)
            )
            scores = scores + first @ second.mT / LIKENESS_STEP

        uses = (wanted[:, None, :, 4] @ scores.softmax(2))[:, 0]
        draw = torch.arange(len(targets), device=mask.device) % DRAWS
        best, chosen = (scores + self.luck[draw]).topk(2)
        second = (1 - (best[..., 0] - best[..., 1]) / TIE).clamp_min(0)
        shares = F.normalize(torch.stack([torch.ones_like(second), second], 2), dim=2)
        shares = shares * (uses / MOST_USES).clamp_min(1).rsqrt().gather(1, chosen.flatten(1)).view_as(shares)
        moved = self.jitter[draw, None] * (max(spans) / (SOURCES - 1))
        return Choice(targets, (sources[chosen] + moved).floor().long(), shares, detail, kept)


def _share_that_is_texture(detail: Tensor, known: Tensor) -> Tensor:
    """For each known pixel, how much of its detail is left once thin lines and edges are cut down."""
    finest = (detail - gaussian(detail, 1.0)) * known
    powers = [each.square().mean(1, keepdim=True) for each in (detail, finest)]
    *powers, share = gaussian(torch.cat([*powers, known], 1), 1.2).chunk(3, 1)
    strength, fine_strength = ((power / share.clamp_min(0.05) + 1e-6).sqrt() for power in powers)
    # The wide halo that the blur leaves around an edge has no fine part, as every texture has.
    texture = torch.where(known > 0, torch.minimum(strength, COARSEST * fine_strength), 1.0)
    is_surrounded = blurred(blurred(known, THINNEST_TEXTURE, 1), 1, THINNEST_TEXTURE) > KNOWN_SHARE
    opened = _largest_near(-_largest_near(-texture) * is_surrounded)
    return (HEADROOM * opened / strength).clamp(max=1)


def _largest_near(maps: Tensor) -> Tensor:
    along = F.max_pool2d(maps, (1, THINNEST_TEXTURE), 1, (0, THINNEST_TEXTURE // 2))
    return F.max_pool2d(along, (THINNEST_TEXTURE, 1), 1, (THINNEST_TEXTURE // 2, 0))


def _grid(rows: Tensor, columns: Tensor) -> Tensor:
    """(places, 2): the row and the column of each crossing."""
    return torch.stack(torch.meshgrid(rows, columns, indexing="ij"), 2).flatten(0, 1)


def _level(places: Tensor) -> Tensor:
    """Stretch the rows apart, since a photo changes less along them than down its columns."""
    return torch.stack([1.5 * places[:, 0], places[:, 1]], 1)


def _at(maps: Tensor, places: Tensor, height: int, width: int) -> Tensor:
    """(B, places, channels), from maps of any size that cover the image."""
    grid = torch.stack([places[:, 1] / width, places[:, 0] / height], 1) * 2 - 1
    grid = grid[None, None].expand(maps.shape[0], -1, -1, -1)
    return F.grid_sample(maps, grid, padding_mode="border", align_corners=False)[:, :, 0].mT


def _distances(first: Tensor, second: Tensor) -> Tensor:
    """Between all rows of the two. They level off near 0, where rounding would count for most."""
    squares = first.square().sum(-1)[..., None] + (second.square().sum(-1) + 0.1)[..., None, :]
    return (squares - 2 * first @ second.mT).clamp_min(0.05).sqrt()


def _windows(maps: Tensor, centres: Tensor) -> Tensor:
    """(B, channels, *centres' middle axes, WINDOW, WINDOW). Beyond the image, the border is repeated."""
    (height, width), steps = maps.shape[2:], torch.arange(WINDOW, device=maps.device) - WINDOW // 2
    rows, columns = ((centres[..., axis, None] + steps).clamp(0, side - 1) for axis, side in enumerate((height, width)))
    pixels = rows[..., None] * width + columns[..., None, :]
    found = maps.flatten(2).gather(2, pixels.flatten(1)[:, None].expand(-1, maps.shape[1], -1))
    return found.unflatten(2, pixels.shape[1:])


def _overlapped(windows: Tensor) -> Tensor:
    """Sum (B, C, rows, columns, WINDOW, WINDOW) into an image whose corner is the first window's centre."""
    down = windows[:, :, :-1, :, STRIDE:] + windows[:, :, 1:, :, :STRIDE]
    cells = down[:, :, :, :-1, :, STRIDE:] + down[:, :, :, 1:, :, :STRIDE]
    return cells.transpose(3, 4).flatten(4).flatten(2, 3)
