"""`dataset=folder` and `dataset=places365`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from inpaintlab.data import splits
from inpaintlab.data.splits import Split
from inpaintlab.errors import InpaintlabError
from inpaintlab.images.layouts import images_and_masks
from inpaintlab.images.listing import Listing, is_list
from inpaintlab.images.value_range import ValueRange, checked_range


def folder(
    root: str | None = None,
    val_fraction: float = 0.1,
    val_list: str | None = None,
    train_list: str | None = None,
    pair: str | None = None,
    value_range: ValueRange = None,
) -> Split:
    """Split the images of `root`, a folder or a list. With a folder, the lists choose among its images."""
    return replace(_split(root, val_fraction, val_list, train_list, pair), value_range=checked_range(value_range))


def _split(
    root: str | None, val_fraction: float, val_list: str | None, train_list: str | None, pair: str | None
) -> Split:
    if root is None or is_list(Path(root)):
        if bool(root) == bool(train_list):
            raise InpaintlabError(
                "Name the training list once: as dataset.root or as dataset.train_list"
                if root
                else "dataset.root is not set. Add dataset.root=DIR, or dataset.train_list=FILE"
            )
        return _from_lists(Path(root or str(train_list)), val_list, val_fraction, pair)
    base = Path(root)
    splits.require_folder_of_images(base)
    if val_list or train_list:
        return _by_lists(base, train_list, val_list, val_fraction, pair)
    if (beside := images_and_masks(base)) and (split := splits.by_folders(beside[0], pair=pair)):
        return split
    return splits.by_folders(base, pair=pair) or splits.by_hash(splits.photos_in(base, pair), val_fraction)


def _from_lists(train_list: Path, val_list: str | None, val_fraction: float, pair: str | None) -> Split:
    train = splits.photos_in(train_list, pair)
    if not val_list:
        return splits.by_hash(train, val_fraction)
    rule = f"the lists {train_list.name} and {Path(val_list).name}"
    return Split(rule, False, lambda: train, lambda: splits.photos_in(Path(val_list), pair))


def _by_lists(root: Path, train_list: str | None, val_list: str | None, val_fraction: float, pair: str | None) -> Split:
    """Where the root is split into folders, a side that has no list is its folder, and the rest is not used."""
    images, (train, val) = splits.photos_in(root, pair), splits.side_folders(root)

    def side(path: str | None, folder: Path | None) -> tuple[NDArray[np.bool_], list[str]]:
        if path:
            return images.in_list(Path(path)), [f"the list {Path(path).name}"]
        if folder and val:
            return images.lie_in(folder), [f"the folder {folder.name}"]
        return np.ones(len(images), bool), []

    is_train, train_rule = side(train_list, train)
    if not val_list and not val:
        return splits.by_hash(images.select(is_train), val_fraction)
    try:
        is_val, val_rule = side(val_list, val)
    except InpaintlabError as error:
        try:  # The list may name the images of another folder.
            elsewhere = splits.photos_in(Path(str(val_list)), pair)
        except InpaintlabError:
            raise error from None
        rule = " and ".join([f"the list {Path(str(val_list)).name}", *train_rule])
        return Split(rule, False, lambda: images.select(is_train), lambda: elsewhere)
    used = is_train | is_val
    return splits.by_choice(images.select(used), is_val[used], " and ".join(val_rule + train_rule))


def places_folders(root: Path, resolution: str) -> tuple[Path | None, Path | None]:
    """The training and the validation folder, where present. `resolution` is preferred to the other one."""
    if resolution not in ("256", "large"):
        raise InpaintlabError(f"dataset.resolution is 256 or large, not {resolution!r}")
    base = splits.first_folder(root, ["places365_standard"]) or root
    train, val = [], []
    for size in (resolution, "large" if resolution == "256" else "256"):
        train += [f"data_{size}", f"data_{size}_standard", f"train_{size}_places365standard/data_{size}"]
        train += [f"data_{size}_challenge", f"train_{size}_places365challenge/data_{size}"]
        val += [f"val_{size}/val_{size}", f"val_{size}"]
    return splits.first_folder(base, [*train, "train"]), splits.first_folder(base, [*val, "val"])


def places365(
    root: str, resolution: str | int = 256, val_list: str | None = None, train_list: str | None = None
) -> Split:
    base = Path(root)
    splits.require_folder_of_images(base)
    if (
        (base / splits.PREPARED).exists()
        and not (val_list or train_list)
        and (prepared := splits.by_folders(base, keeps_duplicates=True))
    ):
        return prepared
    train, val = places_folders(base, str(resolution))

    def photos_in(side: Path | None, chosen: str | None) -> Listing:
        if side is None:
            expected = "data_256/ and val_256/ (or _large), also inside their archives' names; or train/ and val/"
            raise splits.unrecognised(base, "Places365", expected)
        images = splits.photos_in(side)
        return images.select(images.in_list(Path(chosen))) if chosen else images

    images = photos_in(val, val_list)
    rule = "the official training and validation sets"
    rule += "".join(f", limited to the list {Path(path).name}" for path in (val_list, train_list) if path)
    is_papers = len(images) == 36_500 and not train_list
    return Split(rule, is_papers, lambda: photos_in(train, train_list), lambda: images, keeps_duplicates=True)
