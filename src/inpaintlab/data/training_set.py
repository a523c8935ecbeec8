"""Training samples. Each depends only on the seed and its position in the run."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from inpaintlab.contracts import Batch, BatchWithFields
from inpaintlab.data.augment import FIELD, Arrays, Augmenter, crop_and_flip, transformed
from inpaintlab.data.fields import Map, collated, find_maps
from inpaintlab.data.torch_dataset import Items, has_masks
from inpaintlab.data.unreadable import UnreadableLog
from inpaintlab.errors import InpaintlabError
from inpaintlab.images.decoding import Pixels, UnreadableImage, resize_shorter_side, size_text
from inpaintlab.images.holes import Hole, cover_hole, read_merged, resize_hole
from inpaintlab.images.listing import Listing
from inpaintlab.images.sizes import Size, sides
from inpaintlab.masks import MaskFolder, Sampler
from inpaintlab.masks.combining import choose_regime, regimes_of

ORDER, CROPS, MASKS, ITEMS, AUGMENT = range(5)  # Independent streams: changing the masks leaves order and crops alone.
MAX_REPLACEMENTS = 20
MARGIN = 3  # Pixels between a hole and an object that it avoids. Resampling spreads the object's colour that far.


class TrainingSet:
    """The training photos, cropped and with their holes.

    Args:
        transforms: albumentations' transforms, which come after the crop and the flip.
        is_native: Whether a photo is cropped at its own scale. One that is too small for that is still enlarged.
        keeps_fields: Whether the further fields of a torch Dataset's items are passed on.
        avoided: The masks of each photo's objects, which its holes stay off.
    """

    def __init__(
        self,
        images: Listing,
        masks: Sampler,
        size: Size,
        seed: int,
        zoom: float = 1.0,
        flip: bool = True,
        unreadable: UnreadableLog | None = None,
        transforms: Sequence[Any] = (),
        is_native: bool = False,
        keeps_fields: bool = False,
        avoided: MaskFolder | None = None,
    ) -> None:
        self.images, self.masks, self.size, self.seed, self.zoom = images, masks, sides(size), seed, zoom
        self.unreadable, self.is_native, self.keeps_fields = unreadable, is_native, keeps_fields
        folders = [regime for regime in regimes_of(masks) if isinstance(regime, MaskFolder) and regime.paired]
        if folders and avoided:
            raise InpaintlabError("mask.avoid keeps drawn holes off the objects, so it excludes mask.paired=true")
        self.avoided, folders = avoided, [avoided] if avoided else folders
        if folders and isinstance(images, Items):
            raise InpaintlabError(
                "A torch Dataset's items have no names to pair masks by. Return each with its `mask`."
            )
        self.paired = {folder: folder.partners(images.folder.name, images) for folder in folders}
        for partners in self.paired.values():
            partners.require_all(images)
        self.crop = crop_and_flip(*self.size, flip)
        self.augment = Augmenter(transforms) if transforms else None

    @property
    def has_own_masks(self) -> bool:
        """Whether a hole depends on its photo."""
        return bool(self.paired) or has_masks(self.images)

    def __getitem__(self, draws: Sequence[tuple[int, int]]) -> Batch | BatchWithFields:
        """(image index, position) pairs -> a batch of bytes, which `to_floats` finishes on the device."""
        images, holes, indices, fields = zip(*(self._sample(index, position) for index, position in draws))
        batch = Batch(
            torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2),
            torch.from_numpy(np.stack(holes))[:, None],
            torch.tensor(indices),
        )
        return BatchWithFields(*batch, collated(fields)) if any(fields) else batch

    def sample(self, index: int, position: int) -> tuple[Pixels, Hole, int]:
        """The crop, its hole, and the index of the photo, which is another if this one is unreadable."""
        return self._sample(index, position)[:3]

    def _sample(self, index: int, position: int) -> tuple[Pixels, Hole, int, dict[str, Any]]:
        rng = np.random.default_rng([self.seed, CROPS, position])
        own = self.avoided
        if self.paired and not own:
            regime = choose_regime(self.masks, np.random.default_rng([self.seed, MASKS, position]))
            own = regime if isinstance(regime, MaskFolder) and regime.paired else None

        def attempt(number: int) -> tuple[Arrays, dict[str, Any], int]:
            chosen = int(rng.integers(len(self.images))) if number else index
            return *self._cropped(chosen, own, rng, position), chosen

        arrays, fields, chosen = self._first_readable(attempt)
        if self.augment:
            arrays = self.augment(arrays, [self.seed, AUGMENT, position])
        maps = {name: each.as_tensor(arrays[FIELD + name]) for name, each in fields.items() if isinstance(each, Map)}
        hole = arrays["mask"] > 0 if "mask" in arrays else self.drawn_hole(position)
        return arrays["image"], self._hole_beside(hole, position) if self.avoided else hole, chosen, fields | maps

    def _hole_beside(self, objects: Hole, position: int) -> Hole:
        """Draw a hole and cut the objects out of it. One that would lose most of itself is drawn again."""
        rng, is_free = np.random.default_rng([self.seed, MASKS, position]), ~objects
        for _ in range(MAX_REPLACEMENTS):
            hole = self._first_readable(lambda _: self.masks(*self.size, rng))
            if 2 * np.count_nonzero(hole & is_free) > np.count_nonzero(hole) * min(1, 1.5 * is_free.mean()):
                break
        return hole & is_free

    def drawn_hole(self, position: int) -> Hole:
        rng = np.random.default_rng([self.seed, MASKS, position])
        return self._first_readable(lambda _: self.masks(*self.size, rng))

    def _first_readable[Read](self, attempt: Callable[[int], Read]) -> Read:
        for number in range(MAX_REPLACEMENTS):
            try:
                return attempt(number)
            except UnreadableImage as error:
                reason = str(error)
                if self.unreadable:
                    self.unreadable.add(reason)
        raise InpaintlabError(f"{MAX_REPLACEMENTS} training files in a row were unreadable. The last: {reason}")

    def _cropped(
        self, index: int, own: MaskFolder | None, rng: np.random.Generator, position: int
    ) -> tuple[Arrays, dict[str, Any]]:
        """The crop of a photo and of whatever belongs to it, and its further fields."""
        zoom, hole, fields = self.zoom ** rng.random(), None, {}
        size = [round(side * zoom) for side in self.size]
        if isinstance(self.images, Items):
            photo, hole, given = self.images.item(index, [self.seed, ITEMS, position])
            if self.keeps_fields:
                fields = {**given, **find_maps(given, photo.size[::-1], self.images.path(index))}
        else:
            photo = self.images.photo(index, at_least=None if own or self.is_native else max(size))
        stays = self.is_native and photo.height >= size[0] and photo.width >= size[1]
        arrays = {"image": np.asarray(photo if stays else resize_shorter_side(photo, size))}
        height, width = arrays["image"].shape[:2]
        self.crop.set_random_seed(int(rng.integers(2**63)))
        if own:
            hole = self._paired_hole(index, own, photo.size[::-1], rng)
        if hole is not None and self.avoided:
            margin = np.ones((2 * round(MARGIN * max(1, height / photo.height)) + 1,) * 2, np.uint8)
            arrays["mask"] = cv2.dilate(cover_hole(hole, height, width).view(np.uint8), margin)
        elif hole is not None:
            arrays["mask"] = resize_hole(hole, height, width).view(np.uint8)
        arrays |= {FIELD + name: each.resized(height, width) for name, each in fields.items() if isinstance(each, Map)}
        return transformed(self.crop, arrays), fields

    def _paired_hole(self, index: int, own: MaskFolder, shape: tuple[int, ...], rng: np.random.Generator) -> Hole:
        path = self.images.path(index)
        matches = self.paired[own].all_of(self.images.name(index), path)
        match = matches[rng.integers(len(matches))]
        hole = read_merged(match.paths, own.rule)
        if hole.shape != shape:
            raise InpaintlabError(f"{match.path} is {size_text(hole.shape)}, but {path} is {size_text(shape)}")
        return hole


def to_floats(batch: Any) -> Any:
    """Turn a batch of bytes into floats."""
    is_bytes = batch.image.dtype == torch.uint8
    return batch._replace(image=batch.image / 255, mask=batch.mask.float()) if is_bytes else batch


@lru_cache(maxsize=2)
def _epoch_order(images: int, seed: int, epoch: int) -> NDArray[np.int32]:
    return np.random.default_rng([seed, ORDER, epoch]).permutation(np.arange(images, dtype=np.int32))


def draws(
    images: int, seed: int, batch_size: int, steps: range, rank: int = 0, ranks: int = 1
) -> Iterator[list[tuple[int, int]]]:
    """For each step, this rank's share of the global batch as (image index, position) pairs."""
    share = batch_size // ranks
    for step in steps:
        first = step * batch_size + rank * share
        yield [
            (int(_epoch_order(images, seed, position // images)[position % images]), position)
            for position in range(first, first + share)
        ]
