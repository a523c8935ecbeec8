"""Images of more than 8 bits a sample. Pillow holds them only in grey, so other libraries decode the rest."""

import io
import logging
from dataclasses import dataclass
from typing import IO, Any

import cv2
import imagecodecs
import numpy as np
import pi_heif
import tifffile
from numpy.typing import NDArray
from PIL import ExifTags, Image

from inpaintlab.images.formats import MAX_PIXELS

Tag = ExifTags.Base
WHITE = 65535
MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
SAMPLES = "inpaintlab_samples"  # The key in `Image.info` under which a stand-in carries its full depth.

# Pillow logs an error for a TIFF of many bands, which is then refused with a message of ours.
logging.getLogger("PIL.TiffImagePlugin").addFilter(lambda record: "More samples" not in record.getMessage())
# libpng remarks on each interlaced file, which it then decodes correctly.
logging.getLogger("imagecodecs").addFilter(lambda record: "Interlace handling" not in record.getMessage())


@dataclass(frozen=True)
class Samples:
    values: NDArray[np.uint16]  # (H, W, channels), not yet upright. White is 65535, whatever the file's depth.
    mode: str
    bits: int

    @staticmethod
    def of(stored: NDArray, white: int, mode: str | None = None) -> "Samples":
        values = np.atleast_3d(rescaled(stored, white, WHITE))
        return Samples(values, mode or MODES[values.shape[2]], white.bit_length())

    def image(self) -> Image.Image:
        """What Pillow gives for such a file: grey in 16 bits, and the rest as its high bytes."""
        if self.mode == "L":
            return Image.fromarray(self.values[..., 0])
        return Image.frombytes(self.mode, self.values.shape[1::-1], (self.values >> 8).astype(np.uint8).tobytes())


def rescaled(values: NDArray, white: int, new_white: int) -> NDArray[np.uint16]:
    """Rounds to the nearest level, so that going up to 16 bits and back changes nothing."""
    if white != new_white:
        values = (np.minimum(values, white).astype(np.uint32) * new_white + white // 2) // white
    return values.astype(np.uint16)


def refuse_extra_bands(tags: Any) -> None:
    """Raise ValueError if a TIFF's tags state more than its colours and one alpha, as satellite images do."""
    bands = tags.get(Tag.SamplesPerPixel, 1)
    colours = 1 if (kind := tags.get(Tag.PhotometricInterpretation)) in (0, 1, 3) else 4 if kind == 5 else 3
    is_unnamed = tifffile.EXTRASAMPLE.UNSPECIFIED in np.atleast_1d(tags.get(Tag.ExtraSamples, ()))
    if bands > colours + (not is_unnamed):
        raise ValueError(
            f"it has {bands} bands, of which its tags name {colours} as the picture. Extra bands are not supported; "
            "save the bands to use as grey or RGB"
        )


def deep_grey(image: Image.Image) -> Samples | None:
    """Pillow hands over a deep TIFF's stored numbers, without the depth and polarity that its tags state."""
    if not (image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM")):
        return None
    tags = getattr(image, "tag_v2", {})
    white = 2 ** tags.get(Tag.BitsPerSample, (16,))[0] - 1
    stored = np.asarray(image)
    is_negative = tags.get(Tag.PhotometricInterpretation) == tifffile.PHOTOMETRIC.MINISWHITE
    return Samples.of(white - stored if is_negative else stored, white)


def is_cut_to_8_bits(image: Image.Image) -> bool:
    """Whether an image that is not loaded yet says that it has more bits than Pillow will keep."""
    if image.mode.startswith(("I", "F")) or not (tiles := getattr(image, "tile", None)):
        return False
    if image.format == "TIFF":
        return _tiff_bits(image) > 8
    if image.format == "PPM":
        return image.mode == "RGB" and isinstance(tiles[0].args, tuple) and tiles[0].args[-1] > 255
    return image.format in ("PNG", "SGI") and (";16" in str(tiles[0].args) or tiles[0].codec_name == "SGI16")


def deep_colour(image: Image.Image) -> Samples | None:
    """The full depth of an image that is not loaded yet, if Pillow would cut it to 8 bits."""
    if SAMPLES in image.info:
        return image.info[SAMPLES]
    if image.mode.startswith(("I", "F")):
        return None
    if image.format == "HEIF" and image.info["bit_depth"] > 8:
        heif = pi_heif.open_heif(_content(image), convert_hdr_to_8bit=False, hdr_to_16bit=False)
        return Samples.of(np.asarray(heif), 2 ** image.info["bit_depth"] - 1)
    if image.format == "AVIF" and (bits := _avif_bits(content := _content(image))) > 8:
        return Samples.of(imagecodecs.avif_decode(content), 2**bits - 1)
    if not is_cut_to_8_bits(image):
        return None
    if image.format == "PNG":
        stored = imagecodecs.png_decode(_content(image))
        return Samples.of(stored[..., :3] if image.mode == "RGB" else stored, WHITE)
    if image.format == "TIFF":
        return _tiff_samples(io.BytesIO(_content(image)))
    if image.format == "PPM":
        white = image.tile[0].args[-1]  # type: ignore[attr-defined]
        stored = cv2.imdecode(np.frombuffer(_content(image), np.uint8), cv2.IMREAD_UNCHANGED)
        if stored is None:
            raise ValueError("it is truncated")
        return Samples.of(stored[..., ::-1], white)
    raise ValueError(f"16-bit {image.format} would be cut to 8 bits; save it as PNG or TIFF")


def is_garbled_by_pillow(image: Image.Image) -> bool:
    """Pillow takes the planes of an uncompressed TIFF for 8-bit ones, and rounds JPEG 2000's deep white to black."""
    if not getattr(image, "tile", None):  # It is loaded already.
        return False
    if image.format == "JPEG2000":
        return not image.mode.startswith("I") and _jpeg2000_bits(_content(image)) > 8
    if image.format != "TIFF" or image.info.get("compression") != "raw":
        return False
    return _tiff_bits(image) > 8 and image.getexif().get(Tag.PlanarConfiguration) == tifffile.PLANARCONFIG.SEPARATE


def stand_in(garbled: Any) -> Image.Image:
    """The image that Pillow should have given."""
    if garbled.format == "TIFF":
        return tiff_stand_in(garbled.fp)
    content = _content(garbled)
    samples = Samples.of(imagecodecs.jpeg2k_decode(content), 2 ** _jpeg2000_bits(content) - 1, garbled.mode)
    image = samples.image()
    image.info = garbled.info | {SAMPLES: samples}
    return image


def tiff_stand_in(file: IO[bytes]) -> Image.Image:
    """A TIFF that Pillow cannot decode, as the image that Pillow would have given."""
    samples = _tiff_samples(file)
    image = samples.image()
    file.seek(0)
    tags = image.getexif()
    tags.load_from_fp(file)
    tags.get_ifd(ExifTags.IFD.Exif)  # Read now, while the file is open.
    image.info = {SAMPLES: samples, "icc_profile": tags.get(Tag.InterColorProfile)}
    if per_inch := {2: 1, 3: 2.54}.get(tags.get(Tag.ResolutionUnit, 2)):
        image.info["dpi"] = tuple(per_inch * float(tags.get(tag, 0)) for tag in (Tag.XResolution, Tag.YResolution))
    return image


def _tiff_samples(file: IO[bytes]) -> Samples:
    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        if page.imagewidth * page.imagelength > MAX_PIXELS:
            raise Image.DecompressionBombError
        refuse_extra_bands({tag.code: tag.value for tag in page.tags})
        mode = {0: "L", 1: "L", 2: "RGB", 5: "CMYK"}.get(page.photometric)
        if mode is None or page.dtype not in (np.uint8, np.uint16) or page.samplesperpixel < len(mode):
            raise ValueError(f"a TIFF of {page.samplesperpixel} {page.dtype} samples a pixel is no picture we can read")
        if sum(not other.is_reduced for other in tiff.pages) > 1:
            raise ValueError("it has several frames")
        planes = page.asarray(squeeze=False)[:, 0]  # (separate planes, H, W, interleaved samples)
        stored, white = np.concatenate(list(planes), 2), 2**page.bitspersample - 1
        alpha = page.extrasamples[0] if page.extrasamples else None
        has_alpha = mode != "CMYK" and stored.shape[2] > len(mode)
        samples = Samples.of(stored[..., : len(mode) + has_alpha], white, mode + "A" * has_alpha)
        colour = samples.values[..., : len(mode)]
        if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
            colour[:] = WHITE - colour
        if alpha == tifffile.EXTRASAMPLE.ASSOCALPHA and has_alpha:
            colour[:] = np.rint(colour * (WHITE / samples.values[..., -1:].clip(1))).clip(0, WHITE)
        return samples


def _content(image: Any) -> bytes:
    image.fp.seek(0)
    return image.fp.read()


def _tiff_bits(image: Any) -> int:
    return image.tag_v2.get(Tag.BitsPerSample, (1,))[0]


# The decoders of these two formats return the stored numbers, and do not say what white is.
def _avif_bits(content: bytes) -> int:
    flags = content[content.index(b"av1C") + 6]  # AV1CodecConfigurationRecord: high_bitdepth, twelve_bit.
    return 8 if not flags & 0x40 else 12 if flags & 0x20 else 10


def _jpeg2000_bits(content: bytes) -> int:
    return (content[content.index(b"\xff\x4f\xff\x51") + 42] & 0x7F) + 1  # The SIZ marker's first Ssiz.
