"""One visitor's photo, its brush strokes and its fills. Nothing here knows of Gradio."""

import shutil
import tempfile
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Annotated, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from inpaintlab.errors import InpaintlabError
from inpaintlab.images.formats import MAX_PIXELS
from inpaintlab.images.holes import Hole
from inpaintlab.inference.encoding import FORMATS, encode
from inpaintlab.inference.inpainter import Inpainter, open_hole
from inpaintlab.inference.photo import Photo, colour_of

MAX_MEGABYTES, MAX_MEGAPIXELS = 100, min(60, MAX_PIXELS // 10**6)
Place = Annotated[int, Field(ge=-(2**15), le=2**16)]


class Stroke(BaseModel):
    """One stroke of the brush, in the photo's pixels."""

    width: Annotated[int, Field(gt=0, lt=2**15)]
    points: Annotated[list[tuple[Place, Place]], Field(min_length=1, max_length=100_000)]


STROKES = TypeAdapter(Annotated[list[Stroke], Field(max_length=10_000)])


class Patch(NamedTuple):
    """The part of a fill that differs from the photo, as a picture to lay over it. Places are in pixels."""

    file: Path
    left: int
    top: int
    width: int
    height: int


class Session:
    """An uploaded photo. A fill always starts from that photo, with all strokes as its hole, as `predict` would."""

    def __init__(self, upload: Path, scratch: Path) -> None:
        try:
            self.photo = Photo.read(upload)
        except (InpaintlabError, ValueError) as error:
            raise InpaintlabError(str(error).replace(str(upload), upload.name)) from error
        self.height, self.width = self.photo.pixels.shape[:2]
        if self.height * self.width > MAX_MEGAPIXELS * 10**6:
            raise InpaintlabError(f"{upload.name} is over the limit of {MAX_MEGAPIXELS} megapixels")
        self.name, self.folder = upload.stem, Path(tempfile.mkdtemp(dir=scratch))
        self.preview = self._shown(self.photo.pixels, self.folder)
        self.hole, self._latest = np.zeros((self.height, self.width), bool), self.folder / "fills"
        self.filled: list[Photo] = []

    def fill(self, strokes: str, models: Mapping[str, Inpainter]) -> list[Patch]:
        """Fill the strokes, which are given as JSON, with each model. Without any strokes there are no fills."""
        try:
            self.hole = _painted(STROKES.validate_json(strokes), self.hole.shape)
        except ValidationError as error:
            raise InpaintlabError(f"The brush strokes cannot be read: {error.errors()[0]['msg']}") from error
        shutil.rmtree(self._latest, ignore_errors=True)
        self._latest.mkdir()
        self.filled, patches = [], []
        left, top, width, height = cv2.boundingRect(self.hole.view(np.uint8))
        for model in models.values() if width else ():
            photo = replace(self.photo, pixels=self.photo.pixels.copy())
            model.filler.fill(photo.jobs(open_hole(self.hole, photo.pixels, photo.mode.endswith("A"), dilate=0)))
            self.filled.append(photo)
            shown = self._shown(photo.pixels[top : top + height, left : left + width], self._latest)
            patches.append(Patch(shown, left, top, width, height))
        return patches

    def downloads(self, labels: Sequence[str]) -> list[Path]:
        """Write each fill as `predict` writes it, and then the mask."""
        suffix = ".tif" if self.photo.mode == "CMYK" or self.photo.georeference else ".png"
        words = ["".join(each if each.isalnum() else "_" for each in label)[-60:] for label in labels]
        paths = [self._latest / str(number) / f"{self.name[:80]}-{word}{suffix}" for number, word in enumerate(words)]
        for path, photo in zip(paths, self.filled):
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(encode(photo, FORMATS[suffix]))
        Image.fromarray(self.hole).save(mask := self._latest / f"{self.name[:80]}_mask.png")
        return [*paths, mask]

    def close(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _shown(self, pixels: NDArray, folder: Path) -> Path:
        """Write pixels for the screen. A JPEG of this quality looks the same, and is ready many times sooner."""
        colour = colour_of(pixels) if pixels.dtype == np.uint8 else (colour_of(pixels) >> 8).astype(np.uint8)
        if self.photo.mode == "CMYK":
            colour = (colour * (pixels[..., 3:] / np.iinfo(pixels.dtype).max)).astype(np.uint8)
        profile = self.photo.info.get("icc_profile") if self.photo.mode.startswith("RGB") else None
        picture, path = (
            Image.fromarray(colour if colour.shape[2] == 3 else colour[..., 0]),
            folder / f"{uuid.uuid4().hex}.jpg",
        )
        picture.save(path, quality=96, subsampling=0, icc_profile=profile)
        return path


def _painted(strokes: Sequence[Stroke], shape: tuple[int, ...]) -> Hole:
    hole = np.zeros(shape, np.uint8)
    for stroke in strokes:
        for start, end in pairwise([stroke.points[0], *stroke.points]):
            cv2.line(hole, start, end, 1, stroke.width)
    return hole.view(bool)
