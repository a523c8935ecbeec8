"""Which files are images, and how large one may be."""

import pi_heif
from PIL import Image

MAX_PIXELS = 128_000_000  # Above a 100-megapixel camera, and below Pillow's own refusal.

# Pillow recognises these, but they are films, data or drawings that only another program can render.
NOT_STILL_PICTURES = {"BUFR", "EPS", "FLI", "GRIB", "HDF5", "MPEG", "WMF"}

Image.preinit()  # First, so that Pillow goes on trying the common formats before the rare ones.
pi_heif.register_heif_opener()

SUFFIXES = tuple(
    sorted(
        suffix
        for suffix, name in Image.registered_extensions().items()
        if (name in Image.OPEN or name == "MPO") and name not in NOT_STILL_PICTURES  # JPEG's reader opens MPO.
    )
)
_SUFFIX_SET = frozenset(SUFFIXES)


def is_image_name(name: str) -> bool:
    return name[name.rfind(".") :].lower() in _SUFFIX_SET
