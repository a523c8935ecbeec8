"""Filling files. Whatever goes wrong with one of them, the rest go on."""

import warnings
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from pathlib import Path

import numpy as np

from inpaintlab.errors import InpaintlabError
from inpaintlab.images.holes import Hole, read_merged
from inpaintlab.images.mask_rule import MaskRule
from inpaintlab.images.value_range import ValueRange, checked_range, narrow_range
from inpaintlab.inference.encoding import FORMATS, LOSSY, encode, require_fit
from inpaintlab.inference.filling import Filler
from inpaintlab.inference.inpainter import open_hole
from inpaintlab.inference.photo import Margins, Photo, colour_of
from inpaintlab.inference.tasks import Plan, Task
from inpaintlab.storage.atomic import replacing

BATCH_PIXELS = 4_000_000  # Photos are gathered into one batch until they hold this many.


@dataclass(frozen=True)
class Loaded:
    task: Task
    photo: Photo
    hole: Hole
    target: Path


class Prediction:
    def __init__(
        self,
        plan: Plan,
        rule: MaskRule,
        dilate: int = 0,
        quality: int | None = None,
        value_range: ValueRange = None,
        extend: Margins | None = None,
    ) -> None:
        if quality is not None and FORMATS[plan.suffix] not in LOSSY:
            raise InpaintlabError("--quality is for JPEG and WebP. Add --format jpg or --format webp.")
        self.plan, self.rule, self.dilate, self.quality = plan, rule, dilate, quality
        self.value_range, self.extend = checked_range(value_range), extend
        self._read_mask = lru_cache(maxsize=1)(lambda paths: read_merged(paths, rule))

    def __len__(self) -> int:
        return len(self.plan.problems) + len(self.plan.tasks)

    def run(self, filler: Filler) -> Iterator[str | None]:
        """For each result, None once it is written, or why it was not."""
        yield from self.plan.problems
        batch: list[Loaded] = []
        saving: list[Future[str | None]] = []
        with ThreadPoolExecutor(2) as encoders:  # One batch is encoded while the next is filled.
            for task in self.plan.tasks:
                try:
                    batch.append(self._load(task))
                except Exception as error:
                    yield _problem(task, error)
                is_full = len(batch) >= filler.batch_size or sum(item.hole.size for item in batch) > BATCH_PIXELS
                if is_full or task is self.plan.tasks[-1]:
                    problems = _fill(filler, batch, self.value_range)
                    yield from filter(None, problems)
                    yield from (future.result() for future in saving)
                    filled = [item for item, problem in zip(batch, problems) if not problem]
                    saving, batch = [encoders.submit(self._save, item) for item in filled], []
            yield from (future.result() for future in saving)

    def _load(self, task: Task) -> Loaded:
        photo = Photo.read(task.photo)
        needs_tiff = photo.mode == "CMYK" or photo.georeference
        target = task.target.with_suffix(".tif") if needs_tiff and self.plan.may_be_tiff else task.target
        self.plan.require_free(target)
        has_alpha = photo.mode.endswith("A")
        mask = " and ".join(map(str, task.masks))
        hole = self._read_mask(task.masks) if task.masks else np.zeros(photo.pixels.shape[:2], bool)
        hole = open_hole(hole, photo.pixels, has_alpha, self.dilate, mask, task.photo)
        if self.rule.labels and not hole.any():
            warnings.warn(f"{mask} has none of the labels, so {task.photo} stays as it is", stacklevel=1)
        if self.extend:
            photo, hole = photo.extended(self.extend, hole)
        require_fit(photo, format := FORMATS[target.suffix.lower()])
        if has_alpha and not photo.pixels[..., -1][hole].all():
            warnings.warn(f"{task.photo} is transparent in a part of the hole, which hides the fill", stacklevel=1)
        if photo.georeference and format != "TIFF":
            warnings.warn(f"{target} loses the georeference of {task.photo}. Choose .tif to keep it.", stacklevel=1)
        if photo.bits > 8 and not self.value_range and (advice := narrow_range([colour_of(photo.pixels)], photo.bits)):
            warnings.warn(f"In {task.photo}, the {advice}", stacklevel=1)
        return Loaded(task, photo, hole, target)

    def _save(self, item: Loaded) -> str | None:
        try:
            content = encode(item.photo, FORMATS[item.target.suffix.lower()], self.quality)
            self.plan.require_free(item.target)  # Again, as filling may have taken minutes.
            with replacing(item.target, durable=False) as partial:
                partial.write_bytes(content)
        except Exception as error:
            return _problem(item.task, error)
        return None


def _fill(filler: Filler, batch: list[Loaded], value_range: ValueRange) -> list[str | None]:
    """If a batch fails, its photos are tried one by one. A half-filled hole does no harm, as nothing reads it."""
    try:
        for bits, items in groupby(batch, lambda item: item.photo.bits):
            filler.fill_within((job for item in items for job in item.photo.jobs(item.hole)), bits, value_range)
    except Exception as error:
        if len(batch) == 1:
            return [f"Cannot fill {batch[0].task.photo}: {error}"]
        return [problem for item in batch for problem in _fill(filler, [item], value_range)]
    return [None] * len(batch)


def _problem(task: Task, error: Exception) -> str:
    if isinstance(error, InpaintlabError):
        return str(error)
    return f"Cannot fill {task.photo}: {str(error) or type(error).__name__}"
