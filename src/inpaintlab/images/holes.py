"""Deciding which pixels of a mask are the hole: the one rule of every command, and of Python."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor

from inpaintlab.errors import InpaintlabError
from inpaintlab.images.decoding import Pixels, opened, upright
from inpaintlab.images.marks import CONTRAST, Sheet, border
from inpaintlab.storage.records import abridge

Hole = NDArray[np.bool_]
Labels = int | str | Iterable[int | str] | None

HOLES = ("white", "black", "opaque", "transparent")
BLACK, WHITE = 64, 224  # No channel of black lies above the first, and none of white below the second.
OWNS_THE_BORDER = 0.9


@dataclass(frozen=True)
class MaskRule:
    """How masks are read. Build one with `MaskRule.of`, which checks what users give."""

    hole: str = "white"
    labels: tuple[int | str, ...] = ()  # Numbers, and colours as #rrggbb.

    @staticmethod
    def of(hole: "str | MaskRule" = "white", labels: Labels = None) -> "MaskRule":
        """`labels` is a number or a colour, several of them, or their text with commas between."""
        if isinstance(hole, MaskRule):
            return hole if labels is None else MaskRule.of(hole.hole, labels)
        if hole not in HOLES:
            raise InpaintlabError(f"The hole is white or black, or else opaque or transparent, not {hole!r}")
        if labels is None:
            return MaskRule(hole)
        words = labels.strip("[]").split(",") if isinstance(labels, str) else labels
        chosen = {_label(str(word).strip()) for word in (words if isinstance(words, Iterable) else [words])}
        if not chosen:
            raise InpaintlabError("labels names no label")
        if hole != "white":
            raise InpaintlabError(f"labels chooses the hole by itself, so leave out hole={hole}")
        return MaskRule(hole, tuple(sorted(chosen, key=str)))


def _label(word: str) -> int | str:
    if re.fullmatch(r"-?\d+", word):
        return int(word)
    try:
        return _colour_text(ImageColor.getrgb(word))
    except ValueError:
        raise InpaintlabError(f"A label is a whole number, or a colour such as red or #ff0000, not {word!r}") from None


def _colour_text(colour: Iterable[int]) -> str:
    return "#{:02x}{:02x}{:02x}".format(*colour)


def _option(name: str, value: str) -> str:
    return f"{name}={value} (--{name} {value})"


def resize_hole(hole: Hole, height: int, width: int) -> Hole:
    if hole.shape == (height, width):
        return hole
    resized = Image.fromarray(hole.view(np.uint8)).resize((width, height), Image.Resampling.NEAREST)
    return np.asarray(resized) > 0


def read_hole(path: Path, hole: str | MaskRule = "white", threshold: float = 0.5) -> Hole:
    with opened(path) as image:
        return hole_of_image(image, hole, threshold)


def hole_of_image(image: Image.Image, hole: str | MaskRule, threshold: float = 0.5) -> Hole:
    """Raises ValueError where the picture does not say which pixels are the hole."""
    rule, is_lossy = MaskRule.of(hole), image.format in ("JPEG", "MPO", "AVIF", "HEIF")
    image = upright(image)
    alpha = np.asarray(image.convert("RGBA").getchannel("A")) if image.has_transparency_data else None
    if rule.labels:
        indices = np.asarray(image.getchannel(0)) if image.mode in ("P", "PA") else None
        return _labelled(_sheet_of(image, is_lossy), rule.labels, indices, alpha)
    if alpha is not None and rule.hole in ("opaque", "transparent"):
        return _opaque(alpha) == (rule.hole == "opaque")
    sheet = _sheet_of(image, is_lossy)
    if alpha is not None and (by_alpha := _hole_by_transparency(sheet, alpha, rule)) is not None:
        return by_alpha
    return _hole_by_colour(sheet, rule, threshold)


def hole_of_levels(levels: NDArray, hole: str | MaskRule, threshold: float = 0.5) -> Hole:
    """The same for an (H, W) array of any type of number."""
    rule, sheet = MaskRule.of(hole), _sheet_of_levels(levels)
    return _labelled(sheet, rule.labels) if rule.labels else _hole_by_colour(sheet, rule, threshold)


def is_photo(image: Image.Image) -> bool:
    """For files that only their name makes masks: most of a mask is flat, black or white."""
    grey = _sheet_of(image, False).grey
    varies = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 0
    white = max(255, grey.max())
    return bool((varies & (grey > 0.06 * white) & (grey < 0.94 * white)).mean() > 0.4)


def _sheet_of_levels(levels: NDArray, is_lossy: bool = False) -> Sheet:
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
            raise ValueError(f"it has colours, not numbered labels; choose among {_labels_text(sheet)}")
        elif sheet.is_lossy and sheet.range[1] >= CONTRAST:
            hole |= abs(sheet.values.astype(np.int16) - label) <= 6
        else:
            hole |= sheet.values == label
    return hole


def _labels_text(sheet: Sheet) -> str:
    """The most frequent first."""
    ids, counts = np.unique(sheet.ids, return_counts=True)
    common = ids[np.argsort(-counts, kind="stable")].tolist()
    return abridge([f"#{int(id):06x}" if sheet.values.ndim == 3 else f"{id:g}" for id in common], 8)


def _choose_labels(sheet: Sheet) -> str:
    return f"name the hole's labels with {_option('labels', 'A,B')}, among {_labels_text(sheet)}"


def _opaque(alpha: Pixels) -> Hole:
    """At any opacity."""
    low, high = alpha.min(), alpha.max()
    if low == high:
        return alpha > 0
    return Sheet(alpha, alpha).marks(low, is_light=False)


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
    if np.ptp(shades, axis=0).max() < CONTRAST or (around <= 0.5 and sheet.grey[opaque].std() <= 24):  # One paint.
        if around >= (OWNS_THE_BORDER if black.all() else 0.98):
            return ~opaque
        if around <= 0.5 or (rule.hole == "black" if black.all() else opaque.mean() <= 0.9):
            return opaque
        cause = "it could be paint on a transparent layer, or a sheet with an erased hole"
    elif (black | white).mean() > 0.8 and (around > 0.5 or (black.any() and white.any())):  # A mask in itself.
        margin = ~opaque.any(0) | ~opaque.any(1, keepdims=True)
        if (opaque | margin).all():
            inside = np.ix_(opaque.any(1), opaque.any(0))
            hole = np.zeros_like(opaque)
            hole[inside] = _hole_by_colour(Sheet(sheet.values[inside], sheet.grey[inside]), rule, 0.5)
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
        f"{cause}; choose {_option('hole', 'transparent')} or {_option('hole', 'opaque')}, or {_choose_labels(sheet)}"
    )


def _hole_by_colour(sheet: Sheet, rule: MaskRule, threshold: float) -> Hole:
    if rule.hole in ("opaque", "transparent"):
        if rule.hole == "opaque":
            raise ValueError("it has no transparency, so hole=opaque would make all of it the hole")
        raise ValueError("it has no transparency, which hole=transparent asks for")
    low, high = sheet.range
    if not 0 <= low <= high < np.inf:
        raise ValueError(f"its values run from {low:g} to {high:g}, and a mask's start at 0; {_choose_labels(sheet)}")
    if high <= 1 and sheet.values.ndim == 2:
        marked = sheet.grey > threshold
    elif high - low < CONTRAST and _contrast(sheet) < (1 if sheet.is_crisp else CONTRAST):
        if sheet.values.min() < WHITE:
            raise ValueError(f"it is one flat shade ({low:g} to {high:g}), not black or white; {_choose_labels(sheet)}")
        marked = np.ones(sheet.grey.shape, bool)
    elif not sheet.is_crisp and sheet.looks_like_a_photo():
        raise ValueError(
            "most of it is neither dark nor bright, so it looks like a photo, not a mask; "
            f"if the hole is painted on it, name the paint, as in {_option('labels', 'red')}"
        )
    else:
        background, is_paper = _background(sheet, rule)
        marked = sheet.marks(background, is_paper, threshold)
        if is_paper:  # White is not the hole here, and neither is black alone.
            return marked
    return marked if rule.hole == "white" else ~marked


def _contrast(sheet: Sheet) -> float:
    return max(float(np.ptp(plane)) for plane in cv2.split(sheet.values))


def _background(sheet: Sheet, rule: MaskRule) -> tuple[NDArray, bool]:
    """The background's colour, and whether it is paper: a light sheet on which all else is paint."""
    values, (low, high) = sheet.values, sheet.range
    is_grey, is_crisp = values.ndim == 2, sheet.is_crisp
    scale = 257 if high > 255 else 1
    darkest, has_two = sheet.darkest(), sheet.has_two_colours
    has_black = darkest.max() <= (0 if is_crisp and not (has_two and high - low >= CONTRAST) else BLACK * scale)
    if is_grey and has_black and (has_two or (not is_crisp and rule.hole == "white")):
        return darkest, False

    rim = border(values).reshape(-1, 1 if is_grey else 3)
    is_white = rim.min(1) >= WHITE * scale
    is_vivid = not is_grey and darkest.max() >= 160  # Such a colour is paint, and hardly ever a background.
    if is_white.mean() > (0.2 if is_vivid else 0.5) or (
        rule.hole == "black" and high >= WHITE * scale and not has_black
    ):
        brightest = values[np.unravel_index(sheet.grey.argmax(), sheet.grey.shape)]
        paper = _most_frequent(rim[is_white]) if is_white.any() else brightest
        if has_black and rule.hole == "white" and is_grey:
            raise ValueError(
                "it has black, white and grey areas, and white lies around them, so either could be the background; "
                f"choose {_option('hole', 'black')} for all but white, or {_choose_labels(sheet)}"
            )
        if has_black and rule.hole == "white" and not is_grey and np.ptp(values, axis=2).max() <= BLACK:
            return darkest, False  # Black and white, with a tint.
        return paper.reshape(darkest.shape), True
    if has_black:
        return darkest, False

    common = _most_frequent(rim).reshape(darkest.shape)
    share = (border(sheet.distance(common)) <= (0 if is_crisp else CONTRAST // 2 * scale)).mean()
    is_light = sheet.grey[sheet.distance(common) == 0][0] > (low + high) / 2
    if share >= OWNS_THE_BORDER:
        return common, bool(is_light)
    if (has_two or not is_crisp) and high - low >= CONTRAST and is_white.mean() <= 1 - OWNS_THE_BORDER:
        return darkest, False
    all_but_white = f"choose {_option('hole', 'black')} for all but white, or " if is_white.any() else ""
    raise ValueError(f"it has no black, and no colour lies all around it; {all_but_white}{_choose_labels(sheet)}")


def _most_frequent(colours: NDArray) -> NDArray:
    distinct, counts = np.unique(colours, axis=0, return_counts=True)
    return distinct[counts.argmax()]
