"""Decoding and resizing photos."""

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


def size_text(shape: tuple[int, ...]) -> str:
    """(height, width, ...) as people say it."""
    return f"{shape[1]}×{shape[0]}"
