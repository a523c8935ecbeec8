"""Deciding which pixels of a mask file are the hole."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from inpaintlab.errors import InpaintlabError
from inpaintlab.images.decoding import Pixels, opened

Hole = NDArray[np.bool_]


def resize_hole(hole: Hole, height: int, width: int) -> Hole:
    if hole.shape == (height, width):
        return hole
    resized = Image.fromarray(hole.view(np.uint8)).resize((width, height), Image.Resampling.NEAREST)
    return np.asarray(resized) > 0


def read_hole(path: Path, hole: str = "white", threshold: float = 0.5) -> Hole:
    with opened(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        return hole_of_image(image, hole, threshold)


def hole_of_image(image: Image.Image, hole: str, threshold: float = 0.5) -> Hole:
    """Raises ValueError where the picture does not say which pixels are the hole."""
    if image.has_transparency_data:
        grey, alpha = np.moveaxis(np.asarray(image.convert("RGBA").convert("LA")), -1, 0)
        if alpha.min() < 128:
            return _painted_area(grey, alpha)
        return hole_of_levels(grey, hole, threshold)
    deep = image.mode.startswith("I") or image.mode == "F"
    return hole_of_levels(np.asarray(image if deep else image.convert("L")), hole, threshold)


def _painted_area(grey: Pixels, alpha: Pixels) -> Hole:
    """Paint on a transparent layer is the hole, in any colour and at any opacity."""
    painted = alpha > alpha.max() // 2
    if painted.any() and grey[painted].std() > 24:
        raise ValueError(
            "it has both transparent areas and paint of several shades, so either could be the hole; "
            "save the mask as black and white"
        )
    return painted


def hole_of_levels(levels: NDArray, hole: str, threshold: float = 0.5) -> Hole:
    """Splits grey levels between their darkest and their brightest, so 0/1, 0/255 and 16 bits all work."""
    if hole not in ("white", "black"):
        raise InpaintlabError(f"The hole is white or black, not {hole!r}")
    low, high = float(levels.min()), float(levels.max())
    if not 0 <= low <= high < np.inf:
        raise ValueError(f"its values run from {low:g} to {high:g}, and a mask's start at 0")
    if high <= 1:
        white = levels > threshold
    elif high - low >= 32:
        white = levels > low + threshold * (high - low)
        sample = levels[::3, ::3]
        if sample.size > 100 and (abs(sample - (low + high) / 2) < 0.35 * (high - low)).mean() > 0.5:
            raise ValueError("most of it is neither dark nor bright, so it looks like a photo, not a mask")
    elif low >= 128:
        white = np.ones(levels.shape, bool)
    else:
        raise ValueError(f"its values run from {low:g} to {high:g}; a mask has 0 and 1, or black and white")
    return white if hole == "white" else ~white
