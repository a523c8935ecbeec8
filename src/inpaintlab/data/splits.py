"""Ways to divide a folder's images into training and validation."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from inpaintlab.errors import InpaintlabError
from inpaintlab.images import contents
from inpaintlab.images.listing import Listing, list_images
from inpaintlab.images.pairing import NamePair
from inpaintlab.images.screening import photo_problems
from inpaintlab.images.value_range import ValueRange
from inpaintlab.storage.records import abridge, read_record

PREPARED = "prepared.json"
TRAINING_FOLDERS = ("train", "training")
VALIDATION_FOLDERS = ("val", "valid", "validation", "test", "testing")
SHOWN, FEW = 3, 1000
FOLDER_ENDING = r"[_ -]?(set|data|images|imgs|\d+)"  # As in train2017 and test_set.


@dataclass
class Split:
    """Each side is listed when first used, so that evaluation needs no training images."""

    rule: str
    is_papers: bool
    list_train: Callable[[], Listing]
    list_val: Callable[[], Listing]
    keeps_duplicates: bool = False  # An official split stays as it was published.
    value_range: ValueRange = None
    keeps_results: bool = False  # Those of `predict`, for a run that began with them among its photos.

    @cached_property
    def train(self) -> Listing:
        if self.keeps_duplicates:
            return self.listed_train
        if self._is_duplicate.all():
            raise InpaintlabError(f"Every training image in {self.listed_train.folder} is also a validation image")
        return self.listed_train.select(~self._is_duplicate)

    @cached_property
    def val(self) -> Listing:
        return self._as_photos(self.list_val())

    @cached_property
    def listed_train(self) -> Listing:
        """With any duplicates of validation images."""
        return self._as_photos(self.list_train())

    def _as_photos(self, images: Listing) -> Listing:
        images = replace(images, value_range=self.value_range) if self.value_range else images
        return images if self.keeps_results else contents.without_results(images)

    def problems(self, key: str = "dataset.root=") -> list[str]:
        """Return what makes these images unfit for a new run."""
        return photo_problems(self.listed_train, key) or photo_problems(self.val, key)

    @property
    def duplicates(self) -> Listing:
        """The files on the training side that are identical to a validation file."""
        return self.listed_train.select(self._is_duplicate)

    @cached_property
    def _is_duplicate(self) -> NDArray[np.bool_]:
        return contents.among(contents.file_digests(self.listed_train), contents.file_digests(self.val))

    def summary(self) -> str:
        text = f"{len(self.train):,} training and {len(self.val):,} validation images, split by {self.rule}"
        text += " (the paper's split)" if self.is_papers else " (not the paper's split)"
        if count := len(self.duplicates):
            fate = "stay in this split" if self.keeps_duplicates else "are left out"
            text += f"\n{count:,} training files are duplicates of validation files and {fate}: "
            text += ", ".join(map(self._with_twin, range(min(count, SHOWN)))) + (", ..." if count > SHOWN else "")
        return "\n".join([text, *self.skipped_notes()])

    def skipped_notes(self) -> list[str]:
        return [note for note in dict.fromkeys(side.skipped_note() for side in (self.listed_train, self.val)) if note]

    def _with_twin(self, number: int) -> str:
        train, val = contents.file_digests(self.listed_train), contents.file_digests(self.val)
        row = np.flatnonzero(self._is_duplicate)[number]
        return f"{self.listed_train.name(row)} = {self.val.name(int((val == train[row]).argmax()))}"


def photos_in(source: Path, pair: str | None = None) -> Listing:
    """Of a folder or a list. With `pair`, only those that are named like its photos."""
    photos = list_images(source).photos()
    if not len(photos):
        raise InpaintlabError(f"{source} holds no photos. {photos.skipped_note()}")
    return NamePair(pair).photos(photos) if pair else photos


def first_folder(root: Path, names: tuple[str, ...] | list[str]) -> Path | None:
    return next((root / name for name in names if (root / name).is_dir()), None)


def _side_folder(root: Path, names: tuple[str, ...]) -> Path | None:
    """In any letter case. Earlier names win, and plain names win over those with an ending."""
    if exact := first_folder(root, names):
        return exact
    with os.scandir(root) as entries:
        folders = sorted(entry.name for entry in entries if entry.is_dir())
    for pattern in (*names, *(name + FOLDER_ENDING for name in names)):
        found = [name for name in folders if re.fullmatch(pattern, name, re.IGNORECASE)]
        if len(found) > 1:
            raise InpaintlabError(f"{root} holds {abridge(found)}. Put them into one folder named {names[0]}.")
        if found:
            return root / found[0]
    return None


def side_folders(root: Path) -> tuple[Path | None, Path | None]:
    """The training and the validation folder of a root that its owner has split."""
    train = _side_folder(root, TRAINING_FOLDERS)
    return train, train and _side_folder(root, VALIDATION_FOLDERS)


def by_folders(
    root: Path, is_papers: bool = False, keeps_duplicates: bool = False, pair: str | None = None
) -> Split | None:
    """The split of a root that has a training and a validation folder."""
    train, val = side_folders(root)
    if train is None or val is None:
        return None
    rule = f"the folders {train.name} and {val.name}"
    if (root / PREPARED).exists():
        prepared = read_record(root / PREPARED)
        if not prepared["complete"]:
            raise InpaintlabError(f"`inpaintlab prepare` has not finished {root}. Run it again to continue.")
        rule, is_papers = prepared["rule"], prepared["is_papers_split"]
    return Split(rule, is_papers, lambda: photos_in(train, pair), lambda: photos_in(val, pair), keeps_duplicates)


def by_choice(images: Listing, is_val: NDArray[np.bool_], rule: str, is_papers: bool = False) -> Split:
    if is_val.all() or not is_val.any():
        side = "training" if is_val.all() else "validation"
        raise InpaintlabError(f"Splitting {len(images)} images of {images.folder} by {rule} leaves none for {side}")
    return Split(
        rule, is_papers, lambda: images.select(~is_val), lambda: images.select(is_val), keeps_duplicates=is_papers
    )


def by_hash(images: Listing, fraction: float) -> Split:
    """Each name decides its own side, so adding files moves none."""
    if not 0 < fraction < 1:
        raise InpaintlabError(f"dataset.val_fraction must lie between 0 and 1, not {fraction}")
    if len(images) <= FEW:  # Or a result of `predict` could be all that is held out.
        images = contents.without_results(images)
    hashes = images.hashes()
    # A handful of names may all fall on one side; then the extreme one crosses over.
    is_val = (hashes < np.uint64(fraction * 2**64)) & (hashes < hashes.max()) | (hashes == hashes.min())
    return by_choice(images, is_val, f"a hash of the name, {fraction:g} to validation")


def parquet_shards(root: Path) -> list[Path]:
    return sorted(path for pattern in ("*.parquet", "data/*.parquet") for path in root.glob(pattern))


def require_folder_of_images(root: Path) -> None:
    if not root.is_dir():
        raise InpaintlabError(f"dataset.root: {root} {'is not a folder' if root.exists() else 'does not exist'}")
    if parquet_shards(root):
        raise InpaintlabError(f"{root} holds parquet shards. Run `inpaintlab prepare` on it, and use the result.")


def unrecognised(root: Path, dataset: str, expected: str) -> InpaintlabError:
    found = sorted(path.name + "/" * path.is_dir() for path in root.iterdir() if not path.name.startswith("."))
    return InpaintlabError(
        f"{root} is not a {dataset} layout. Found: {abridge(found, 8) or 'nothing'}. Expected: {expected}. "
        "For any other folder of images use dataset=folder."
    )
