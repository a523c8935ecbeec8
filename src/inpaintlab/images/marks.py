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
FAINTEST_GREY, FAINTEST_COLOUR = 8, 40  # The faintest flat objects that are not taken for compression's noise.
LEAST_EVIDENCE = 6  # Pixels that must show such an object.
NOISE = 8  # The largest step between neighbours that compression alone makes on a flat area.
HARDLY_BLENDED, SURELY_BLENDED = 0.15, 0.6  # Shares of a sheet's edges. Slivers of labels look like blends too.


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
    def _between(self) -> Area:
        """The pixels of other colours than the lowest and the highest."""
        low, high = self.range if self.values.ndim == 2 else (self.ids.min(), self.ids.max())
        return (self.ids != _level(low, self.ids)) & (self.ids != _level(high, self.ids))

    @cached_property
    def has_two_colours(self) -> bool:
        return not self.is_lossy and not self._between.any()

    @cached_property
    def is_crisp(self) -> bool:
        if self.has_two_colours or self.is_lossy:
            return self.has_two_colours
        ids, between, (low, high) = self.ids, self._between, self.range
        if high < CONTRAST and ids.min() == 0 and self.values.max() < CONTRAST and not (ids % 1).any():
            return True  # Small numbers are labels, however speckled.
        edges = np.flatnonzero(between & _beside(~between, 1))
        edges = edges[:: len(edges) // 250 + 1]
        blended = _blended_share(ids, self.grey, edges)
        if blended > SURELY_BLENDED:
            return False
        steps = _spread(ids, 3)
        is_solid = between & (steps == 0)
        shades = self.grey.ravel()[edges]
        if (_beside(is_solid, 1).ravel()[edges] & (shades > low + NOISE) & (shades < high - NOISE)).mean() > 0.25:
            return True  # Areas of a third colour, with a hard edge.
        if blended > HARDLY_BLENDED:
            return False
        return high - low < CONTRAST or not self._has_wide_blends(steps, is_solid)

    def _has_wide_blends(self, steps: NDArray, is_solid: Area) -> bool:
        """Shades that are blends or noise, though most of their pixels have a neighbour of the same shade."""
        ids, (low, high) = self.ids, self.range
        shades = np.unique(ids[self._between & (steps > 0)])
        if self.values.ndim == 2:
            is_feather = steps.max() <= 2
            was_jpeg = shades[-1] >= high - NOISE and ((shades <= low + NOISE) | (shades >= high - NOISE)).all()
            if is_feather or was_jpeg:
                return True
        # A soft edge that was enlarged has several shades, which form no area and lie between two others.
        thin = np.setdiff1d(shades, ids[is_solid])
        if len(thin) < 3 or len(thin) <= len(shades) / 2:
            return False
        is_thin = np.isin(ids, thin)
        lowest, highest = (extreme(ids, _square(5))[is_thin] for extreme in (cv2.erode, cv2.dilate))
        return bool(((lowest < ids[is_thin]) & (ids[is_thin] < highest)).mean() > 0.7)

    def darkest(self) -> NDArray:
        """The darkest colour. On a soft sheet the typical dark one of its border, as ringing undershoots it."""
        low, high = self.range
        if self.is_crisp:
            order = self.ids if self.ids.min() == 0 else self.grey  # (1, 0, 0) is as dark as black.
            return self.values[np.unravel_index(order.argmin(), order.shape)]
        limit = low + min(1.5 * CONTRAST, (high - low) / 4)
        dark = border(self.values)[border(self.grey) <= limit]
        dark = dark if len(dark) else self.values[self.grey <= limit]
        return np.sort(dark, 0)[len(dark) // 2]

    def distance(self, colour: NDArray) -> NDArray:
        """From a colour, in the channel that differs most."""
        if self.values.ndim == 2:
            return cv2.absdiff(self.values, np.full_like(self.values, colour)) if colour else self.values
        red, green, blue = (
            cv2.absdiff(plane, np.full_like(plane, level)) for plane, level in zip(cv2.split(self.values), colour)
        )
        return cv2.max(cv2.max(red, green), blue)

    def looks_like_a_photo(self) -> bool:
        low, high = self.range
        sample = self.grey[::3, ::3].astype(np.float32)
        middle = np.count_nonzero((sample > low + 0.15 * (high - low)) & (sample < high - 0.15 * (high - low)))
        return bool(100 < sample.size < 2 * middle and (_spread(self.grey, 3) == 0).mean() < 0.5)

    def marks(self, background: NDArray, is_light: bool) -> Area:
        """All that differs from the background. A soft edge is cut halfway between dark and bright."""
        distance = self.distance(background)
        if self.is_crisp:
            return distance > 0
        low, high = self.range
        if self.values.ndim == 2 and not is_light and background > low:
            distance = distance * (self.values > background)  # What is darker than the background is background too.
        strongest = float(distance.max())
        if high - low < min(24, strongest / 4):  # Navy on black.
            marked = distance > strongest / 2
        else:
            bright = self.grey > _level((low + high) / 2, self.grey)
            marked = ~bright if is_light else bright
        return _with_fainter_objects(marked, distance, is_colour=self.values.ndim == 3)


def border(array: NDArray) -> NDArray:
    return np.concatenate([array[0], array[-1], array[1:-1, 0], array[1:-1, -1]])


def _blended_share(ids: NDArray, grey: NDArray, edges: NDArray) -> float:
    """Of the steps at these pixels, those whose pixel lies on a slope or is a faint speck."""
    rows, columns = np.divmod(edges, ids.shape[1])
    down, across = np.array([[0, 0, -1, 1], [-1, 1, 0, 0]])[..., None]
    around = (rows + down).clip(0, len(ids) - 1), (columns + across).clip(0, ids.shape[1] - 1)
    left, right, above, below = signs = np.sign(ids[around] - ids[rows, columns].astype(float))
    steps = np.count_nonzero(signs, axis=0)
    is_faint = abs(grey[around] - grey[rows, columns].astype(float)).max(0) <= NOISE
    is_blend = (left * right < 0) | (above * below < 0) | ((steps == 4) & is_faint)
    return steps[is_blend].sum() / max(1, steps.sum())


def _level(level: float, like: NDArray) -> float:
    """Whole numbers compare far faster with a whole number."""
    return int(level) if like.dtype.kind == "u" else level


def _square(side: int) -> NDArray:
    return np.ones((side, side), np.uint8)


def _beside(area: Area, reach: int) -> Area:
    return cv2.dilate(area.view(np.uint8), _square(2 * reach + 1)).view(bool)


def _spread(values: NDArray, side: int) -> NDArray:
    return cv2.morphologyEx(values, cv2.MORPH_GRADIENT, _square(side))


def _with_fainter_objects(marked: Area, distance: NDArray, is_colour: bool) -> Area:
    """Adds the objects that a cut at half the brightness loses: flat ones with a sharp edge, and strong colours."""
    strongest, apart = float(distance.max()), ~_beside(marked, 3)
    floor = cv2.erode(distance, _square(5))
    flat = floor >= (FAINTEST_COLOUR if is_colour else FAINTEST_GREY * max(1, int(strongest) // 256))
    cores = apart & (distance > strongest / 2) if is_colour else np.zeros_like(marked)
    if np.count_nonzero(flat & apart) >= LEAST_EVIDENCE:
        # Compression leaves flat, faint patches within a block or two of a strong edge.
        spread = _spread(cv2.blur(distance, (2, 2)), 5)
        flat &= ~marked & (spread <= floor // 2) & (floor > cv2.dilate(floor, _square(37)) // 6)
        is_sharp = cv2.erode(distance, _square(11)) <= floor // 4
        if np.count_nonzero(flat & apart & is_sharp & (spread <= np.maximum(floor // 4, 4))) >= LEAST_EVIDENCE:
            cores |= flat
    if not cores.any():
        return marked
    level = cv2.dilate(distance * cores, _square(11))
    return marked | (level > 0) & (distance > level // 2)
