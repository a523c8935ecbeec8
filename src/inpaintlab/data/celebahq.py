"""`dataset=celebahq`."""

import re
from pathlib import Path

import numpy as np

from inpaintlab.data import splits
from inpaintlab.data.splits import Split
from inpaintlab.errors import InpaintlabError
from inpaintlab.images.index import hash_of, key_of
from inpaintlab.images.listing import Listing
from inpaintlab.storage.records import abridge, read_lines

IMAGES = 30_000
VALIDATION_IMAGES = {"mswtn": 2_993, "ndmal": 2_000}
CELEBA_VALIDATION = range(162_771, 182_638)
MAPPING = "CelebA-HQ-to-CelebA-mapping.txt"
PAPERS_LIST_HASH = 0x1F7E160A6BD916F1  # Of that partition's sorted indices, to recognise it in a user's list.
FLAT_FOLDERS = ["CelebA-HQ-img", "CelebAMask-HQ/CelebA-HQ-img", "celeba_hq_256"]
FLAT_FOLDERS += [f"data{side}x{side}" for side in (256, 512, 1024)]
EXPECTED = "CelebA-HQ-img/, data256x256/ or celeba_hq_256/ of numbered images; or [celeba_hq/]train/ and val/"


def is_layout(root: Path) -> bool:
    return root.resolve().name in FLAT_FOLDERS or splits.first_folder(root, [*FLAT_FOLDERS, "celeba_hq"]) is not None


def celebahq(root: str, split: str = "mswtn", val_list: str | None = None) -> Split:
    base = Path(root)
    splits.require_folder_of_images(base)
    if split not in VALIDATION_IMAGES:
        raise InpaintlabError(f"dataset.split is mswtn or ndmal, not {split!r}")
    if ready := splits.by_folders(splits.first_folder(base, ["celeba_hq"]) or base, keeps_duplicates=True):
        if val_list:
            raise InpaintlabError(f"{base} is already split into folders, so dataset.val_list does not apply")
        return ready

    images = splits.photos_in(splits.first_folder(base, FLAT_FOLDERS) or base)
    keys = [key_of(name) for name in images.names()]
    if not all(key.isdecimal() for key in keys):
        raise splits.unrecognised(base, "CelebA-HQ", EXPECTED)
    indices = _zero_based(images, [int(key) for key in keys])
    if val_list:
        return _by_list(images, indices, Path(val_list))
    mapping = images.folder.resolve().parent / MAPPING
    if split == "mswtn" and mapping.exists():
        is_val = np.isin(indices, _celeba_validation(mapping))
        return splits.by_choice(images, is_val, "CelebA's validation partition", is_papers=True)

    # The index decides, so every layout of the full set gives the same photos.
    count = max(1, round(len(images) * VALIDATION_IMAGES[split] / IMAGES))
    hashes = np.array([hash_of(str(index)) for index in indices], np.uint64)
    return splits.by_choice(images, hashes <= np.sort(hashes)[count - 1], f"the {count:,} lowest hashes of the index")


def _zero_based(images: Listing, numbers: list[int]) -> list[int]:
    one_based = re.fullmatch(r"data\d+x\d+", images.folder.resolve().name) or IMAGES in numbers
    return [number - 1 for number in numbers] if one_based and 0 not in numbers else numbers


def _by_list(images: Listing, indices: list[int], path: Path) -> Split:
    """Bare numbers are 0-based CelebA-HQ indices in any layout; file names are taken as they are."""
    if (lines := read_lines(path)) and all(line.isdecimal() for line in lines):
        if missing := [str(index) for index in sorted(set(map(int, lines)) - set(indices))]:
            raise InpaintlabError(
                f"{path} lists {len(missing):,} images that are not in {images.folder}: {abridge(missing)}"
            )
        is_val = np.isin(indices, list(map(int, lines)))
    else:
        is_val = images.in_list(path)
    chosen = sorted(index for index, validates in zip(indices, is_val) if validates)
    return splits.by_choice(images, is_val, f"the list {path.name}", hash_of(str(chosen)) == PAPERS_LIST_HASH)


def _celeba_validation(mapping: Path) -> list[int]:
    chosen = []
    for line in read_lines(mapping):
        if match := re.fullmatch(r"(\d+)\s+\d+\s+(\d+)\.\w+", line):
            if int(match[2]) in CELEBA_VALIDATION:
                chosen.append(int(match[1]))
        elif line[0].isdigit():
            raise InpaintlabError(f"{mapping}: expected an index, a CelebA index and a file, not {line!r}")
    return chosen
