"""Finding, before any work, that a folder's images are not the photos that they are taken for."""

from collections import defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from inpaintlab.images.decoding import UnreadableImage, opened
from inpaintlab.images.depth import deep_colour, deep_grey
from inpaintlab.images.layouts import LOOKED_AT, spread
from inpaintlab.images.listing import Listing
from inpaintlab.images.value_range import narrow_range
from inpaintlab.storage.records import abridge

JPEGS = (".jpg", ".jpeg")  # They are neither label maps nor deep, so the largest datasets need no look.
SAMPLED_NAMES = 2000
FLAT = 0.85  # The share of a label map's pixels that equal their neighbour.


def photo_problems(photos: Listing, key: str, needs_depth: bool = True) -> list[str]:
    """Return a message if label maps lie among the photos, or if their depth and their range do not fit.

    `key` is the setting that names the folder. Without `needs_depth`, photos of 8 bits may have a range too.
    """
    if photos.own_digests() is not None:
        return (
            ["value_range is for files. Scale the items in the Dataset."] if photos.value_range and needs_depth else []
        )
    lossless = [name for name in photos.sample(SAMPLED_NAMES).names() if not name.lower().endswith(JPEGS)]
    labels = _label_maps(photos, key) if lossless and not photos.list_file else []
    if labels or (photos.value_range and not needs_depth):
        return labels
    return _range_problems(photos, [photos.folder / name for name in spread(lossless)])


def _range_problems(photos: Listing, paths: list[Path]) -> list[str]:
    extremes, bits = [], 0
    for path in paths:
        with suppress(UnreadableImage), opened(path) as image:
            if deep := deep_colour(image) or deep_grey(image):
                colour, bits = deep.values[..., : len(deep.mode.removesuffix("A"))], max(bits, deep.bits)
                extremes.append(np.array([colour.min(), colour.max()]))
    if photos.value_range:
        return [] if bits else [f"value_range is for photos of more than 8 bits, and those in {photos.folder} have 8"]
    advice = narrow_range(extremes, bits) if bits else None
    return [f"In {len(extremes)} photos of {photos.folder}, the {advice}"] if advice else []


def _label_maps(photos: Listing, key: str) -> list[str]:
    """Look for a folder of flat pictures whose names are those of the photos in a folder beside it."""
    members = defaultdict(list)
    for name in photos.names():
        folder, _, file = name.rpartition("/")
        members[folder].append(file)

    @cache
    def is_flat(folder: str) -> bool:
        return all(_is_flat(photos.folder / folder / file) for file in members[folder][:3])

    @cache
    def stems(folder: str, part: str) -> set[str]:
        """Cityscapes puts the folder's name into each file's: `a_leftImg8bit.png`, `a_gtFine_color.png`."""
        return {file.rpartition(".")[0].partition(f"_{part}")[0] for file in members[folder]}

    lossless = [folder for folder, files in members.items() if folder and not files[0].lower().endswith(JPEGS)]
    for labels in filter(is_flat, spread(lossless, 2 * LOOKED_AT) if len(members) > 1 else []):
        for other in members:
            ours, theirs = labels.split("/"), other.split("/")
            differing = [depth for depth, parts in enumerate(zip(ours, theirs)) if parts[0] != parts[1]]
            if not other or len(ours) != len(theirs) or len(differing) != 1:
                continue
            depth = differing[0]
            if stems(labels, ours[depth]) & stems(other, theirs[depth]) and not is_flat(other):
                parent = photos.folder.joinpath(*ours[:depth])
                folders = sorted(f"{child.name}/" for child in parent.iterdir() if child.is_dir())
                return [
                    f"{parent} holds {abridge(folders, 8)}, and {ours[depth]}/ has label maps of the images in "
                    f"{theirs[depth]}/. Which folder holds the photos? Name it, as in {key}{parent / theirs[depth]}, "
                    "or give a list of the photos."
                ]
    return []


def _is_flat(path: Path) -> bool:
    with suppress(UnreadableImage), opened(path) as image:
        if image.format != "JPEG" and image.width > 1:
            pixels = np.atleast_3d(np.asarray(image))
            return bool((pixels[:, 1:] == pixels[:, :-1]).all(2).mean() > FLAT)
    return False
