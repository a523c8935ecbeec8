"""A photo opened for filling, which goes back to an image with all that it came with."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from inpaintlab.images.holes import Hole

KEPT_INFO = ("icc_profile", "dpi")
DESCRIPTIVE_TAGS = (0x010E, 0x010F, 0x0110, 0x0132, 0x013B, 0x8298)  # Description, camera, date, author, rights.


@dataclass(frozen=True)
class Photo:
    pixels: NDArray  # (H, W, channels), upright. CMYK is held inverted, as light, which is what models know.
    mode: str
    info: dict[str, Any]

    @staticmethod
    def of(image: Image.Image) -> "Photo":
        """Raises ValueError for what filling could not keep."""
        if getattr(image, "n_frames", 1) > 1 and image.format != "MPO":  # MPO: a JPEG with a preview.
            raise ValueError("it has several frames, and only the first could be kept")
        deep = any(";16" in str(tile.args) for tile in getattr(image, "tile", ()))
        if deep and not image.mode.startswith("I;16"):
            raise ValueError("it has 16-bit colour or alpha, which would be cut to 8 bits")
        upright = ImageOps.exif_transpose(image)
        if upright.mode in ("P", "PA", "1") or (upright.mode in ("L", "RGB") and upright.has_transparency_data):
            upright = upright.convert(
                ("L" if upright.mode in ("1", "L") else "RGB") + "A" * upright.has_transparency_data
            )
        mode = "I;16" if upright.mode.startswith("I;16") else upright.mode
        if mode not in ("L", "LA", "RGB", "RGBA", "CMYK", "I;16"):
            raise ValueError(f"its pixel format {mode} cannot be kept; save it as RGB, CMYK or grey")
        info = {key: image.info[key] for key in KEPT_INFO if image.info.get(key)}
        # The rest of EXIF stays behind: its thumbnail would show what was in the hole.
        exif = Image.Exif()
        exif.update({tag: value for tag, value in image.getexif().items() if tag in DESCRIPTIVE_TAGS})
        pixels: NDArray = np.array(upright, np.uint16 if mode == "I;16" else np.uint8)
        return Photo(
            np.atleast_3d(255 - pixels if mode == "CMYK" else pixels),
            mode,
            info | ({"exif": exif.tobytes()} if exif else {}),
        )

    def jobs(self, hole: Hole) -> list[tuple[NDArray, Hole]]:
        """Views of the channels to fill. Ink is filled as one colour picture and one grey one."""
        black = [(self.pixels[..., 3:], hole)] if self.mode == "CMYK" else []
        return [(colour_of(self.pixels), hole), *black]

    def image(self) -> Image.Image:
        pixels = 255 - self.pixels if self.mode == "CMYK" else self.pixels
        image = Image.frombytes(self.mode, pixels.shape[1::-1], pixels.data)
        image.info.update(self.info)
        return image


def colour_of(pixels: NDArray) -> NDArray:
    """A view without the alpha channel, which stays as it is."""
    return pixels[..., : 3 if pixels.shape[2] > 2 else 1]
