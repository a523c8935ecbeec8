"""`dataset=folder` and `dataset=places365`."""

from pathlib import Path

import numpy as np

from inpaintlab.data import splits
from inpaintlab.data.splits import Split
from inpaintlab.errors import InpaintlabError
from inpaintlab.images.listing import Listing


def folder(root: str, val_fraction: float = 0.1, val_list: str | None = None) -> Split:
    base = Path(root)
    splits.require_folder_of_images(base)
    if val_list:
        return _by_list(base, Path(val_list))
    return splits.by_folders(base) or splits.by_hash(splits.photos_in(base), val_fraction)


def _by_list(root: Path, path: Path) -> Split:
    """Where the root is split into folders, what the list leaves of the held-out ones is not trained on."""
    images, rule = splits.photos_in(root), f"the list {path.name}"
    is_val = splits.in_list(images, path)
    train, val = splits.side_folders(root)
    if train and val:
        used = is_val | np.array([name.startswith(f"{train.name}/") for name in images.names()])
        images, is_val, rule = images.select(used), is_val[used], f"{rule} and the folder {train.name}"
    return splits.by_choice(images, is_val, rule)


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


def places365(root: str, resolution: str | int = 256, val_list: str | None = None) -> Split:
    base = Path(root)
    splits.require_folder_of_images(base)
    if (
        (base / splits.PREPARED).exists()
        and not val_list
        and (prepared := splits.by_folders(base, keeps_duplicates=True))
    ):
        return prepared
    train, val = places_folders(base, str(resolution))

    def photos_in(side: Path | None) -> Listing:
        if side is None:
            expected = "data_256/ and val_256/ (or _large), also inside their archives' names; or train/ and val/"
            raise splits.unrecognised(base, "Places365", expected)
        return splits.photos_in(side)

    images = photos_in(val)
    rule = "the official training and validation sets"
    if val_list:
        images = images.select(splits.in_list(images, Path(val_list)))
        rule += f", limited to the list {Path(val_list).name}"
    return Split(rule, len(images) == 36_500, lambda: photos_in(train), lambda: images, keeps_duplicates=True)
