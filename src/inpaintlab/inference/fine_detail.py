"""Bringing a photo's fine detail into a fill that was made at a smaller scale and then enlarged."""

from functools import cache

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from inpaintlab.generators.prefill.grain import STRIDE, WINDOW, Grain
from inpaintlab.images.holes import Hole

GAIN = 0.9
OUTLIER = 4  # times a window's median detail. What stands out more may be an object, which must not appear twice.

_grain = cache(Grain)


def add_fine_detail(fill: NDArray, photo: NDArray, white: float, hole: Hole, small: NDArray, small_hole: Hole) -> None:
    """Add to `fill`, in place, what shrinking took from the known parts of `photo` that look like each part of it.

    `small` is the filled picture at the generator's scale. The sources are chosen there, and read at the photo's.
    """
    image = torch.from_numpy(small.astype(np.float32)).permute(2, 0, 1).expand(1, 3, -1, -1)
    choice = _grain().choose(image, torch.from_numpy(small_hole.astype(np.float32))[None, None])
    is_clear = cv2.dilate(small_hole.astype(np.uint8), np.ones((3, 3), np.uint8)) == 0
    usable = cv2.resize(choice.kept[0, 0].numpy() * is_clear, hole.shape[::-1])
    blurred = cv2.resize(small, hole.shape[::-1], interpolation=cv2.INTER_CUBIC).reshape(fill.shape)
    scale = np.divide(hole.shape, small_hole.shape)
    size = np.minimum(np.rint(WINDOW * scale).astype(int), hole.shape)
    taper = np.outer(*(np.sin((np.arange(side) + 0.5) * np.pi / side) for side in size)).astype(np.float32)

    def detail_at(centre: NDArray) -> NDArray:
        top, left = np.clip(np.rint(centre * scale).astype(int) - size // 2, 0, hole.shape - size)
        box = slice(top, top + size[0]), slice(left, left + size[1])
        detail = photo[box].astype(np.float32) / np.float32(white) - blurred[box]
        detail[hole[box]] = 0
        limit = OUTLIER * np.median(np.abs(detail[::3, ::3]))
        return detail.clip(-limit, limit, out=detail) * (usable[box] * taper)[..., None]

    for target, centres, shares in zip(choice.targets.numpy(), choice.centres[0].numpy(), choice.shares[0].numpy()):
        if small_hole[tuple(slice(max(0, int(place) - STRIDE), int(place) + STRIDE) for place in target)].any():
            detail = sum(GAIN * share * detail_at(centre) for centre, share in zip(centres, shares) if share)
            top, left = np.rint(target * scale).astype(int) - size // 2
            covered = fill[max(0, top) : top + size[0], max(0, left) : left + size[1]]
            covered += detail[max(0, -top) :, max(0, -left) :][: covered.shape[0], : covered.shape[1]]  # type: ignore[index]
