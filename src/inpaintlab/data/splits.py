"""Ways to divide a folder's images into training and validation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inpaintlab.errors import InpaintlabError
from inpaintlab.images.index import SUFFIXES, key_of
from inpaintlab.images.listing import Listing, list_images
from inpaintlab.storage.records import abridge, digest, read_lines, read_record

PREPARED = "prepared.json"
VALIDATION_FOLDERS = ("val", "valid", "validation", "test")
FINGERPRINTED_FILES = 16


@dataclass
class Split:
    """Each side is listed when first used, so that evaluation needs no training images."""

    rule: str
    is_papers: bool
    list_train: Callable[[], Listing]
    list_val: Callable[[], Listing]

    @cached_property
    def train(self) -> Listing:
        return self.list_train()

    @cached_property
    def val(self) -> Listing:
        return self.list_val()

    def record(self) -> dict[str, Any]:
        sides = {"train": self.train, "val": self.val}
        return {
            "rule": self.rule,
            "is_papers_split": self.is_papers,
            **{name: {"images": len(side), "fingerprint": fingerprint(side)} for name, side in sides.items()},
        }


def fingerprint(images: Listing) -> str:
    """Of all names and of a few files' sizes, so that it survives a move but tells two datasets apart."""
    spread = np.linspace(0, len(images) - 1, FINGERPRINTED_FILES).astype(int)
    sizes = [path.stat().st_size if path.exists() else None for path in map(images.path, spread)]
    return digest([digest(images.hashes().tobytes()), sizes])


def photos_in(folder: Path) -> Listing:
    return list_images(folder).photos()


def first_folder(root: Path, names: tuple[str, ...] | list[str]) -> Path | None:
    return next((root / name for name in names if (root / name).is_dir()), None)


def by_folders(root: Path, is_papers: bool = False) -> Split | None:
    """The split of a root that has a `train` and a validation folder."""
    train, val = first_folder(root, ["train"]), first_folder(root, VALIDATION_FOLDERS)
    if train is None or val is None:
        return None
    rule = f"the folders train and {val.name}"
    if (root / PREPARED).exists():
        prepared = read_record(root / PREPARED)
        if not prepared["complete"]:
            raise InpaintlabError(f"`inpaintlab prepare` has not finished {root}. Run it again to continue.")
        rule, is_papers = prepared["rule"], prepared["is_papers_split"]
    return Split(rule, is_papers, lambda: photos_in(train), lambda: photos_in(val))


def by_choice(images: Listing, is_val: NDArray[np.bool_], rule: str, is_papers: bool = False) -> Split:
    if is_val.all() or not is_val.any():
        side = "training" if is_val.all() else "validation"
        raise InpaintlabError(f"Splitting {len(images)} images of {images.folder} by {rule} leaves none for {side}")
    return Split(rule, is_papers, lambda: images.select(~is_val), lambda: images.select(is_val))


def by_hash(images: Listing, fraction: float) -> Split:
    """Each name decides its own side, so adding files moves none."""
    if not 0 < fraction < 1:
        raise InpaintlabError(f"dataset.val_fraction must lie between 0 and 1, not {fraction}")
    hashes = images.hashes()
    # A handful of names may all fall on one side; then the extreme one crosses over.
    is_val = (hashes < np.uint64(fraction * 2**64)) & (hashes < hashes.max()) | (hashes == hashes.min())
    return by_choice(images, is_val, f"a hash of the name, {fraction:g} to validation")


def listed_keys(path: Path) -> list[str]:
    """Keys from lines such as `a/b.jpg`, `/a/b.jpg 165` or `17`."""
    keys = []
    for line in read_lines(path):
        name = line.rsplit(maxsplit=1)[0] if line.split()[-1].isdigit() else line
        name = name.replace("\\", "/").removeprefix("./").lstrip("/")
        keys.append(key_of(name if name.lower().endswith(SUFFIXES) else f"{name}."))
    if not keys:
        raise InpaintlabError(f"{path} lists no images")
    return keys


def among(keys: list[str], wanted: list[str], source: Path, folder: Path) -> NDArray[np.bool_]:
    """Which of `keys` are wanted. All the wanted ones must be there."""
    chosen = set(wanted)
    if missing := sorted(chosen.difference(keys)):
        raise InpaintlabError(f"{source} lists {len(missing):,} images that are not in {folder}: {abridge(missing)}")
    return np.array([key in chosen for key in keys])


def in_list(images: Listing, path: Path) -> NDArray[np.bool_]:
    return among([key_of(name) for name in images.names()], listed_keys(path), path, images.folder)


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
