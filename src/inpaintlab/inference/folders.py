"""Filling files: which mask goes with which photo, and where each result is written."""

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from inpaintlab.errors import InpaintlabError
from inpaintlab.images.decoding import opened
from inpaintlab.images.holes import Hole, read_hole
from inpaintlab.images.index import SUFFIXES
from inpaintlab.images.listing import list_images
from inpaintlab.images.pairing import Partners
from inpaintlab.inference.filling import Filler
from inpaintlab.inference.inpainter import fit_hole
from inpaintlab.inference.photo import Photo
from inpaintlab.storage.atomic import replacing

BATCH_PIXELS = 4_000_000  # Photos are gathered into one batch until they hold this many.
ENCODINGS: dict[str, tuple[str, dict[str, Any]]] = {
    ".png": ("PNG", {"compress_level": 1}),
    ".tif": ("TIFF", {"compression": "tiff_lzw"}),
    ".tiff": ("TIFF", {"compression": "tiff_lzw"}),
}


@dataclass(frozen=True)
class Task:
    name: str
    photo: Path
    target: Path


class Prediction:
    """All that can be checked before a model is loaded is checked here."""

    def __init__(self, images: Path, masks: Path, output: Path) -> None:
        for path in (images, masks):
            if not path.exists():
                raise InpaintlabError(f"{path} does not exist")
        self.masks = masks
        self.partners = Partners(list_images(masks), "mask") if masks.is_dir() else None
        self.to_one_file = output.suffix.lower() in SUFFIXES and not output.is_dir()
        if self.to_one_file and (images.is_dir() or output.suffix.lower() not in ENCODINGS):
            raise InpaintlabError(f"The output {output} must be a folder or, for one photo, a .png or .tif file")

        folder = images if images.is_dir() else images.parent
        names = list_images(images).photos().names() if images.is_dir() else [images.name]
        inputs = {path.resolve() for path in (masks, *(folder / name for name in names))}
        if self.partners:
            inputs |= {(masks / name).resolve() for name in self.partners.files.names()}
        if images.is_dir():  # Masks, or an earlier output, that lie among the photos are not photos.
            others = [path.resolve() for path in (masks, output) if path.resolve() != folder.resolve()]
            others = [path for path in others if path.is_relative_to(folder.resolve())]
            names = [
                name for name in names if not any((folder.resolve() / name).is_relative_to(path) for path in others)
            ]
        if not names:
            raise InpaintlabError(f"{images} holds no photos")
        self.tasks = [
            Task(name, folder / name, output if self.to_one_file else output / target)
            for name, target in zip(names, _output_names(names))
        ]
        self.inputs = inputs
        for task in self.tasks:
            self._require_not_an_input(task.target)

    def _require_not_an_input(self, target: Path) -> None:
        if target.resolve() in self.inputs:
            raise InpaintlabError(f"{target} is an input, and would be overwritten. Choose another output.")

    def run(self, filler: Filler, hole: str, dilate: int) -> Iterator[str | None]:
        """For each photo, None once it is written, or why it was not."""
        read_mask = lru_cache(maxsize=1)(lambda path: read_hole(path, hole))
        batch: list[tuple[Task, Photo, Hole]] = []
        saving: list[Future[str | None]] = []
        with ThreadPoolExecutor(2) as encoders:  # One batch is encoded while the next is filled.
            for task in self.tasks:
                try:
                    mask = self.partners.find(task.name, task.photo) if self.partners else self.masks
                    with opened(task.photo) as image:
                        photo = Photo.of(image)
                    batch.append((task, photo, fit_hole(read_mask(mask), photo.pixels, dilate, mask, task.photo)))
                except InpaintlabError as error:
                    yield str(error)
                is_full = len(batch) >= filler.batch_size or sum(gap.size for _, _, gap in batch) > BATCH_PIXELS
                if is_full or task is self.tasks[-1]:
                    filler.fill(job for _, photo, gap in batch for job in photo.jobs(gap))
                    yield from (future.result() for future in saving)
                    saving, batch = [encoders.submit(self._save, task, photo) for task, photo, _ in batch], []
            yield from (future.result() for future in saving)

    def _save(self, task: Task, photo: Photo) -> str | None:
        target = task.target
        try:
            if photo.mode == "CMYK" and target.suffix.lower() == ".png":
                if self.to_one_file:
                    raise InpaintlabError(f"{task.photo} is CMYK, which PNG cannot hold. Name a .tif file.")
                target = target.with_suffix(".tif")
                self._require_not_an_input(target)
            encoding, options = ENCODINGS[target.suffix.lower()]
            with replacing(target, durable=False) as partial:
                photo.image().save(partial, encoding, **options, **photo.info)
        except InpaintlabError as error:
            return str(error)
        return None


def _output_names(names: list[str]) -> list[str]:
    """`a.jpg` gives `a.png`, or `a.jpg.png` beside another `a`. Case is ignored, as some disks do."""
    stems = [str(Path(name).with_suffix("")) for name in names]
    counts = Counter(stem.casefold() for stem in stems)
    taken: set[str] = set()
    chosen = []
    for name, stem in zip(names, stems):
        stem = name if counts[stem.casefold()] > 1 else stem
        while stem.casefold() in taken:
            stem += "_"
        taken.add(stem.casefold())
        chosen.append(f"{stem}.png")
    return chosen
