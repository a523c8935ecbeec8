"""The split that a run recorded, and finding it again among the files as they are now."""

import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from inpaintlab.data.prepare_log import prepared_root
from inpaintlab.data.splits import Split, photos_in
from inpaintlab.data.torch_dataset import Items
from inpaintlab.data.training_images import TrainingImages
from inpaintlab.errors import InpaintlabError
from inpaintlab.images.contents import Digests, among, contents_id, file_digests
from inpaintlab.images.formats import SUFFIXES
from inpaintlab.images.index import hash_of, key_of
from inpaintlab.images.listing import Listing, list_images
from inpaintlab.runs import migrate
from inpaintlab.storage.atomic import replacing, write_json, write_text
from inpaintlab.storage.records import FORMAT_VERSION, digest, read_record

FINGERPRINTED_FILES = 16


def fingerprint(images: Listing) -> str:
    """A digest of all names and of a few files' sizes, for records that have none of the contents."""
    spread = np.linspace(0, len(images) - 1, FINGERPRINTED_FILES).astype(int)
    sizes = [path.stat().st_size if path.exists() else None for path in map(images.path, spread)]
    return digest([digest(images.hashes().tobytes()), sizes])


def describe_side(images: Listing) -> dict[str, Any]:
    return {
        "images": len(images),
        "fingerprint": fingerprint(images),
        "contents": contents_id(images),
        "folder": str(images.folder),
    }


def same_side(first: dict[str, Any], second: dict[str, Any]) -> bool:
    key = "contents" if "contents" in first and "contents" in second else "fingerprint"
    return first[key] == second[key]


@dataclass(frozen=True)
class RecordedSplit:
    folder: Path  # The run's.

    @cached_property
    def record(self) -> dict[str, Any]:
        return migrate.split_record(read_record(self.folder / "split.json"))

    def write(self, split: Split, trained_on: TrainingImages, suffixes: Sequence[str]) -> None:
        with replacing(self.folder / "image_digests.npz") as partial, partial.open("wb") as file:
            arrays = {"training": trained_on.digests, "complete": trained_on.complete, "val": file_digests(split.val)}
            arrays["pixels"] = trained_on.pixels
            np.savez(file, format_version=FORMAT_VERSION, **arrays)  # type: ignore[arg-type]
        write_text(self.folder / "validation_images.txt", "\n".join(split.val.names()) + "\n")
        record = {"format_version": FORMAT_VERSION, "rule": split.rule, "is_papers_split": split.is_papers}
        record |= {"train": describe_side(split.train), "val": describe_side(split.val)}
        record |= {"duplicates": len(split.duplicates), "keeps_duplicates": split.keeps_duplicates}
        write_json(self.folder / "split.json", record | {"suffixes": list(suffixes)})

    def training_images(self) -> TrainingImages | None:
        """The images that the run was trained on, or None if it has not listed them."""
        if not (arrays := self._digests()):
            return None
        arrays = migrate.image_digests(arrays, self.record, self.folder, prepared_root)
        return TrainingImages(arrays["training"], bool(arrays["complete"]), arrays["pixels"])

    def holds(self, side: str, images: Listing) -> bool:
        recorded = self.record[side]
        if len(images) != recorded["images"]:
            return False
        if "contents" in recorded:
            return recorded["contents"] == contents_id(images)
        return recorded["fingerprint"] == fingerprint(images)

    def find(self, split: Split, root: Path | None) -> Split | None:
        """The recorded split, if the dataset still holds just that.

        `split` is what today's rules make of the dataset. They may see more kinds of file than the run did, leave out
        duplicates that it trained on, or know folders that it did not.
        """
        for train, val in self._candidates(split, root):
            rule, is_papers = self.record["rule"], self.record["is_papers_split"]
            options = self.record["keeps_duplicates"], split.value_range
            found = Split(rule, is_papers, lambda t=train: t, lambda v=val: v, *options, keeps_results=True)  # type: ignore[misc]
            if self.holds("val", found.val) and self.holds("train", found.train):
                return found
        return None

    def find_validation(self, folders: Sequence[Path]) -> Listing | None:
        """The recorded validation images in one of these folders: under their names or, failing that, any."""
        listings = [self._photos_then(folder) for folder in dict.fromkeys(folders) if folder.is_dir()]
        for images in listings:
            if self.holds("val", named := images.select(self._is_validation(images))):
                return named
        wanted = self._digests().get("val")
        if wanted is None:
            return None
        for images in listings:
            present = file_digests(images, thorough=True)
            if among(wanted, present).all():
                return images.select(_rows_holding(wanted, present))
        return None

    def _candidates(self, split: Split, root: Path | None) -> Iterator[tuple[Listing, Listing]]:
        yield split.listed_train, split.val
        if isinstance(split.val, Items):
            return
        val = self._known_kinds(split.list_val())
        yield self._known_kinds(split.list_train()), val  # These hold any results of `predict`.
        if split.listed_train.folder != split.val.folder and migrate.has_own_listing(self.record):
            yield self._photos_then(split.listed_train.folder), self._photos_then(split.val.folder)
        is_listed = self.record["rule"].startswith("the list")
        if root and (self.holds("val", val) if is_listed else self.record["rule"].startswith("a hash")):
            images = self._photos_then(root)
            is_val = self._is_validation(images)
            yield images.select(~is_val), images.select(is_val)

    def _photos_then(self, folder: Path) -> Listing:
        """The files that the run took for the folder's photos."""
        if migrate.has_own_listing(self.record) and folder.is_dir():
            images = list_images(folder)
            return images.select(np.array(migrate.are_photos(images.names()), bool))
        return self._known_kinds(photos_in(folder))

    def _known_kinds(self, images: Listing) -> Listing:
        suffixes = tuple(self.record["suffixes"])
        if set(suffixes) >= set(SUFFIXES):
            return images
        return images.select(np.array([name.lower().endswith(suffixes) for name in images.names()], bool))

    def _is_validation(self, images: Listing) -> np.ndarray:
        path = self.folder / "validation_images.txt"
        names = set(path.read_text(encoding="utf-8").split("\n")) if path.exists() else set()
        chosen = np.isin(images.hashes(), np.array([hash_of(key_of(name)) for name in names], np.uint64))
        chosen[chosen] = [name in names for name in images.select(chosen).names()]  # a.gif is not a.jpg
        return chosen

    def _digests(self) -> dict[str, Any]:
        path = self.folder / "image_digests.npz"
        if not path.exists():
            return {}
        try:
            with np.load(path) as arrays:
                return dict(arrays)
        except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
            raise InpaintlabError(f"Cannot read {path}: {error}") from error


def _rows_holding(wanted: Digests, present: Digests) -> np.ndarray:
    """One row for each wanted digest, however many copies there are."""
    order = np.argsort(present, kind="stable")
    return np.sort(order[present[order].searchsorted(wanted)])
