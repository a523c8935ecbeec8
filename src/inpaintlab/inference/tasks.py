"""Planning `predict`: which mask goes with which photo, and where each result is written."""

import os
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from inpaintlab.errors import InpaintlabError
from inpaintlab.images.contents import without_results
from inpaintlab.images.formats import is_image_name
from inpaintlab.images.layouts import without_images_folder, written_mask_sets
from inpaintlab.images.listing import Listing, is_list, list_images
from inpaintlab.images.pairing import Match, NamePair, Partners
from inpaintlab.images.stamps import is_result
from inpaintlab.inference.encoding import FORMATS
from inpaintlab.storage.records import abridge


@dataclass(frozen=True)
class Task:
    photo: Path
    masks: tuple[Path, ...]  # They make one hole. A photo that is only extended has none.
    target: Path


class Plan:
    """All that can be checked before a model is loaded is checked here."""

    def __init__(
        self, images: Path, masks: Path | None, output: Path, format: str | None, pair: str | None, merge: bool = False
    ) -> None:
        for path in filter(None, (images, masks)):
            if not path.exists():
                raise InpaintlabError(f"{path} does not exist")
        self.output, self.merge = output, merge
        self.to_one_file = is_image_name(output.name) and not output.is_dir()
        self.suffix = self._suffix(images, format)
        self.may_be_tiff = not (self.to_one_file or format)  # For CMYK or a georeference, which PNG cannot hold.
        self.notes: list[str] = []
        self.problems: list[str] = []  # One for each photo that has no task.

        photos = self._photos(images, masks, pair) if _is_many(images) else None
        named = [(name, photos.folder / name) for name in photos.names()] if photos else [(images.name, images)]
        self.inputs = {_real(path) for path in (masks, *(photo for _, photo in named)) if path}
        if masks and (sets := written_mask_sets(masks)):  # Results are named as `evaluate predictions=` looks for them.
            named = [(without_images_folder(name), photo) for name, photo in named]
            jobs = [
                (photo, match._replace(name=f"{folder.name}/" * (len(sets) > 1) + match.name))
                for folder in sets
                for photo, match in self._paired(named, photos, folder, pair)
            ]
        elif masks and _is_many(masks):
            jobs = self._paired(named, photos, masks, pair)
        elif pair or merge:
            given = f", and {masks} is one mask for all" if masks else ""
            raise InpaintlabError(f"--{'pair' if pair else 'merge'} needs a folder or a list of masks{given}")
        else:
            jobs = [(photo, Match(name, masks or photo)) for name, photo in named]
        if self.to_one_file and len(jobs) > 1:
            raise InpaintlabError(
                f"{images} has {len(jobs)} masks, so the output must be a folder, not {output}. --merge joins them."
            )
        self.tasks = [
            Task(photo, match.paths if masks else (), output if self.to_one_file else output / (stem + self.suffix))
            for (photo, match), stem in zip(jobs, _output_stems([match.name for _, match in jobs]))
        ]
        for task in self.tasks:
            self.require_free(task.target)

    def _suffix(self, images: Path, format: str | None) -> str:
        output, suffix = self.output, self.output.suffix.lower()
        if not self.to_one_file:
            return f".{format or 'png'}"
        if _is_many(images) or suffix not in FORMATS:
            raise InpaintlabError(
                f"The output {output} must be a folder or, for one photo, a .png, .tif, .jpg or .webp file"
            )
        if format and FORMATS[f".{format}"] != FORMATS[suffix]:
            raise InpaintlabError(f"--format {format} does not agree with the output's name, {output}")
        return suffix

    def _photos(self, images: Path, masks: Path | None, pair: str | None) -> Listing:
        photos = self._without_results(list_images(images)).photos()
        photos = without_results(photos.without_masks_in(masks) if masks else photos)
        if pair and len(photos):
            photos = NamePair(pair).photos(photos)
        if not len(photos):
            raise InpaintlabError(". ".join(filter(None, [f"{images} holds no photos", photos.skipped_note()])))
        if masks and _real(masks).is_relative_to(_real(photos.folder)):  # Those masks are used, not skipped.
            photos = replace(photos, left_out=tuple(item for item in photos.left_out if item[0] != "masks"))
        self.notes += filter(None, [photos.skipped_note()])
        return photos

    def _without_results(self, files: Listing) -> Listing:
        """An earlier output that lies among the inputs is no input."""
        if _real(self.output) != _real(files.folder):
            return files.without(files.lie_in(self.output), "in the output folder")
        return files.without(np.array([is_result(files.folder / name) for name in files.names()]), "earlier results")

    def _paired(
        self, named: list[tuple[str, Path]], photos: Listing | None, masks: Path, pair: str | None
    ) -> list[tuple[Path, Match]]:
        files = list_images(masks, masks=True)
        files = self._without_results(files) if not self.to_one_file else files
        paths = [files.folder / name for name in files.names()]
        self.inputs |= {_real(path) for path in paths if not (self.to_one_file and self._is_the_result(path))}
        partners, jobs = Partners(files, "mask", pair, photos, self.merge), []
        for name, photo in named:
            try:
                jobs += [(photo, match) for match in partners.all_of(name, photo)]
            except InpaintlabError as error:
                self.problems.append(str(error))
        if photos and jobs:
            used = {path for _, match in jobs for path in match.paths}
            offered = NamePair(pair).masks(files) if pair else files.masks()
            offered = offered.select(~offered.lie_in(photos.folder))
            if unused := [name for name in offered.names() if files.folder / name not in used]:
                self.notes.append(f"{len(unused):,} of the masks in {files.folder} match no photo: {abridge(unused)}")
        return jobs

    def _is_the_result(self, path: Path) -> bool:
        return _real(path) == _real(self.output) and is_result(path)

    def require_free(self, target: Path) -> None:
        """Raise unless the target is new, or an earlier result that nobody has changed."""
        if _real(target) in self.inputs:
            raise InpaintlabError(f"{target} is an input, and would be overwritten. Choose another output.")
        if os.path.lexists(target) and not is_result(target):
            raise InpaintlabError(
                f"{target} would be overwritten, and it is not a result of `predict` or has been changed since. "
                "Move it, or choose another output."
            )


def _is_many(path: Path) -> bool:
    return path.is_dir() or is_list(path)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _output_stems(names: list[str]) -> list[str]:
    """`a.jpg` gives `a`, or `a.jpg` beside another `a`. Case is ignored, as some disks do."""
    stems = [str(Path(name).with_suffix("")) for name in names]
    counts = Counter(stem.casefold() for stem in stems)
    taken: set[str] = set()
    chosen = []
    for name, stem in zip(names, stems):
        stem = name if counts[stem.casefold()] > 1 else stem
        while stem.casefold() in taken:
            stem += "_"
        taken.add(stem.casefold())
        chosen.append(stem)
    return chosen
