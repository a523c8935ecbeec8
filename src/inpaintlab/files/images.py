"""Decoding photos and masks into arrays."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from inpaintlab.errors import InpaintlabError

MAX_PIXELS = 128_000_000  # Above a 100-megapixel camera, and below Pillow's own refusal.

Pixels = NDArray[np.uint8]
Hole = NDArray[np.bool_]


class UnreadableImage(InpaintlabError):
    pass


@contextmanager
def opened(source: Path | IO[bytes], name: object = None) -> Iterator[Image.Image]:
    """Opens an image without decoding it. Whatever goes wrong in the block is reported with its name."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            with Image.open(source) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise Image.DecompressionBombError
                yield image
    except Image.DecompressionBombError as error:
        raise UnreadableImage(f"{name or source} is over the limit of {MAX_PIXELS:,} pixels") from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise UnreadableImage(f"Cannot read {name or source}: {error}") from error


def to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):
        image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise ValueError("its 32-bit values have no stated range; save it with 8 or 16 bits")
    elif image.mode == "P":
        image = image.convert("RGBA")
    return image if image.mode == "RGB" else image.convert("RGB")


def read_photo(source: Path | IO[bytes], at_least: int | None = None, name: object = None) -> Image.Image:
    """Upright 8-bit RGB. With `at_least`, a JPEG may be decoded smaller, down to that side."""
    with opened(source, name) as image:
        if at_least:
            image.draft("RGB", (at_least, at_least))
        ImageOps.exif_transpose(image, in_place=True)
        return to_rgb(image)


def resize_shorter_side(image: Image.Image, side: int) -> Image.Image:
    scale = side / min(image.size)
    size = round(image.width * scale), round(image.height * scale)
    if size[0] * size[1] > MAX_PIXELS:
        raise UnreadableImage(f"An image of {image.width}×{image.height} is too narrow to resize to {side}")
    return image if size == image.size else image.resize(size, Image.Resampling.BICUBIC)


def centre_crop(array: NDArray, side: int) -> NDArray:
    top, left = (array.shape[0] - side) // 2, (array.shape[1] - side) // 2
    return array[top : top + side, left : left + side]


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


def size_text(shape: tuple[int, ...]) -> str:
    """(height, width, ...) as people say it."""
    return f"{shape[1]}×{shape[0]}"
