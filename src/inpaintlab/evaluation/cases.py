"""The test cases of a protocol: each image under each mask set."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from inpaintlab.errors import InpaintlabError
from inpaintlab.images.decoding import Pixels, centre_crop, read_photo, resize_shorter_side, size_text
from inpaintlab.images.holes import Hole, read_hole, resize_hole
from inpaintlab.images.index import hash_of, key_of
from inpaintlab.images.listing import Listing
from inpaintlab.images.pairing import Partners
from inpaintlab.masks import Sampler
from inpaintlab.storage.records import abridge

RESIZING = "shorter side by Pillow's bicubic filter, then the centre crop"


@dataclass
class Case:
    index: int
    name: str
    path: Path
    mask_set: str
    image: Pixels
    hole: Hole
    filled: Pixels | None = None


@dataclass(frozen=True)
class GivenMasks:
    partners: Partners
    hole: str


@dataclass(frozen=True)
class Cases:
    """`size` None keeps each image as it is. `fill` runs in the loader, for sources that need no device."""

    images: Listing
    mask_sets: Mapping[str, Sampler | GivenMasks]
    size: int | None
    seed: int
    fill: Callable[[Case], Pixels | None] | None = None

    def __post_init__(self) -> None:
        for masks in self.mask_sets.values():
            if isinstance(masks, GivenMasks):
                masks.partners.require_all(self.images)

    def require_distinct_names(self) -> None:
        """Files that are matched or written by name cannot tell a.jpg from a.png."""
        if clashes := self.images.select(self.images.shares_key()).names():
            raise InpaintlabError(f"These images of {self.images.folder} differ only in suffix: {abridge(clashes)}")

    def __getitem__(self, indices: Sequence[int]) -> list[Case]:
        return [case for index in indices for case in self._cases_of(index)]

    def _cases_of(self, index: int) -> list[Case]:
        name, path = self.images.name(index), self.images.path(index)
        photo = read_photo(path)
        resized = np.asarray(resize_shorter_side(photo, self.size) if self.size else photo)
        image = self._crop(resized)
        cases = []
        for mask_set, masks in self.mask_sets.items():
            if isinstance(masks, GivenMasks):
                mask_path = masks.partners.find(name, path)
                hole = read_hole(mask_path, masks.hole)
                if hole.shape == photo.size[::-1]:
                    hole = self._crop(resize_hole(hole, *resized.shape[:2]))
                elif hole.shape != image.shape[:2]:
                    sizes = size_text(hole.shape), size_text(photo.size[::-1])
                    raise InpaintlabError(f"{mask_path} is {sizes[0]}, but {path} is {sizes[1]}")
            else:
                rng = np.random.default_rng([self.seed, hash_of(key_of(name))])
                hole = masks(image.shape[0], image.shape[1], rng)
            case = Case(index, name, path, mask_set, image, np.ascontiguousarray(hole))
            case.filled = self.fill(case) if self.fill else None
            cases.append(case)
        return cases

    def _crop(self, array: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(centre_crop(array, self.size)) if self.size else array
