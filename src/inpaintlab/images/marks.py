"""Telling what was marked on a sheet from its background, however the sheet was drawn or compressed.

A sheet is crisp (a label map: each colour means something) or soft (anti-aliased, feathered or compressed:
the shades between two colours are only their edge).
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

Area = NDArray[np.bool_]

CONTRAST = 32  # Shades nearer to each other than this are not told apart on a soft sheet.
FAINTEST = 8  # The faintest flat object that is not taken for noise.
MOST_BLENDED = 0.15  # The share of a label map's edge pixels that may look like blends.


@dataclass(frozen=True)
class Sheet:
    values: NDArray  # (H, W) levels, or (H, W, 3) colours of 8 bits.
    grey: NDArray
    is_lossy: bool = False

    @cached_property
    def ids(self) -> NDArray:
        """One number for each colour. Blends of two colours lie between their numbers."""
        if self.values.ndim == 2:
            return self.values
        return cv2.transform(self.values.astype(np.float32), np.array([[65536, 256, 1]], np.float32))

    @cached_property
    def range(self) -> tuple[float, float]:
        return float(self.grey.min()), float(self.grey.max())

    @cached_property
    def is_crisp(self) -> bool:
        ids = self.ids
        low, high = ids.min(), ids.max()
        between = (ids != low) & (ids != high)
        if not between.any():
            return True
        if self.is_lossy:
            return False
        steps = _spread(ids, 3)
        if self.values.ndim == 2 and high - low >= CONTRAST and steps.max() <= 2:  # The terraces of a wide feather.
            return False
        edges = np.flatnonzero(between & (steps > 0))
        rows, columns = np.divmod(edges[:: len(edges) // 2000 + 1], ids.shape[1])
        left, right, above, below = (
            np.sign(ids[(rows + down).clip(0, len(ids) - 1), (columns + across).clip(0, ids.shape[1] - 1)] - centre)
            for centre in [ids[rows, columns].astype(float)]
            for down, across in ((0, -1), (0, 1), (-1, 0), (1, 0))
        )
        on_a_slope = (left * right < 0) | (above * below < 0)
        alone = left * right * above * below != 0
        return bool((on_a_slope | alone).mean() <= MOST_BLENDED)

    def distance(self, colour: NDArray) -> NDArray:
        """From a colour, in the channel that differs most."""
        if self.values.ndim == 2:
            return cv2.absdiff(self.values, np.full_like(self.values, colour))
        red, green, blue = (
            cv2.absdiff(plane, np.full_like(plane, level)) for plane, level in zip(cv2.split(self.values), colour)
        )
        return cv2.max(cv2.max(red, green), blue)

    def looks_like_a_photo(self) -> bool:
        low, high = self.range
        sample = self.grey[::3, ::3]
        middle = (sample > low + 0.15 * (high - low)) & (sample < high - 0.15 * (high - low))
        return sample.size > 100 and middle.mean() > 0.5 and (_spread(self.grey, 3) == 0).mean() < 0.5

    def marks(self, background: NDArray, is_light: bool, threshold: float = 0.5) -> Area:
        """All that differs from the background. A soft edge is cut at `threshold` of the way from dark to bright."""
        distance = self.distance(background)
        if self.is_crisp:
            return distance > 0
        low, high = self.range
        strongest = float(distance.max())
        if high - low < strongest / 4:  # Yellow on white, or blue on black.
            marked = distance > strongest / 2
        else:
            bright = self.grey > _level(low + threshold * (high - low), self.grey)
            marked = ~bright if is_light else bright
        return _with_fainter_objects(marked, distance, is_colour=self.values.ndim == 3)


def border(array: NDArray) -> NDArray:
    return np.concatenate([array[0], array[-1], array[1:-1, 0], array[1:-1, -1]])


def _level(level: float, like: NDArray) -> float:
    """Whole numbers compare far faster with a whole number."""
    return int(level) if like.dtype.kind == "u" else level


def _square(side: int) -> NDArray:
    return np.ones((side, side), np.uint8)


def _spread(values: NDArray, side: int) -> NDArray:
    return cv2.morphologyEx(values, cv2.MORPH_GRADIENT, _square(side))


def _with_fainter_objects(marked: Area, distance: NDArray, is_colour: bool) -> Area:
    """Adds the objects that a cut at half the brightness loses: flat ones with a sharp edge, and strong colours."""
    strongest = float(distance.max())
    floor = cv2.erode(distance, _square(5))
    flat = (floor >= FAINTEST * max(1, int(strongest) // 256)) & ~marked
    cores = np.zeros_like(marked)
    if flat.any():
        # Compression leaves flat, faint patches within a block or two of a strong edge.
        flat &= (_spread(distance, 5) <= floor // 3) & (floor > cv2.dilate(distance, _square(33)) // 5)
        if (flat & (cv2.erode(distance, _square(11)) <= floor // 4)).any():
            cores = flat
    if is_colour:
        cores = cores | (distance > strongest / 2) & (cv2.dilate(marked.view(np.uint8), _square(7)) == 0)
    if not cores.any():
        return marked
    level = cv2.dilate(distance * cores, _square(11))
    return marked | (level > 0) & (distance > level // 2)
