"""Finding the files that belong to an image: its masks, or another model's output."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from inpaintlab.errors import InpaintlabError
from inpaintlab.images.formats import is_image_name
from inpaintlab.images.index import hash_of, key_of
from inpaintlab.images.layouts import is_photo_file, without_images_folder
from inpaintlab.images.listing import Listing
from inpaintlab.storage.records import abridge

EMPTY_HINT = " A photo with nothing to mark needs a mask too, such as an all-black one."
PAIR_HINT = "For names such as test1 and mask1, give pair='test*:mask*' (--pair)."


class Match(NamedTuple):
    name: str  # Of the result: the photo's own or, where it has several masks, the mask's in the photo's folder.
    path: Path
    merged: tuple[Path, ...] = ()  # The photo's further masks, if all of them make one hole.

    @property
    def paths(self) -> tuple[Path, ...]:
        return self.path, *self.merged


class NamePair:
    """`test*:mask*` or `*_input:*_mask`: the names of a photo and of its mask, where `*` is what they share."""

    def __init__(self, text: str) -> None:
        sides = [key_of(side) if is_image_name(side) else side for side in text.split(":")]
        if len(sides) != 2 or any(side.count("*") != 1 or "/" in side for side in sides):
            raise InpaintlabError(
                f"pair is a photo's name and its mask's, each with one * for what they share, as in 'test*:mask*' "
                f"or '*_input:*_mask', not {text!r}"
            )
        self.photo, self.mask = sides
        photo, mask = (re.escape(side).replace(r"\*", "([^/]+)") for side in sides)
        numbered = "" if self.mask.endswith("*") else r"(?:[_-]?\d+)?"  # Several masks for one photo.
        self._photo, self._mask = re.compile(f"(.*/)?{photo}"), re.compile(f"(.*/)?{mask}{numbered}")

    def photos(self, images: Listing) -> Listing:
        """Only the images that are named like a photo."""
        if self.mask != self.photo:
            images = images.without(self.owners(images) != 0, "masks")
        others = [not self._photo.fullmatch(key_of(name)) for name in images.names()]
        if all(others):
            raise InpaintlabError(f"No image in {images.folder} is named like {self.photo}")
        return images.without(np.array(others), f"not named like {self.photo}")

    def masks(self, images: Listing) -> Listing:
        others = self.owners(images) == 0
        if others.all():
            raise InpaintlabError(f"No image in {images.folder} is named like {self.mask}")
        return images.without(others, f"not named like {self.mask}")

    def owners(self, masks: Listing) -> NDArray[np.uint64]:
        names = [key_of(name) for name in masks.names()]
        if self._mask.fullmatch(self.photo) and self.mask != self.photo:  # In `*_input:*`, a photo fits both sides.
            names = ["" if self._photo.fullmatch(name) else name for name in names]
        matches = [self._mask.fullmatch(name) for name in names]
        keys = [match and _shared_folder(match[1] or "") + self.photo.replace("*", match[2]) for match in matches]
        return np.array([hash_of(key) if key else 0 for key in keys], np.uint64)


def _shared_folder(folder: str) -> str:
    return re.sub(r"(?i)(?<![^/])masks?/", "", folder)


class _Lookup:
    def __init__(self, hashes: NDArray[np.uint64]) -> None:
        self.order = np.argsort(hashes, kind="stable")
        self.hashes = hashes[self.order]

    def rows(self, key: str) -> list[int]:
        wanted = np.uint64(hash_of(key))
        return self.order[self.hashes.searchsorted(wanted) : self.hashes.searchsorted(wanted, side="right")].tolist()


class Partners:
    """Matches by relative path without the suffix. LaMa's `<name>_mask000` counts too, with any number.

    `pair` is the text of a `NamePair`, for other names. With `photos`, a file that is the namesake of one photo is
    never taken for another's: `woman_mask.png` then belongs to `woman_mask.jpg` alone. Where a table states the pairs,
    they alone count. With `merges`, all of a photo's files are one match.
    """

    def __init__(
        self, files: Listing, kind: str, pair: str | None = None, photos: Listing | None = None, merges: bool = False
    ) -> None:
        self.files, self.kind, self.pair, self.merges = files, kind, pair, merges
        hashes = files.hashes()
        owners = NamePair(pair).owners(files) if pair else files.owners()
        if photos is not None and not pair:
            owners[np.isin(hashes, photos.hashes())] = 0
        self._namesakes, self._owned = _Lookup(hashes[:0] if pair else hashes), _Lookup(owners)
        self._stated: dict[str, list[Path]] = {}
        for photo, name in files.stated_pairs():
            self._stated.setdefault(photo, []).append(files.folder / name)
        self._hint = f" {PAIR_HINT}" if kind == "mask" and not (pair or self._stated) else ""
        self._relation = f"named by {pair}" if pair else "of the same name"

    def candidates(self, name: str, photo: Path) -> list[Path]:
        """The files that belong to `photo`, whose name in its own folder is `name`."""
        if self._stated:
            return self._stated.get(os.path.realpath(photo), [])
        for key in _spellings(name, photo):
            owned = [self.files.path(row) for row in self._owned.rows(key)]
            namesakes = [self.files.path(row) for row in self._namesakes.rows(key)]
            if self.kind == "mask":
                owned = [path for path in owned if not _is_same(path, photo)]
                namesakes = [path for path in namesakes if path not in owned and not _is_same(path, photo)]
                if owned:  # Then a namesake may well be the photo in another format, or a copy of it.
                    namesakes = [p for p in namesakes if not (_is_same(p.parent, photo.parent) or is_photo_file(p))]
            if paths := sorted(owned + namesakes, key=lambda path: path.name):
                exact = [path for path in paths if path.name == photo.name]
                return [path for path in paths if not exact or path in exact or path.stem != photo.stem]
        return []

    def all_of(self, name: str, photo: Path) -> list[Match]:
        """One match or more. Their names depend on this photo's files alone."""
        paths = self.candidates(name, photo)
        if not paths:
            where = f"in {self.files.list_file}" if self._stated else f"{self._relation} in {self.files.folder}"
            raise InpaintlabError(f"{photo} has no {self.kind} {where}.{self._hint}")
        if len({path.stem for path in paths}) < len(paths):
            raise InpaintlabError(
                f"{photo} has several {self.kind}s that differ only in suffix: {abridge([str(p) for p in paths])}"
            )
        if len(paths) == 1 or self.merges:
            return [Match(name, paths[0], tuple(paths[1:]))]
        folder = name[: name.rfind("/") + 1]
        return [Match(folder + path.stem + photo.suffix, path) for path in paths]

    def only(self, name: str, photo: Path) -> Path:
        first, *others = self.all_of(name, photo)
        if others:
            raise InpaintlabError(
                f"{photo} has several {self.kind}s: {abridge([str(m.path) for m in (first, *others)])}"
            )
        return first.path

    def masks(self) -> Listing:
        """Without any photos that lie among them."""
        return NamePair(self.pair).masks(self.files) if self.pair else self.files.masks()

    def require_all(self, photos: Listing) -> None:
        # Most names match as they are; only the rest need a look one by one.
        sure = self._owned.hashes
        if self.kind != "mask" or not _is_same(photos.folder, self.files.folder):  # There each photo matches itself.
            sure = np.concatenate([sure, self._namesakes.hashes])
        unsure = photos if self._stated else photos.select(~np.isin(photos.hashes(), sure))
        missing = [name for name in unsure.names() if not self.candidates(name, photos.folder / name)]
        if missing:
            # If some names match, the way of naming is not the cause.
            hint = EMPTY_HINT if self.kind == "mask" and len(missing) < len(photos) else self._hint
            raise InpaintlabError(
                f"{self.files.list_file or self.files.folder} has no {self.kind} for {len(missing):,} of "
                f"{len(photos):,} images: {abridge(missing)}.{hint}"
            )


def _spellings(name: str, photo: Path) -> Iterator[str]:
    """The photo's key, then as the other tree may spell it: without `images/`, or from a folder higher up."""
    key = key_of(name)
    yield key
    yield without_images_folder(key)
    above = photo.absolute().parts[1 : -1 - name.count("/")]
    for start in reversed(range(len(above))):
        yield without_images_folder(key_of("/".join([*above[start:], name])))


def _is_same(one: Path, other: Path) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)
