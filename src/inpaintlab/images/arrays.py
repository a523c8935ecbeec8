"""Photos and masks that are already in memory: PIL images, arrays and tensors."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from inpaintlab.errors import InpaintlabError
from inpaintlab.images.annotations import refuse_annotations
from inpaintlab.images.backgrounds import OWNS_THE_BORDER
from inpaintlab.images.decoding import require_one_picture, to_rgb, upright
from inpaintlab.images.depth import WHITE
from inpaintlab.images.holes import Hole, hole_of_image, hole_of_levels, read_hole
from inpaintlab.images.listing import is_list
from inpaintlab.images.marks import border
from inpaintlab.images.mask_rule import MaskRule

CHANNELS = (1, 3, 4)
OVERSHOOT = 0.25  # Bicubic resizing rings by up to this much.


def as_photo(image: Any) -> Image.Image:
    """Upright 8-bit RGB. Where both ends could hold the channels, a tensor has them first and an array last."""
    if isinstance(image, Image.Image):
        require_one_picture(image)
        return to_rgb(upright(image))
    if not isinstance(image, (np.ndarray, torch.Tensor)):
        raise ValueError(f"it is a {type(image).__name__}, not a PIL image, an array or a tensor")
    values = to_numpy(image) if isinstance(image, torch.Tensor) else image
    if values.ndim == 3 and len(values) in CHANNELS and (values is not image or values.shape[2] not in CHANNELS):
        values = np.moveaxis(values, 0, -1)
    if values.ndim not in (2, 3) or not values.size or np.atleast_3d(values).shape[2] not in CHANNELS:
        raise ValueError(f"its shape {tuple(image.shape)} is that of no grey, RGB or RGBA image")
    colour = np.atleast_3d(values)[..., :3]
    if colour.dtype.kind == "f":
        if not -OVERSHOOT <= colour.min() <= colour.max() <= 1 + OVERSHOOT:
            raise ValueError(f"its floats run from {colour.min():.3g} to {colour.max():.3g}, not from 0 to 1")
        colour = np.rint(colour.clip(0, 1).astype(np.float32) * 255).astype(np.uint8)
    elif colour.dtype == np.uint16:
        colour = np.rint(colour / 257).astype(np.uint8)
    elif colour.dtype != np.uint8:
        raise ValueError(f"it holds {colour.dtype}, not uint8, uint16 or floats")
    return Image.fromarray(np.broadcast_to(colour, (*colour.shape[:2], 3)))


def to_numpy(tensor: torch.Tensor) -> NDArray:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def read_mask(mask: Any, rule: MaskRule) -> Hole:
    if isinstance(mask, str | Path):
        if is_list(Path(mask)):
            refuse_annotations(Path(mask))
        return read_hole(Path(mask), rule)
    try:
        if isinstance(mask, Image.Image):
            return hole_of_image(mask, rule)
        levels = to_numpy(mask) if isinstance(mask, torch.Tensor) else np.asarray(mask)
        if levels.ndim == 4 and len(levels) == 1:
            levels = levels[0]
        if levels.ndim not in (2, 3) or levels.dtype.kind not in "buif" or not levels.size:
            raise ValueError(f"it has shape {levels.shape} and type {levels.dtype}")
        is_planar = levels.ndim == 3 and (isinstance(mask, torch.Tensor) or levels.shape[2] > 4)
        levels = np.moveaxis(levels, 0, -1) if is_planar else np.atleast_3d(levels)
        if levels.shape[2] in (1, 3) and (levels == levels[..., :1]).all():
            return hole_of_levels(levels[..., 0], rule)
        if levels.shape[2] > 4 or ((is_planar or levels.max() <= 1) and _may_be_a_stack(levels, rule)):
            raise ValueError(
                f"its shape {tuple(np.shape(mask))} could be that of a stack of masks. Join them first, as with "
                "masks.any(0), or pass a picture with transparency as a PIL image"
            )
        return hole_of_image(Image.fromarray(_as_bytes(levels)), rule)
    except (ValueError, OSError) as error:
        raise InpaintlabError(f"Cannot read the mask: {error}") from error


def _may_be_a_stack(levels: NDArray, rule: MaskRule) -> bool:
    """Tell whether the last of 2 or 4 planes could be an object's mask, which as alpha would hide the others."""
    if levels.shape[2] == 3 or rule.hole in ("opaque", "transparent"):
        return False
    last, others = levels[..., -1] > levels.max() / 2, levels[..., :-1].max(2) > levels.max() / 2
    is_one_paint = (levels[..., :-1] == levels[0, 0, :-1]).all()
    return bool(border(last).mean() < OWNS_THE_BORDER and (others & ~last).any() and not is_one_paint)


def _as_bytes(colours: NDArray) -> NDArray[np.uint8]:
    low, high = float(colours.min()), float(colours.max())
    if not 0 <= low <= high <= WHITE:
        raise ValueError(f"its colours run from {low:g} to {high:g}")
    white = 1 if high <= 1 and colours.dtype != np.uint8 else 255 if high <= 255 else WHITE
    return np.rint(colours * np.float32(255 / white)).astype(np.uint8)
