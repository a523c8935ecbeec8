"""Refusing a run folder in which a run would replace somebody's files, or write among its own inputs."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from inpaintlab.runs.folder import SUBFOLDERS, RunFolder
from inpaintlab.runs.identity import RunIdentity
from inpaintlab.storage.ownership import require_apart

if TYPE_CHECKING:
    from inpaintlab.images.listing import Listing


def require_usable_folder(job: RunIdentity) -> None:
    """Raise before anything is written. The inputs are opened only if they may lie in the way."""
    settings, folder = job.settings, job.settings.folder
    RunFolder(folder).require_usable(settings.callbacks)
    places = [Path(str(path)).resolve() for key, path in job.places.items() if key != "init_from"]
    subfolders = [(folder / name).resolve() for name in SUBFOLDERS]
    overlaps = (one.is_relative_to(place) or place.is_relative_to(one) for place in places for one in subfolders)
    # A list may name files anywhere. Only a restart would move any.
    if any(overlaps) or (settings.restart and any(place.is_file() for place in places)):
        from inpaintlab.runs import inputs

        split = inputs.open_dataset(settings)
        masks = [masks.files for found in inputs.mask_folders(settings).values() for masks in found]
        require_outside(folder, SUBFOLDERS, [split.listed_train, split.val, *masks], "run_dir")


def require_outside(folder: Path, subfolders: Sequence[str], inputs: Iterable["Listing"], output: str) -> None:
    """Raise if pictures that are written to `folder` and its `subfolders` would lie among these images."""
    for images in inputs:
        if images.list_file:  # Its folder is only the deepest that holds all its files.
            written = (folder / name for name in subfolders if (folder / name).exists())
            places = [place for place in written if images.folder.is_relative_to(place) or images.lie_in(place).any()]
        else:
            places = [images.folder]
        require_apart(folder, subfolders, places, output)
