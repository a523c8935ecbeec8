"""Decoding and resizing photos."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageSequence, TiffImagePlugin, UnidentifiedImageError

from inpaintlab.errors import InpaintlabError
from inpaintlab.images.depth import (
    SAMPLES,
    Tag,
    deep_colour,
    deep_grey,
    is_garbled_by_pillow,
    refuse_extra_bands,
    stand_in,
    tiff_stand_in,
)
from inpaintlab.images.formats import MAX_PIXELS
from inpaintlab.images.sizes import Size, sides
from inpaintlab.images.value_range import ValueRange, stretched

Pixels = NDArray[np.uint8]

TURNS = {  # What each EXIF orientation asks for.
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class UnreadableImage(InpaintlabError):
    pass


@contextmanager
def opened(source: Path | IO[bytes], name: object = None) -> Iterator[Image.Image]:
    """Opens an image without decoding it. Whatever goes wrong in the block is reported with its name."""
    try:
        with warnings.catch_warnings(), ExitStack() as stack:
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            image = _open(source, stack)
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError as error:
        raise UnreadableImage(f"{name or source} is over the limit of {MAX_PIXELS:,} pixels") from error
    except InpaintlabError:
        raise
    except Exception as error:  # On a damaged file, decoders raise errors of nearly any type.
        raise UnreadableImage(f"Cannot read {name or source}: {str(error) or type(error).__name__}") from error


def _open(source: Path | IO[bytes], stack: ExitStack) -> Image.Image:
    try:
        image = stack.enter_context(Image.open(source))
    except UnidentifiedImageError:  # Pillow has no mode for 12-bit colour, or for deep grey with alpha.
        file = stack.enter_context(source.open("rb")) if isinstance(source, Path) else source
        file.seek(0)
        if file.read(4) not in TiffImagePlugin.PREFIXES:
            raise
        return tiff_stand_in(file)
    require_one_picture(image)
    if image.format == "PNG" and image.mode == "L" and "transparency" in image.info:
        # Pillow scales grey of 2 and 4 bits to 8, and not its transparent level.
        white = {"L;2": 3, "L;4": 15}.get(str(image.tile[0].args), 255)
        image.info["transparency"] *= 255 // white if image.info["transparency"] <= white else 1
    return stand_in(image) if is_garbled_by_pillow(image) else image


def require_one_picture(image: Image.Image) -> None:
    """Raise ValueError for a TIFF with bands or pages that Pillow would drop. Previews do not count."""
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        refuse_extra_bands(image.tag_v2)
        if image.is_animated:
            current = image.tell()
            is_preview = [page.getexif().get(Tag.NewSubfileType, 0) & 1 for page in ImageSequence.Iterator(image)]
            image.seek(current)
            if is_preview.pop(current) or not all(is_preview):
                raise ValueError("it has several frames or bands, as pages; save the one to use in a file of its own")


def turn_of(image: Image.Image) -> Image.Transpose | None:
    """Unlike `ImageOps.exif_transpose`, this does not write the EXIF again, which fails on one odd tag."""
    return TURNS.get(image.getexif().get(Tag.Orientation, 1))


def upright(image: Image.Image) -> Image.Image:
    image.load()  # Pillow turns a TIFF as it loads it, and then drops the tag.
    turn = turn_of(image)
    return image if turn is None else image.transpose(turn)


def to_rgb(image: Image.Image) -> Image.Image:
    if deep := deep_grey(image):
        image = Image.fromarray(np.rint(deep.values[..., 0] / 257).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise ValueError("its signed or 32-bit values have no stated range; save it with 8 or 16 bits")
    elif image.mode == "P":
        image = image.convert("RGBA")
    return image if image.mode == "RGB" else image.convert("RGB")


def read_photo(
    source: Path | IO[bytes], at_least: int | None = None, name: object = None, value_range: ValueRange = None
) -> Image.Image:
    """Upright 8-bit RGB. With `at_least`, a JPEG may be decoded smaller, down to that side."""
    with opened(source, name) as image:
        if at_least:
            image.draft("RGB", (at_least, at_least))
        deep = (deep_colour(image) or deep_grey(image)) if value_range else None
        image.load()
        turn, photo = turn_of(image), to_rgb(image)
        if deep and value_range:
            mode = deep.mode.removesuffix("A")
            levels = np.rint(255 * stretched(deep.values[..., : len(mode)], deep.bits, value_range)).astype(np.uint8)
            photo = Image.frombytes(mode, levels.shape[1::-1], levels.tobytes()).convert("RGB")
        photo.info.pop(SAMPLES, None)
        if turn is not None:
            photo = photo.transpose(turn)
            photo.info = {}  # Or whoever reads its orientation would turn it again.
        return photo


def resize_shorter_side(image: Image.Image, side: Size) -> Image.Image:
    """To a height and a width, it is resized so that it just covers them."""
    height, width = sides(side)
    scale = max(height / image.height, width / image.width)
    size = round(image.width * scale), round(image.height * scale)
    if size[0] * size[1] > MAX_PIXELS:
        raise UnreadableImage(f"An image of {image.width}×{image.height} is too narrow to resize to {side}")
    return image if size == image.size else image.resize(size, Image.Resampling.BICUBIC)


def centre_crop(array: NDArray, size: Size) -> NDArray:
    height, width = sides(size)
    top, left = (array.shape[0] - height) // 2, (array.shape[1] - width) // 2
    return array[top : top + height, left : left + width]


def size_text(shape: tuple[int, ...]) -> str:
    """(height, width, ...) as people say it."""
    return f"{shape[1]}×{shape[0]}"
