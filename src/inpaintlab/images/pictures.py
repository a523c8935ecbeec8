"""Picture grids."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from inpaintlab.images.decoding import Pixels
from inpaintlab.images.holes import Hole
from inpaintlab.storage.atomic import replacing

GAP = 2


def show_hole(pixels: Pixels, hole: Hole) -> Pixels:
    return np.where(hole[..., None], np.uint8(255), pixels)


def grid(rows: Sequence[Sequence[Pixels]]) -> Image.Image:
    """Pictures of one size, each (H, W, 3)."""
    height, width = (side + GAP for side in rows[0][0].shape[:2])
    sheet = Image.new("RGB", (width * max(map(len, rows)) - GAP, height * len(rows) - GAP), "white")
    for y, row in enumerate(rows):
        for x, pixels in enumerate(row):
            sheet.paste(Image.fromarray(pixels), (x * width, y * height))
    return sheet


def save_png(image: Image.Image, path: Path, software: str | None = None) -> None:
    """Write a PNG atomically, with `software` as its Software tag."""
    tags = PngImagePlugin.PngInfo()
    if software:
        tags.add_text("Software", software)
    with replacing(path, durable=False) as partial:
        image.save(partial, "PNG", compress_level=1, pnginfo=tags)
