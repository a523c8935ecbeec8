"""Telling masks from photos where one tree holds both."""

import re
from collections.abc import Sequence
from pathlib import Path

from inpaintlab.images.decoding import UnreadableImage, opened
from inpaintlab.images.holes import is_photo

PHOTO, MASK, OTHER = range(3)
IMAGES_FOLDERS = ("images", "image", "imgs", "img", "photos")
MASKS_FOLDERS = ("masks", "mask")
MASK_NAME = re.compile(r"(.*[^/])[_.-]mask[_-]?\d*", re.IGNORECASE)  # LaMa's `<name>_mask000`, and its like.
LOOKED_AT = 32


def images_and_masks(folder: Path) -> tuple[Path, Path] | None:
    """The `images/` and `masks/` that lie side by side in a folder, in any letter case."""
    children = sorted(child for child in folder.iterdir() if child.name.lower() in IMAGES_FOLDERS + MASKS_FOLDERS)
    images, masks = (
        [child for child in children if child.name.lower() in names and child.is_dir()]
        for names in (IMAGES_FOLDERS, MASKS_FOLDERS)
    )
    return (images[0], masks[0]) if images and masks else None


def written_mask_sets(folder: Path) -> list[Path]:
    """Return each mask set's folder, if `folder` is the `inputs/` or `inputs/masks/` that `evaluate` writes."""
    masks = folder if folder.absolute().name == "masks" else folder / "masks"
    return sorted(path for path in masks.glob("*/") if (masks / ".." / "masked" / path.name).is_dir())


def without_images_folder(key: str) -> str:
    *folders, stem = key.split("/")
    return "/".join([*(name for name in folders if name.lower() not in IMAGES_FOLDERS), stem])


def masks_folders(folder: Path, members: dict[str, list[str]]) -> dict[str, tuple[int, str]]:
    """For the subfolders at or below an `images/` and `masks/`: their role, and their path without that part.

    `members` holds the names of the images in each subfolder.
    """
    roles: dict[str, tuple[int, str]] = {}
    trails = {name: name.split("/") if name else [] for name in members}
    photos, masks = (
        {tuple(trail[:depth]) for trail in trails.values() for depth, part in enumerate(trail) if part.lower() in names}
        for names in (IMAGES_FOLDERS, MASKS_FOLDERS)
    )
    below: dict[tuple[str, ...], list[str]] = {parent: [] for parent in photos & masks}
    for name, trail in trails.items():
        for depth in range(len(trail)):
            below.get(tuple(trail[:depth]), []).append(name)
    for parent in sorted(below, key=len):
        depth = len(parent)
        parts = {name: trails[name][depth].lower() for name in below[parent]}
        candidates = [file for name, part in parts.items() if part in MASKS_FOLDERS for file in members[name]]
        if all(is_photo_file(folder / name) for name in spread(candidates)):  # A class of photos named "mask".
            continue
        for name, part in parts.items():
            role = MASK if part in MASKS_FOLDERS else PHOTO if part in IMAGES_FOLDERS else OTHER
            roles[name] = role, "/".join(trails[name][:depth] + trails[name][depth + 1 :])
    return roles


def photos_among(folder: Path, named_like_masks: list[str]) -> set[str]:
    """`woman_mask.jpg` may be a photo. All of the files are read only if a sample holds one."""
    if not any(is_photo_file(folder / name) for name in spread(named_like_masks)):
        return set()
    return {name for name in named_like_masks if is_photo_file(folder / name)}


def spread(names: Sequence[str], most: int = LOOKED_AT) -> Sequence[str]:
    return names[:: len(names) // most + 1]


def is_photo_file(path: Path) -> bool:
    try:
        with opened(path) as image:
            return is_photo(image)
    except UnreadableImage:
        return False
