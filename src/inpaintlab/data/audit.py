"""Looking through a dataset and its masks for trouble."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed
from numpy.typing import NDArray

from inpaintlab import progress
from inpaintlab.data.torch_dataset import Items, has_masks
from inpaintlab.data.training_set import TrainingSet
from inpaintlab.errors import naming
from inpaintlab.images.decoding import UnreadableImage
from inpaintlab.images.holes import Hole, read_hole
from inpaintlab.images.listing import Listing
from inpaintlab.images.mask_rule import MaskRule
from inpaintlab.masks import MaskFolder
from inpaintlab.masks.combining import hole_ratio, regimes_of
from inpaintlab.storage.records import abridge, digest

CHUNK = 64
LISTED = 20
MASKS_DRAWN = 200

Reader = Callable[[int], Any]


def _pixel_ids(indices: range, read: Reader) -> list[str | UnreadableImage]:
    ids: list[str | UnreadableImage] = []
    for index in indices:
        try:
            ids.append(digest(read(index).tobytes()))
        except UnreadableImage as error:
            ids.append(UnreadableImage(str(error)))  # Without the traceback, which holds the image.
    return ids


def _read_all(images: Listing, kind: str, read: Reader) -> Iterator[str | UnreadableImage]:
    everything = range(len(images))
    jobs = (delayed(_pixel_ids)(everything[start : start + CHUNK], read) for start in everything[::CHUNK])
    chunks = Parallel(-1, prefer="threads", return_as="generator")(jobs)
    ids = (pixels for chunk in chunks for pixels in chunk)
    yield from progress.bar(ids, f"reading {kind}", len(images), unit="image")


def mask_problems(masks: Listing, rule: MaskRule) -> list[str]:
    holes = _read_all(masks, "masks", lambda index: read_hole(masks.path(index), rule))
    unreadable = [f"\n  {item}" for item in holes if isinstance(item, UnreadableImage)]
    return [f"{len(unreadable):,} masks are unreadable:{abridge(unreadable, LISTED)}"] if unreadable else []


def empty_mask_problems(samples: TrainingSet) -> list[str]:
    """Return a message for each set of training masks in which none has a hole. Each is read up to its first hole."""
    images, rng, empty = samples.images, np.random.default_rng(0), []
    if isinstance(images, Items) and has_masks(images):
        if _has_no_hole(range(len(images)), lambda index: images.item(index).hole):
            empty.append("of dataset.train")
    else:
        for regime in regimes_of(samples.masks):
            if not isinstance(regime, MaskFolder):
                with naming("mask"):
                    if _has_no_hole(range(MASKS_DRAWN), lambda _, draw=regime: draw(*samples.size, rng)):
                        empty.append(f"among {MASKS_DRAWN} that were drawn")
                continue
            paths: Iterable[Path] = map(regime.files.path, range(len(regime.files)))
            if partners := samples.paired.get(regime):
                paths = (p for i in range(len(images)) for p in partners.candidates(images.name(i), images.path(i)))
            if _has_no_hole(paths, partial(read_hole, hole=regime.rule)):
                rule = (
                    f"mask.labels={list(regime.rule.labels)}" if regime.rule.labels else f"mask.hole={regime.rule.hole}"
                )
                empty.append(f"in {regime.files.folder}, read with {rule},")
    return [f"No training mask {where} has a hole, so there is nothing to learn" for where in empty]


def _has_no_hole(sources: Iterable[Any], read: Callable[..., Hole | None]) -> bool:
    has_read_one = False
    for source in sources:
        with suppress(UnreadableImage):  # Those have a message of their own.
            if (hole := read(source)) is None or hole.any():
                return False
            has_read_one = True
    return has_read_one


def image_problems(train: Listing, val: Listing) -> list[str]:
    """Unreadable files, and images whose pixels stand on both sides of the split."""
    problems, leaks = [], []
    validation: dict[str, int] = {}
    for side, images in (("validation", val), ("training", train)):
        unreadable = []
        for index, pixels in enumerate(_read_all(images, side, images.photo)):
            if isinstance(pixels, UnreadableImage):
                unreadable.append(f"\n  {pixels}")
            elif images is val:
                validation[pixels] = index
            elif pixels in validation:
                leaks.append(f"\n  {train.path(index)} = {val.path(validation[pixels])}")
        if unreadable:
            problems.append(f"{len(unreadable):,} {side} images are unreadable:{abridge(unreadable, LISTED)}")
    if leaks:
        problems.append(f"{len(leaks):,} training images are identical to validation images:{abridge(leaks, LISTED)}")
    return problems


class HoleSummary(NamedTuple):
    ratio: float
    border_ratio: float

    @staticmethod
    def of(hole: Hole) -> "HoleSummary":
        return HoleSummary(hole_ratio(hole), hole_ratio(np.concatenate([hole[0], hole[-1], hole[:, 0], hole[:, -1]])))


def polarity_problems(holes: list[HoleSummary], key: str) -> list[str]:
    """Real holes seldom cover both most of the picture and most of its border."""
    ratio, border_ratio = np.mean(holes, axis=0)
    if ratio < 0.55 or border_ratio < 0.6:
        return []
    return [
        f"The masks are likely inverted: the holes cover {ratio:.0%} of the picture and {border_ratio:.0%} of "
        f"its border. {key} says whether white or black is the hole; allow_large_holes=true takes them as they are."
    ]


def histogram(ratios: NDArray) -> str:
    counts, edges = np.histogram(ratios, bins=10, range=(0, 1))
    lines = [f"Hole ratios of {len(ratios)} masks: mean {ratios.mean():.3f}, deviation {ratios.std():.3f}"]
    for count, low in zip(counts, edges):
        lines.append(f"  {low:.1f}-{low + 0.1:.1f} {count / len(ratios):4.0%} {'#' * round(40 * count / counts.max())}")
    return "\n".join(lines)
