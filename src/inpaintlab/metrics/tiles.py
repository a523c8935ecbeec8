"""Cutting a large photo into overlapping tiles, so that a metric's memory does not grow with it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from torch import Tensor

SIDE = 384  # A multiple of every network's stride.


@dataclass(frozen=True)
class Tile:
    """Each pair is rows and columns. `own` is counted from the corner of `seen`, which adds the margin."""

    seen: tuple[slice, slice]
    own: tuple[slice, slice]

    def cut(self, image: Tensor) -> Tensor:
        return image[..., self.seen[0], self.seen[1]]

    def trim(self, maps: Tensor, stride: int = 1) -> Tensor:
        """Drops the margin from what was computed on `cut(image)`."""
        rows, columns = (slice(own.start // stride, own.stop // stride) for own in self.own)
        return maps[..., rows, columns]


def tiles(image: Tensor, margin: int) -> Iterator[Tile]:
    """With a margin of half its receptive field, a network gives each tile what it would give the whole."""

    def along(length: int) -> Iterator[tuple[slice, slice]]:
        step = length if length <= SIDE + 2 * margin else SIDE
        for start in range(0, length, step):
            first = max(0, start - margin)
            yield slice(first, start + step + margin), slice(start - first, start - first + step)

    for rows, columns in product(*map(along, image.shape[2:])):
        yield Tile((rows[0], columns[0]), (rows[1], columns[1]))
