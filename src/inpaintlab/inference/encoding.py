"""A filled photo as the bytes of a PNG, TIFF, JPEG or WebP file."""

import io
import struct
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image, PngImagePlugin

from inpaintlab.images.depth import WHITE, Tag, rescaled
from inpaintlab.images.stamps import BLANK, stamped
from inpaintlab.inference.metadata import kept_exif
from inpaintlab.inference.photo import Photo

FORMATS = {".png": "PNG", ".tif": "TIFF", ".tiff": "TIFF", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}
LOSSY = ("JPEG", "WEBP")
DEFAULT_QUALITY = {"JPEG": 95, "WEBP": 90}
MAX_SIDE = {"JPEG": 65_500, "WEBP": 16_383}
PNG_HEADER = 33  # The signature and the IHDR chunk.


def require_fit(photo: Photo, format: str) -> None:
    """Raises ValueError where the format would lose more than its compression does."""
    if photo.mode == "CMYK" and format in ("PNG", "WEBP"):
        raise ValueError(f"it is CMYK, which {format} cannot hold. Choose .tif or .jpg.")
    if format == "JPEG" and photo.mode in ("LA", "RGBA") and (~photo.pixels[..., -1]).any():
        raise ValueError("it has transparency, which JPEG cannot hold. Choose .png or .webp.")
    if format in LOSSY and max(photo.pixels.shape) > MAX_SIDE[format]:
        raise ValueError(f"{format} holds no side over {MAX_SIDE[format]:,} pixels. Choose .png.")


def encode(photo: Photo, format: str, quality: int | None = None) -> bytes:
    if format in LOSSY:
        return stamped(_lossy(photo, format, quality))
    return stamped(_png(photo) if format == "PNG" else _tiff(photo))


def _saved(image: Image.Image, format: str, photo: Photo, **options: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, format, **{key: photo.info[key] for key in ("icc_profile", "dpi") if key in photo.info} | options)
    return file.getvalue()


def _png(photo: Photo) -> bytes:
    chunks, info = PngImagePlugin.PngInfo(), photo.info
    chunks.add_text("Software", BLANK)
    if "Creation Time" in info:
        chunks.add_text("Creation Time", info["Creation Time"])
    for name, key in ((b"gAMA", "gamma"), (b"cHRM", "chromaticity")):
        if key in info:
            chunks.add(name, np.rint(np.atleast_1d(info[key]) * 100_000).astype(">u4").tobytes())
    if "srgb" in info:
        chunks.add(b"sRGB", struct.pack("B", info["srgb"]))
    if 8 < photo.bits < 16:
        chunks.add(b"sBIT", bytes([photo.bits] * len(photo.mode)))
    options = {"pnginfo": chunks, "exif": info.get("exif", b""), "compress_level": 1}
    if photo.fits_pillow():
        return _saved(photo.image(), "PNG", photo, **options)
    # Pillow writes the metadata for an empty picture, and it moves into a file from libpng, which writes none.
    carrier = _saved(Image.new("RGB", (1, 1)), "PNG", photo, transparency=photo.key, **options)
    deep = bytes(imagecodecs.png_encode(np.ascontiguousarray(photo.keyed()), level=1))
    return deep[:PNG_HEADER] + carrier[PNG_HEADER : carrier.rindex(b"IDAT") - 4] + deep[PNG_HEADER:]


def _exif(photo: Photo) -> Image.Exif:
    """For the formats that have no other place for the stamp and the gamma."""
    tags = Image.Exif()
    tags.load(photo.info.get("exif", b""))
    exif = kept_exif(tags, photo.info.get("gamma"))
    exif[Tag.Software] = BLANK
    return exif


def _tiff(photo: Photo) -> bytes:
    exif = _exif(photo)
    details = exif.get(ExifTags.IFD.Exif, {})
    if not photo.georeference and (photo.bits == 8 or (photo.bits == 16 and photo.mode == "L")):
        # Pillow cannot compress a TIFF that has EXIF's own directory, where the date taken belongs.
        return _saved(photo.image(), "TIFF", photo, tiffinfo=dict(exif), compression=None if details else "tiff_lzw")
    texts = {
        tag: text for tag, text in (dict(exif) | details).items() if tag != ExifTags.IFD.Exif and tag != Tag.Gamma
    }  # As in TIFF/EP.
    colours = photo.mode.removesuffix("A")
    stored = photo.stored() if photo.bits == 8 else rescaled(photo.stored(), WHITE, 2**photo.bits - 1)
    file = io.BytesIO()
    tifffile.imwrite(
        file,
        stored[..., 0 if photo.mode == "L" else slice(None)],
        photometric={"L": "minisblack", "RGB": "rgb", "CMYK": "separated"}[colours],
        planarconfig=None if photo.mode == "L" else "contig",
        extrasamples=None if photo.mode == colours else ["unassalpha"],
        bitspersample=photo.bits,
        compression="lzw" if photo.bits in (8, 16) else None,  # tifffile compresses whole bytes only.
        iccprofile=photo.info.get("icc_profile"),
        resolution=photo.info.get("dpi"),
        metadata=None,
        software=texts.pop(Tag.Software),
        description=texts.pop(Tag.ImageDescription, None),
        extratags=[(tag, "s", 0, text, True) for tag, text in texts.items()] + photo.georeference,
    )
    return file.getvalue()


def _lossy(photo: Photo, format: str, quality: int | None) -> bytes:
    pixels = photo.stored() if photo.bits == 8 else rescaled(photo.stored(), WHITE, 255).astype(np.uint8)
    image = Image.frombytes(photo.mode, pixels.shape[1::-1], pixels.tobytes())
    options: dict[str, Any] = {"quality": quality or DEFAULT_QUALITY[format], "exif": _exif(photo).tobytes()}
    if format == "WEBP":
        options |= {"lossless": True, "quality": 50} if quality == 100 else {}
        options |= {"icc_profile": None} if photo.mode.startswith("L") else {}  # WebP has only colour.
        return _saved(image, format, photo, exact=True, **options)
    if photo.compression and quality is None:  # The same tables change the known pixels least, at the same size.
        options |= photo.compression | {"quality": -1}
    elif options["quality"] >= 90:
        options["subsampling"] = 0
    return _saved(image.convert(photo.mode.removesuffix("A")), format, photo, **options)
