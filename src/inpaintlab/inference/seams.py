"""Hiding the seam where a fill that was made at a smaller scale meets the photo."""

import cv2
import numpy as np
from numpy.typing import NDArray

from inpaintlab.images.holes import Hole

LEAST_SHRINK = 1.5  # Below this, a fill is about as sharp as its photo.
REACH = 4  # How far a correction reaches into the hole, in the generator's pixels.


def extended(values: NDArray, known: NDArray) -> NDArray:
    """(H, W, C) values that go on smoothly from where they are known to everywhere else."""
    weights = known.astype(np.float32)
    return _push_and_pull(np.where(known[..., None], values, np.float32(0)), weights)


def _push_and_pull(weighted: NDArray, weights: NDArray) -> NDArray:
    """Gortler et al., The Lumigraph (1996): each gap takes its value from the next coarser level."""
    values = weighted / np.maximum(weights, 1e-12)[..., None]
    if weights.min() >= 1 / 8 or max(weights.shape) == 1:
        return values
    coarse_weights = cv2.pyrDown(weights)
    coarse = _push_and_pull(cv2.pyrDown(weighted).reshape(*coarse_weights.shape, -1), coarse_weights)
    rest = cv2.pyrUp(coarse, dstsize=weights.shape[::-1]).reshape(values.shape)
    return rest + np.minimum(8 * weights, 1)[..., None] * (values - rest)


def blend(fill: NDArray, photo: NDArray, white: float, hole: Hole, shrink: float) -> None:
    """Shifts the rim of `fill`, in place, by what it misses the known pixels around the hole by."""
    left, top, across, down = cv2.boundingRect(hole.view(np.uint8))
    box = slice(max(0, top - 2), top + down + 2), slice(max(0, left - 2), left + across + 2)
    fill, photo, hole = fill[box], photo[box], np.ascontiguousarray(hole[box])
    ring = (cv2.dilate(hole.view(np.uint8), np.ones((3, 3), np.uint8)) > 0) & ~hole
    if not ring.any():
        return
    miss = np.zeros(fill.shape, np.float32)
    miss[ring] = photo[ring].astype(np.float32) / white - fill[ring]
    depth = cv2.distanceTransform(hole.view(np.uint8), cv2.DIST_L2, 3)
    nearness = np.clip(1 - (depth - 1) / (REACH * shrink), 0, 1)
    fill += extended(miss, ring) * (nearness * nearness * (3 - 2 * nearness))[..., None]
