"""The test cases of a protocol: each image under each mask set."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from inpaintlab.data.torch_dataset import Items
from inpaintlab.errors import InpaintlabError
from inpaintlab.images.decoding import Pixels, centre_crop, opened, read_photo, resize_shorter_side, size_text
from inpaintlab.images.holes import Hole, read_hole, read_merged, resize_hole
from inpaintlab.images.index import hash_of, key_of
from inpaintlab.images.listing import Listing
from inpaintlab.images.mask_rule import MaskRule
from inpaintlab.images.pairing import Partners
from inpaintlab.images.sizes import Size, sides
from inpaintlab.masks import Sampler
from inpaintlab.masks.combining import choose_regime, regimes_of
from inpaintlab.storage.records import abridge

RESIZING = "shorter side by Pillow's bicubic filter"


@dataclass
class Case:
    index: int
    name: str  # The photo's or, where it has several masks of its own, this mask's.
    photo_name: str
    path: Path
    mask_set: str
    image: Pixels
    hole: Hole
    clean: Pixels | None = None  # The photo without its objects. If there is one, fills are scored against it.
    filled: Pixels | None = None
    was_resized: bool = False  # Whether `filled` was made at another size.

    @property
    def target(self) -> Pixels:
        return self.image if self.clean is None else self.clean


@dataclass(frozen=True)
class GivenMasks:
    """Each image's own masks."""

    partners: Partners
    rule: MaskRule
    _shrunk: dict[tuple[Path, int, int], Hole] = field(default_factory=dict, compare=False, repr=False)

    def __call__(self, height: int, width: int, rng: np.random.Generator) -> Hole:
        """Any of them, to see what they look like."""
        files = self.partners.masks()
        key = files.path(int(rng.integers(len(files)))), height, width
        if key not in self._shrunk:  # A few large masks would be read again and again.
            self._shrunk[key] = resize_hole(read_hole(key[0], self.rule), height, width)
        return self._shrunk[key]


@dataclass(frozen=True)
class ItemMasks:
    """The masks that a torch Dataset returns with its images."""

    items: Items

    def __call__(self, height: int, width: int, rng: np.random.Generator) -> Hole:
        """Any of them, to see what they look like."""
        index = int(rng.integers(len(self.items)))
        return resize_hole(_required(self.items.item(index).hole, self.items.path(index)), height, width)


def _required(hole: Hole | None, path: Path) -> Hole:
    if hole is None:
        raise InpaintlabError(f"{path} has no mask, as the first item has. Give each one, or set protocol.masks.")
    return hole


@dataclass(frozen=True)
class Cases:
    """`size` None keeps each image as it is. `fill` runs in the loader, for sources that need no device."""

    images: Listing
    mask_sets: Mapping[str, Sampler]
    size: Size | None
    seed: int
    fill: Callable[[Case], Pixels | None] | None = None
    whole: bool = False  # Photos with their own masks are not cropped,
    whole_size: Size | None = None  # and are resized only to this shorter side.
    clean: Partners | None = None  # The photos without their objects.

    def __post_init__(self) -> None:
        for masks in self._given():
            masks.partners.require_all(self.images)
        if self.clean:
            self.clean.require_all(self.images)

    def _given(self) -> list[GivenMasks]:
        regimes = (regime for masks in self.mask_sets.values() for regime in regimes_of(masks))
        return [regime for regime in regimes if isinstance(regime, GivenMasks)]

    def keeping_every_hole(self, size: Size | None = None) -> "Cases":
        """Whole photos, where the centre crop would cut a mask that was made for one of them."""
        if not self.size:
            return self
        rows, columns = sides(self.size)
        if any(isinstance(masks, ItemMasks) for masks in self.mask_sets.values()):
            sizes = (self.images.photo(index).size for index in range(len(self.images)))
            is_cut = any(width * rows != height * columns for width, height in sizes)
            return replace(self, whole=True, whole_size=size) if is_cut else self
        for masks in self._given():
            for index in range(len(self.images)):
                path = self.images.path(index)
                width, height = self.images.photo(index).size if isinstance(self.images, Items) else _size_of(path)
                if width * rows == height * columns:
                    continue
                matches = masks.partners.all_of(self.images.name(index), path)
                if any(_size_of(match.path) != (columns, rows) for match in matches):
                    return replace(self, whole=True, whole_size=size)
        return self

    def framing(self) -> dict[str, Any]:
        size = self.whole_size if self.whole else self.size
        resizing = RESIZING if self.whole else f"{RESIZING}, then the centre crop"
        return {"image_size": size, "resizing": resizing if size else "none"}

    def require_distinct_names(self) -> None:
        """Files that are matched or written by name cannot tell a.jpg from a.png."""
        if clashes := self.images.select(self.images.shares_key()).names():
            raise InpaintlabError(f"These images of {self.images.folder} differ only in suffix: {abridge(clashes)}")

    def __getitem__(self, indices: Sequence[int]) -> list[Case]:
        return [case for index in indices for case in self._cases_of(index)]

    def names_of(self, mask_set: str, name: str, path: Path) -> list[str]:
        """Of the cases of one photo, which need not be among `images`."""
        masks, _ = self._regime(mask_set, name)
        if isinstance(masks, GivenMasks) and masks.partners.candidates(name, path):
            return [match.name for match in masks.partners.all_of(name, path)]
        return [name]

    def _regime(self, mask_set: str, name: str) -> tuple[Sampler, np.random.Generator]:
        rng = np.random.default_rng([self.seed, hash_of(key_of(name))])
        return choose_regime(self.mask_sets[mask_set], rng), rng

    def _cases_of(self, index: int) -> list[Case]:
        name, path = self.images.name(index), self.images.path(index)
        photo, own = self.images.item(index)[:2] if isinstance(self.images, Items) else (self.images.photo(index), None)
        cropped = cache(lambda: self._crop(_resized(photo, self.size)))

        def with_own_masks(masks: GivenMasks) -> Iterator[tuple[str, Pixels, Hole]]:
            for match in masks.partners.all_of(name, path):
                hole = read_merged(match.paths, masks.rule)
                if hole.shape == photo.size[::-1]:
                    yield match.name, *self._framed(photo, hole)
                elif hole.shape == cropped().shape[:2]:
                    yield match.name, cropped(), hole
                else:
                    sizes = size_text(hole.shape), size_text(photo.size[::-1])
                    raise InpaintlabError(f"{match.path} is {sizes[0]}, but {path} is {sizes[1]}")

        cases = []
        for mask_set in self.mask_sets:
            masks, rng = self._regime(mask_set, name)
            if isinstance(masks, GivenMasks):
                framed = list(with_own_masks(masks))
            elif isinstance(masks, ItemMasks):
                framed = [(name, *self._framed(photo, _required(own, path)))]
            else:
                framed = [(name, cropped(), masks(*cropped().shape[:2], rng))]  # type: ignore[call-arg]
            for case_name, image, hole in framed:
                case = Case(index, case_name, name, path, mask_set, image, np.ascontiguousarray(hole))
                case.clean = self._clean(case, photo.size)
                case.filled = self.fill(case) if self.fill else None
                cases.append(case)
        return cases

    def _clean(self, case: Case, size: tuple[int, int]) -> Pixels | None:
        """The case's clean photo, framed as its own is."""
        if not self.clean:
            return None
        photo = read_photo(path := self.clean.only(case.photo_name, case.path), value_range=self.images.value_range)
        if photo.size != size:
            raise InpaintlabError(
                f"{path} is {size_text(photo.size[::-1])}, but {case.path} is {size_text(size[::-1])}"
            )
        whole = _resized(photo, self.whole_size) if self.whole else None
        return (
            whole if whole is not None and whole.shape == case.image.shape else self._crop(_resized(photo, self.size))
        )

    def _framed(self, photo: Image.Image, hole: Hole) -> tuple[Pixels, Hole]:
        image = _resized(photo, self.whole_size if self.whole else self.size)
        resized = resize_hole(hole, *image.shape[:2])
        if hole.any() and not resized.any():  # A speck or a scratch that fell between the pixels
            resized = cv2.resize(hole.astype(np.float32), image.shape[1::-1], interpolation=cv2.INTER_AREA) > 0
        return (image, resized) if self.whole else (self._crop(image), self._crop(resized))

    def _crop(self, array: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(centre_crop(array, self.size)) if self.size else array


def _resized(photo: Image.Image, side: Size | None) -> Pixels:
    return np.asarray(resize_shorter_side(photo, side) if side else photo)


def _size_of(path: Path) -> tuple[int, int]:
    with opened(path) as image:
        return image.size
