"""Training samples. Each depends only on the seed and its position in the run."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from inpaintlab.contracts import Batch
from inpaintlab.data.unreadable import UnreadableLog
from inpaintlab.errors import InpaintlabError
from inpaintlab.images.decoding import Pixels, UnreadableImage, read_photo, resize_shorter_side, size_text
from inpaintlab.images.holes import Hole, read_hole, resize_hole
from inpaintlab.images.listing import Listing
from inpaintlab.masks import MaskFolder, Sampler
from inpaintlab.masks.combining import choose_regime, regimes_of

os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")  # Otherwise the import calls home.
import albumentations

ORDER, CROPS, MASKS = range(3)  # Independent streams: changing the masks leaves order and crops alone.
MAX_REPLACEMENTS = 20

Read = TypeVar("Read")


class TrainingSet:
    def __init__(
        self,
        images: Listing,
        masks: Sampler,
        size: int,
        seed: int,
        zoom: float = 1.0,
        flip: bool = True,
        unreadable: UnreadableLog | None = None,
    ) -> None:
        self.images, self.masks, self.size, self.seed, self.zoom = images, masks, size, seed, zoom
        self.unreadable = unreadable
        folders = [regime for regime in regimes_of(masks) if isinstance(regime, MaskFolder) and regime.paired]
        self.paired = {folder: folder.partners(images.folder.name, images) for folder in folders}
        for partners in self.paired.values():
            partners.require_all(images)
        self.augment = albumentations.Compose(
            [albumentations.RandomCrop(size, size), albumentations.HorizontalFlip(p=0.5 if flip else 0.0)]
        )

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

        def attempt(number: int) -> tuple[Pixels, Hole | None, int]:
            chosen = int(rng.integers(len(self.images))) if number else index
            return *self._crop(chosen, own, rng), chosen

        image, hole, chosen = self._first_readable(attempt)
        return image, self.drawn_hole(position) if hole is None else hole, chosen

    def drawn_hole(self, position: int) -> Hole:
        rng = np.random.default_rng([self.seed, MASKS, position])
        return self._first_readable(lambda _: self.masks(self.size, self.size, rng))

    def _first_readable(self, attempt: Callable[[int], Read]) -> Read:
        for number in range(MAX_REPLACEMENTS):
            try:
                return attempt(number)
            except UnreadableImage as error:
                reason = str(error)
                if self.unreadable:
                    self.unreadable.add(reason)
        raise InpaintlabError(f"{MAX_REPLACEMENTS} training files in a row were unreadable. The last: {reason}")

    def _crop(self, index: int, own: MaskFolder | None, rng: np.random.Generator) -> tuple[Pixels, Hole | None]:
        """With the hole, if it is the image's `own`."""
        side = round(self.size * self.zoom ** rng.random())
        path = self.images.path(index)
        photo = read_photo(path, at_least=None if own else side)
        pixels = np.asarray(resize_shorter_side(photo, side))
        self.augment.set_random_seed(int(rng.integers(2**63)))
        if not own:
            return self.augment(image=pixels)["image"], None
        matches = self.paired[own].all_of(self.images.name(index), path)
        mask_path = matches[rng.integers(len(matches))].path
        hole = read_hole(mask_path, own.rule)
        if hole.shape != photo.size[::-1]:
            raise InpaintlabError(
                f"{mask_path} is {size_text(hole.shape)}, but {path} is {size_text(photo.size[::-1])}"
            )
        both = self.augment(image=pixels, mask=resize_hole(hole, *pixels.shape[:2]).view(np.uint8))
        return both["image"], both["mask"] > 0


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
