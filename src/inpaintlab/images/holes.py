"""Deciding which pixels of a mask are the hole: the one rule of every command, and of Python."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor

from inpaintlab.errors import InpaintlabError
from inpaintlab.images.backgrounds import BLACK, OWNS_THE_BORDER, WHITE, background_of
from inpaintlab.images.decoding import Pixels, opened, size_text, upright
from inpaintlab.images.marks import CONTRAST, Sheet, border
from inpaintlab.images.mask_rule import MaskRule, choose_labels, labels_text, option

Hole = NDArray[np.bool_]


def resize_hole(hole: Hole, height: int, width: int) -> Hole:
    if hole.shape == (height, width):
        return hole
    resized = Image.fromarray(hole.view(np.uint8)).resize((width, height), Image.Resampling.NEAREST)
    return np.asarray(resized) > 0


def cover_hole(hole: Hole, height: int, width: int) -> Hole:
    """Resize a hole so that it still covers all that it did, however thin."""
    return np.asarray(Image.fromarray(hole.astype(np.float32)).resize((width, height), Image.Resampling.BOX)) > 0


def read_merged(paths: Sequence[Path], rule: MaskRule) -> Hole:
    """Read one mask or several, such as one for each object, as one hole."""
    hole = read_hole(paths[0], rule)
    for path in paths[1:]:
        if (other := read_hole(path, rule)).shape != hole.shape:
            raise InpaintlabError(f"{path} is {size_text(other.shape)}, but {paths[0]} is {size_text(hole.shape)}")
        hole = hole | other
    return hole


def read_hole(path: Path, hole: str | MaskRule = "white", threshold: float | None = None) -> Hole:
    """`threshold` is for sets that define their own cut: that share of the way from darkest to brightest."""
    with opened(path) as image:
        return hole_of_image(image, hole, threshold)


def hole_of_image(image: Image.Image, hole: str | MaskRule, threshold: float | None = None) -> Hole:
    """Raises ValueError where the picture does not say which pixels are the hole."""
    rule, is_lossy = MaskRule.of(hole), image.format in ("JPEG", "MPO", "AVIF", "HEIF")
    image = upright(image)
    if image.mode == "1" and not image.has_transparency_data:
        return hole_of_levels(np.asarray(image), rule, threshold)
    alpha = np.asarray(image.convert("RGBA").getchannel("A")) if image.has_transparency_data else None
    if rule.labels:
        indices = np.asarray(image.getchannel(0)) if image.mode in ("P", "PA") else None
        return _labelled(_sheet_of(image, is_lossy), rule.labels, indices, alpha)
    if alpha is not None and rule.hole in ("opaque", "transparent"):
        return _opaque(alpha) == (rule.hole == "opaque")
    sheet = _sheet_of(image, is_lossy)
    if image.mode == "P" and alpha is None and not sheet.values.any() and np.ptp(np.asarray(image)):
        # Labels that were saved without a palette.
        sheet = _sheet_of_levels(np.asarray(image))
    if alpha is not None and (by_alpha := _hole_by_transparency(sheet, alpha, rule)) is not None:
        return by_alpha
    return _hole_by_colour(sheet, rule, threshold)


def hole_of_levels(levels: NDArray, hole: str | MaskRule, threshold: float | None = None) -> Hole:
    """The same for an (H, W) array of any type of number."""
    rule, sheet = MaskRule.of(hole), _sheet_of_levels(levels)
    labels = rule.labels
    if levels.dtype.kind in "bf" and sheet.range[1] == 1 == levels.max():  # White is 1 here, and 255 in a file.
        labels += (1,) * bool({255, "#ffffff"} & set(labels))
    return _labelled(sheet, labels) if labels else _hole_by_colour(sheet, rule, threshold)


def is_photo(image: Image.Image) -> bool:
    """For files that only their name makes masks: most of a mask is flat, black or white."""
    grey = _sheet_of(image, False).grey
    varies = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 0
    white = max(255, grey.max())
    return bool((varies & (grey > 0.06 * white) & (grey < 0.94 * white)).mean() > 0.4)


def _sheet_of_levels(levels: NDArray, is_lossy: bool = False) -> Sheet:
    if levels.dtype.kind == "f" and 0 <= levels.min() <= levels.max() <= 1 and (levels % 1).any():
        as_bytes = np.rint(levels * np.float32(255))
        if np.allclose(levels * np.float32(255), as_bytes, rtol=1e-3):  # `to_tensor` has divided the labels by 255.
            levels = as_bytes.astype(np.uint8)
    if levels.dtype not in (np.uint8, np.uint16):
        is_bytes = levels.dtype.kind in "biu" and 0 <= levels.min() <= levels.max() <= 255
        levels = levels.astype(np.uint8 if is_bytes else np.float64 if levels.itemsize > 4 else np.float32)
    levels = np.ascontiguousarray(levels)
    return Sheet(levels, levels, is_lossy)


def _sheet_of(image: Image.Image, is_lossy: bool) -> Sheet:
    if image.mode.startswith(("I", "F")):
        return _sheet_of_levels(np.asarray(image))
    if image.mode == "P" and image.has_transparency_data:
        image = image.convert("RGBA")
    grey = np.asarray(image if image.mode == "L" else image.convert("L"))
    # Looking at the colours of a black and white mask would only slow the loader.
    if image.mode in ("1", "L", "LA") or (grey.max() == 255 and not cv2.inRange(grey, 1, 254).any()):
        return Sheet(grey, grey, is_lossy)
    image = image if image.mode == "RGB" else image.convert("RGB")
    counted: Any = image.getcolors(256)
    is_grey = counted and all(red == green == blue for _, (red, green, blue) in counted)
    return Sheet(grey if is_grey else np.asarray(image), grey, is_lossy)


def _labelled(
    sheet: Sheet, labels: tuple[int | str, ...], indices: NDArray | None = None, alpha: Pixels | None = None
) -> Hole:
    hole = np.zeros(sheet.grey.shape, bool)
    for label in labels:
        if isinstance(label, str):
            colours = sheet.values if sheet.values.ndim == 3 else sheet.values[..., None]
            near = abs(colours - np.array(ImageColor.getrgb(label), np.int16)).max(2)
            hole |= (near <= (0 if sheet.is_crisp else BLACK)) & (True if alpha is None else _opaque(alpha))
        elif indices is not None:
            hole |= indices == label
        elif sheet.values.ndim == 3:
            raise ValueError(f"it has colours, not numbered labels; choose among {labels_text(sheet)}")
        elif sheet.is_lossy and sheet.range[1] >= CONTRAST:
            hole |= abs(sheet.values.astype(np.int16) - label) <= 6
        else:
            hole |= sheet.values == label
    return hole


def _opaque(alpha: Pixels) -> Hole:
    """At any opacity."""
    low, high = alpha.min(), alpha.max()
    if low == high:
        return alpha > 0
    return Sheet(alpha, alpha).marks(np.asarray(low), is_light=False)


def _hole_by_transparency(sheet: Sheet, alpha: Pixels, rule: MaskRule) -> Hole | None:
    """Paint on a layer, or what was erased from a sheet. None where the colours decide."""
    is_plain = sheet.range[0] == sheet.range[1]
    if alpha.min() == alpha.max():
        return alpha > 0 if is_plain and alpha.min() < 128 else None
    if alpha.min() >= 128 and not is_plain:
        return None
    opaque = _opaque(alpha)
    around = border(opaque).mean()
    shades = sheet.values[opaque].reshape(np.count_nonzero(opaque), -1)
    shades = shades[:: len(shades) // 50_000 + 1]
    black, white = shades.max(1) <= BLACK, shades.min(1) >= WHITE
    greys = sheet.grey[opaque]
    is_a_layer = around <= 0.5 or (opaque.mean() <= 0.9 and black.mean() < 0.5)
    if max(np.ptp(greys), np.ptp(shades, axis=0).max()) < CONTRAST or (is_a_layer and greys.std() <= 24):  # One paint.
        if around >= (OWNS_THE_BORDER if black.all() else 0.98):
            return ~opaque
        if around <= 0.5 or (rule.hole == "black" if black.all() else opaque.mean() <= 0.9):
            return opaque
        cause = "it could be paint on a transparent layer, or a sheet with an erased hole"
    elif (black | white).mean() > 0.8 and (around > 0.5 or (black.any() and white.any())):  # A mask in itself.
        inside = np.ix_(opaque.any(1), opaque.any(0))
        has_no_band = all(np.diff(lines.ravel()).max(initial=0) <= 2 for lines in inside)
        if opaque[inside].all() and has_no_band:  # Only a margin or a stray line is transparent.
            hole = np.zeros_like(opaque)
            hole[inside] = _hole_by_colour(Sheet(sheet.values[inside], sheet.grey[inside]), rule)
            return hole
        cause = "it has both transparent areas and marks on a sheet, so either could be the hole"
    elif around >= 0.98:
        return ~opaque
    elif np.sort(np.unique(sheet.ids[opaque], return_counts=True)[1])[-64:].sum() > 0.8 * opaque.sum():  # Few paints.
        if around <= 0.5 or not (black | white).any():
            return opaque
        cause = "it has both transparent areas and marks on a sheet, so either could be the hole"
    else:
        cause = "it is a picture with transparent areas, so either part could be the hole"
    raise ValueError(
        f"{cause}; choose {option('hole', 'transparent')} or {option('hole', 'opaque')}, or {choose_labels(sheet)}"
    )


def _hole_by_colour(sheet: Sheet, rule: MaskRule, threshold: float | None = None) -> Hole:
    if rule.hole in ("opaque", "transparent"):
        raise ValueError(f"it has no transparency, which hole={rule.hole} goes by")
    low, high = sheet.range
    if not 0 <= low <= high < np.inf:
        raise ValueError(f"its values run from {low:g} to {high:g}, and a mask's start at 0; {choose_labels(sheet)}")
    if high <= 1 and sheet.values.ndim == 2:
        if 0 < high <= 0.5:
            raise ValueError(f"its values reach only {high:.3g}, and a hole's lie above 0.5; threshold it first")
        marked = sheet.grey > (threshold or 0.5)
    elif high - low < CONTRAST and _contrast(sheet) < (1 if sheet.is_crisp else CONTRAST):
        if sheet.values.min() < WHITE:
            raise ValueError(f"it is one flat shade ({low:g} to {high:g}), not black or white; {choose_labels(sheet)}")
        marked = np.ones(sheet.grey.shape, bool)
    elif not sheet.is_crisp and sheet.looks_like_a_photo():
        raise ValueError(
            "most of it is neither dark nor bright, so it looks like a photo, not a mask; "
            f"if the hole is painted on it, name the paint, as in {option('labels', 'red')}"
        )
    elif threshold:
        marked = sheet.grey > low + threshold * (high - low)
    else:
        background, is_paper = background_of(sheet, rule.hole)
        marked = sheet.marks(background, is_paper)
        if is_paper:  # White is not the hole here, and neither is black alone.
            return marked
    return marked if rule.hole == "white" else ~marked


def _contrast(sheet: Sheet) -> float:
    return max(float(np.ptp(plane)) for plane in cv2.split(sheet.values))
