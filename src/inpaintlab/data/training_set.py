"""Training samples. Each depends only on the seed and its position in the run."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from inpaintlab.contracts import Batch
from inpaintlab.data.augment import Arrays, Augmenter, crop_and_flip
from inpaintlab.data.torch_dataset import Items, has_masks
from inpaintlab.data.unreadable import UnreadableLog
from inpaintlab.errors import InpaintlabError
from inpaintlab.images.decoding import Pixels, UnreadableImage, resize_shorter_side, size_text
from inpaintlab.images.holes import Hole, read_hole, resize_hole
from inpaintlab.images.listing import Listing
from inpaintlab.images.sizes import Size, sides
from inpaintlab.masks import MaskFolder, Sampler
from inpaintlab.masks.combining import choose_regime, regimes_of

ORDER, CROPS, MASKS, ITEMS, AUGMENT = range(5)  # Independent streams: changing the masks leaves order and crops alone.
MAX_REPLACEMENTS = 20

Read = TypeVar("Read")


class TrainingSet:
    """The training photos, cropped and with their holes.

    Args:
        transforms: albumentations' transforms, which come after the crop and the flip.
        is_native: Whether a photo is cropped at its own scale. One that is too small for that is still enlarged.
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
    ) -> None:
        self.images, self.masks, self.size, self.seed, self.zoom = images, masks, sides(size), seed, zoom
        self.unreadable, self.is_native = unreadable, is_native
        folders = [regime for regime in regimes_of(masks) if isinstance(regime, MaskFolder) and regime.paired]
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
        return bool(self.paired) or has_masks(self.images)

    def __getitem__(self, draws: Sequence[tuple[int, int]]) -> Batch:
        """(image index, position) pairs -> a batch of bytes, which `to_floats` finishes on the device."""
        images, holes, indices = zip(*(self.sample(index, position) for index, position in draws))
        return Batch(
            torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2),
            torch.from_numpy(np.stack(holes))[:, None],
            torch.tensor(indices),
        )

    def sample(self, index: int, position: int) -> tuple[Pixels, Hole, int]:
        rng = np.random.default_rng([self.seed, CROPS, position])
        own = None
        if self.paired:
            regime = choose_regime(self.masks, np.random.default_rng([self.seed, MASKS, position]))
            own = regime if isinstance(regime, MaskFolder) and regime.paired else None

        def attempt(number: int) -> tuple[Arrays, int]:
            chosen = int(rng.integers(len(self.images))) if number else index
            return self._cropped(chosen, own, rng, position), chosen

        arrays, chosen = self._first_readable(attempt)
        if self.augment:
            arrays = self.augment(arrays, [self.seed, AUGMENT, position])
        return arrays["image"], arrays["mask"] > 0 if "mask" in arrays else self.drawn_hole(position), chosen

    def drawn_hole(self, position: int) -> Hole:
        rng = np.random.default_rng([self.seed, MASKS, position])
        return self._first_readable(lambda _: self.masks(*self.size, rng))

    def _first_readable(self, attempt: Callable[[int], Read]) -> Read:
        for number in range(MAX_REPLACEMENTS):
            try:
                return attempt(number)
            except UnreadableImage as error:
                reason = str(error)
                if self.unreadable:
                    self.unreadable.add(reason)
        raise InpaintlabError(f"{MAX_REPLACEMENTS} training files in a row were unreadable. The last: {reason}")

    def _cropped(self, index: int, own: MaskFolder | None, rng: np.random.Generator, position: int) -> Arrays:
        zoom, hole = self.zoom ** rng.random(), None
        size = [round(side * zoom) for side in self.size]
        if isinstance(self.images, Items):
            photo, hole = self.images.item(index, [self.seed, ITEMS, position])
        else:
            photo = self.images.photo(index, at_least=None if own or self.is_native else max(size))
        stays = self.is_native and photo.height >= size[0] and photo.width >= size[1]
        arrays = {"image": np.asarray(photo if stays else resize_shorter_side(photo, size))}
        self.crop.set_random_seed(int(rng.integers(2**63)))
        if own:
            hole = self._paired_hole(index, own, photo.size[::-1], rng)
        if hole is not None:
            arrays["mask"] = resize_hole(hole, *arrays["image"].shape[:2]).view(np.uint8)
        return self.crop(**arrays)

    def _paired_hole(self, index: int, own: MaskFolder, shape: tuple[int, ...], rng: np.random.Generator) -> Hole:
        path = self.images.path(index)
        matches = self.paired[own].all_of(self.images.name(index), path)
        mask_path = matches[rng.integers(len(matches))].path
        hole = read_hole(mask_path, own.rule)
        if hole.shape != shape:
            raise InpaintlabError(f"{mask_path} is {size_text(hole.shape)}, but {path} is {size_text(shape)}")
        return hole


def to_floats(batch: Batch) -> Batch:
    return Batch(batch.image / 255, batch.mask.float(), batch.index) if batch.image.dtype == torch.uint8 else batch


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
