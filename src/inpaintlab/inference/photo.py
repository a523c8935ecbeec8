"""A photo opened for filling, which goes back to an image with all that it came with."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, JpegImagePlugin

from inpaintlab.images.decoding import opened, require_one_picture, turn_of
from inpaintlab.images.depth import WHITE, Samples, deep_colour, deep_grey
from inpaintlab.images.formats import MAX_PIXELS
from inpaintlab.images.holes import Hole
from inpaintlab.inference.metadata import georeference_of, kept_info

Margins = tuple[int, int, int, int]  # Left, top, right and bottom, in pixels.

MODES = ("L", "LA", "RGB", "RGBA", "CMYK")
# Their further frames are previews, depth maps or layers. The one that Pillow opens is the photo.
ONE_PHOTO_FORMATS = ("MPO", "HEIF", "PSD", "TIFF")


@dataclass(frozen=True)
class Photo:
    pixels: NDArray  # (H, W, channels), upright, uint8 or uint16. CMYK is held inverted, as light, which models know.
    mode: str
    info: dict[str, Any]
    bits: int = 8  # Of the file. Deep pixels use all 16 whatever it is.
    key: tuple[int, ...] | None = None  # The transparent colour of a deep PNG, held here as alpha.
    compression: dict[str, Any] = field(default_factory=dict)  # A JPEG's own settings.
    georeference: list[tuple] = field(default_factory=list)  # A GeoTIFF's tags, as tifffile writes them.

    @staticmethod
    def read(path: Path) -> "Photo":
        with opened(path) as image:
            return Photo.of(image, deep_colour(image))

    @staticmethod
    def of(image: Image.Image, deep: Samples | None = None) -> "Photo":
        """Raises ValueError for what filling could not keep."""
        require_one_picture(image)
        if getattr(image, "n_frames", 1) > 1 and image.format not in ONE_PHOTO_FORMATS:
            raise ValueError("it has several frames, and only the first could be kept")
        georeference = georeference_of(image)  # Before loading, which turns a TIFF.
        if not deep or image.format == "PNG":  # A PNG's metadata may follow its pixels.
            image.load()
        deep = deep or deep_grey(image)
        key = None
        if deep is None:
            plain = _in_a_plain_mode(image)
            pixels, mode = np.atleast_3d(np.array(plain)), plain.mode
        elif deep.mode in ("L", "RGB") and "transparency" in image.info:
            key = tuple(np.atleast_1d(image.info["transparency"]).tolist())
            alpha = (deep.values != key).any(2) * np.uint16(WHITE)
            pixels, mode = np.dstack([deep.values, alpha]), f"{deep.mode}A"
        else:
            pixels, mode = deep.values, deep.mode
        pixels = _turned(pixels, turn_of(image))
        compression = {}
        if isinstance(image, JpegImagePlugin.JpegImageFile):
            compression = {"qtables": image.quantization, "subsampling": JpegImagePlugin.get_sampling(image)}
        pixels = ~pixels if mode == "CMYK" else pixels
        return Photo(pixels, mode, kept_info(image), deep.bits if deep else 8, key, compression, georeference)

    def jobs(self, hole: Hole) -> list[tuple[NDArray, Hole]]:
        """Views of the channels to fill. Ink is filled as one colour picture and one grey one."""
        black = [(self.pixels[..., 3:], hole)] if self.mode == "CMYK" else []
        return [(colour_of(self.pixels), hole), *black]

    def extended(self, margins: Margins, hole: Hole) -> tuple["Photo", Hole]:
        """The photo on a larger canvas, and its hole with the new margins added. Those are opaque."""
        (left, top, right, bottom), (height, width) = margins, hole.shape
        if self.georeference:
            raise ValueError("extending it would move its georeference")
        if (top + height + bottom) * (left + width + right) > MAX_PIXELS:
            raise ValueError(f"extended, it would be over the limit of {MAX_PIXELS:,} pixels")
        padding, white = ((top, bottom), (left, right)), np.iinfo(self.pixels.dtype).max
        pixels = np.pad(self.pixels, (*padding, (0, 0)), constant_values=white)
        return replace(self, pixels=pixels), np.pad(hole, padding, constant_values=True)

    def stored(self) -> NDArray:
        """The pixels as a file holds them."""
        return ~self.pixels if self.mode == "CMYK" else self.pixels

    def keyed(self) -> NDArray:
        """Without alpha, and with the transparent colour exactly where the photo had it."""
        if self.key is None:
            return self.stored()
        colour, is_clear = colour_of(self.pixels).copy(), self.pixels[..., -1] == 0
        colour[(colour == self.key).all(2), 0] ^= 1
        colour[is_clear] = self.key
        return colour

    def image(self) -> Image.Image:
        """Only for what Pillow can hold: 8 bits, or deep grey."""
        pixels = self.keyed()
        image = Image.frombytes("I;16" if self.bits > 8 else self.mode, pixels.shape[1::-1], pixels.tobytes())
        image.info.update(self.info | ({"transparency": self.key[0]} if self.key else {}))
        return image

    def fits_pillow(self) -> bool:
        return self.bits == 8 or self.mode == "L" or (self.mode == "LA" and self.key is not None)


def _in_a_plain_mode(image: Image.Image) -> Image.Image:
    if image.mode in ("P", "PA", "1", "YCbCr", "RGBX") or (image.mode in ("L", "RGB") and image.has_transparency_data):
        return image.convert(("L" if image.mode in ("1", "L") else "RGB") + "A" * image.has_transparency_data)
    if image.mode not in MODES:
        raise ValueError(f"its pixel format {image.mode} cannot be kept; save it as RGB, CMYK or grey, of 8 or 16 bits")
    return image


def _turned(pixels: NDArray, turn: Image.Transpose | None) -> NDArray:
    if turn is None:
        return pixels
    return np.dstack([np.asarray(Image.fromarray(plane).transpose(turn)) for plane in np.moveaxis(pixels, 2, 0)])


def colour_of(pixels: NDArray) -> NDArray:
    """A view without the alpha channel, which stays as it is."""
    return pixels[..., : 3 if pixels.shape[2] > 2 else 1]
