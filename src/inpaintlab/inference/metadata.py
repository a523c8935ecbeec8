"""What a result keeps of its photo's metadata."""

from numbers import Real
from typing import Any

import numpy as np
from PIL import ExifTags, Image

Tag = ExifTags.Base

KEPT_INFO = ("icc_profile", "gamma", "chromaticity", "srgb", "Creation Time")
# The rest of EXIF stays behind: its thumbnail would show what was in the hole.
DESCRIPTIVE_TAGS = (Tag.ImageDescription, Tag.Make, Tag.Model, Tag.DateTime, Tag.Artist, Tag.Copyright)
DATE_TAKEN_TAGS = (
    *(Tag.DateTimeOriginal, Tag.OffsetTimeOriginal, Tag.SubsecTimeOriginal),
    *(Tag.DateTimeDigitized, Tag.OffsetTimeDigitized, Tag.SubsecTimeDigitized),
)
# GeoTIFF's scale, tie points, matrix and keys; GDAL's metadata and no-data value; a satellite's camera model.
GEO_TAGS = {33550: "d", 33922: "d", 34264: "d", 34735: "H", 34736: "d", 34737: "s", 42112: "s", 42113: "s", 50844: "d"}
MAX_DPI = 65_535  # JPEG holds no more, and no scanner comes near.


def kept_info(image: Image.Image) -> dict[str, Any]:
    """In the form of `Image.info`."""
    info = {key: image.info[key] for key in KEPT_INFO if image.info.get(key) not in (None, b"")}
    if (dpi := image.info.get("dpi")) and all(0 < float(value) <= MAX_DPI for value in dpi):
        info["dpi"] = tuple(map(float, dpi))
    tags = image.getexif()
    exif = kept_exif(tags)
    gamma = tags.get_ifd(ExifTags.IFD.Exif).get(Tag.Gamma)
    if isinstance(gamma, Real) and 0 < float(gamma) < 100:
        info.setdefault("gamma", 1 / float(gamma))  # PNG's gamma is the inverse of EXIF's.
    return info | ({"exif": exif.tobytes()} if exif else {})


def georeference_of(image: Image.Image) -> list[tuple]:
    """Return the tags that place a GeoTIFF on a map, as tifffile's `extratags`."""
    if image.format not in ("TIFF", None):  # A TIFF that Pillow cannot decode has no format.
        return []
    tags = image.getexif()
    values = {tag: np.atleast_1d(tags[tag]).tolist() for tag in GEO_TAGS if tag in tags} | _texts(tags, (*GEO_TAGS,))
    if values and tags.get(Tag.Orientation, 1) != 1:
        raise ValueError("its orientation tag would turn it away from its georeference; remove that tag")
    return [(tag, GEO_TAGS[tag], len(value), value, True) for tag, value in values.items()]


def kept_exif(tags: Image.Exif, gamma: float | None = None) -> Image.Exif:
    exif = Image.Exif()
    exif.update(_texts(tags, DESCRIPTIVE_TAGS))
    details: dict[int, Any] = _texts(tags, DATE_TAKEN_TAGS) | _texts(tags.get_ifd(ExifTags.IFD.Exif), DATE_TAKEN_TAGS)
    if gamma:
        details[Tag.Gamma] = round(1 / gamma, 3)
    if details:
        exif[ExifTags.IFD.Exif] = details
    return exif


def _texts(tags: Any, wanted: tuple[int, ...]) -> dict[int, str | bytes]:
    """Pillow reads a tag's bytes as Latin-1, and would write each one beyond ASCII as a question mark."""
    texts = {int(tag): text for tag in wanted if isinstance(text := tags.get(tag), str)}
    return {tag: text if text.isascii() else text.encode("latin-1", "replace") for tag, text in texts.items()}
