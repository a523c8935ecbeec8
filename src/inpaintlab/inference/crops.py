"""Choosing the crops from which a photo's holes are filled."""

import math
from dataclasses import dataclass
from itertools import pairwise, product

import cv2
import numpy as np

from inpaintlab.images.holes import Hole
from inpaintlab.images.sizes import Size
from inpaintlab.images.sizes import sides as sides_of

CONTEXT = 2.0  # A crop's side over its hole's extent.
CORE = 0.6  # The share of a crop's side that it fills; the rest is context.
THIN_CONTEXT = 12.0  # A crop's side over the half-thickness of a long, thin hole.
SIMILAR_SCALE = 1.5  # A crop also fills holes that wanted a crop up to this much smaller.

Box = tuple[slice, slice]


@dataclass(frozen=True)
class Crop:
    box: Box
    fills: Hole  # Within the box. Each hole pixel is filled by exactly one crop.


def _around(start: int, stop: int, side: int, limit: int) -> slice:
    side = min(side, limit)
    first = min(max(0, (start + stop - side) // 2), limit - side)
    return slice(first, first + side)


def _core(span: slice, limit: int, side: int) -> slice:
    """The part of a span, counted from its start, that has context on each side or touches the frame."""
    margin = int(side * (1 - CORE) / 2)
    return slice(margin if span.start else 0, span.stop - span.start - (margin if span.stop < limit else 0))


def _tiles(start: int, length: int, side: int, limit: int) -> list[slice]:
    count = 1 if side >= limit else math.ceil(length / int(CORE * side - 1))
    edges = [start + length * index // count for index in range(count + 1)]
    return [_around(first, last, side, limit) for first, last in pairwise(edges)]


def plan_crops(hole: Hole, image_size: Size) -> list[Crop]:
    """Crops of at least `image_size` and of its shape, larger only for holes that need more context than that."""
    (height, width), (least_height, least_width) = hole.shape, sides_of(image_size)
    size = min(least_height, least_width)
    if not hole.any():
        return []
    if height <= least_height and width <= least_width:
        return [Crop((slice(0, height), slice(0, width)), hole)]
    left, top, across, down = cv2.boundingRect(hole.view(np.uint8))
    bounds = slice(top, top + down), slice(left, left + across)
    _, labels, stats, _ = cv2.connectedComponentsWithStats(hole[bounds].view(np.uint8), connectivity=8)
    sides = np.full(len(stats), size)
    for label in np.flatnonzero(CONTEXT * stats[:, 2:4].max(1) > size):
        x, y, w, h, _ = stats[label]
        if label:
            sides[label] = min(max(size, _side_for(labels[y : y + h, x : x + w] == label)), max(height, width))

    waiting = np.zeros(hole.shape, np.int32)  # The crop side that each pixel wants, until it is filled.
    sides[0] = 0
    waiting[bounds] = sides.astype(np.int32)[labels]
    crops = []
    for label in np.argsort(-sides, kind="stable")[:-1].tolist():
        x, y, w, h, _ = stats[label].tolist()
        if not waiting[top + y : top + y + h, left + x : left + x + w].any():
            continue
        side = int(sides[label])
        tall, wide = side * least_height // size, side * least_width // size
        for rows, columns in product(_tiles(top + y, h, tall, height), _tiles(left + x, w, wide, width)):
            core = _core(rows, height, tall), _core(columns, width, wide)
            fills = np.zeros(waiting[rows, columns].shape, bool)
            wanted = waiting[rows, columns][core]
            fills[core] = (wanted * SIMILAR_SCALE >= side) & (wanted <= side)
            if fills.any():
                waiting[rows, columns][fills] = 0
                crops.append(Crop((rows, columns), fills))
    return crops


def _side_for(component: Hole) -> int:
    """A scratch across the photo is filled in pieces at a fine scale, not blurred in one crop."""
    depth = cv2.distanceTransform(np.pad(component, 1).view(np.uint8), cv2.DIST_L2, 3).max()
    return math.ceil(min(CONTEXT * max(component.shape), THIN_CONTEXT * depth))
