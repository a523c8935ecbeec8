"""`dataset=torch`: any map-style torch Dataset, as a listing of images."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
import pyarrow as pa
import torch
from numpy.typing import NDArray
from PIL import Image

from inpaintlab.data.splits import Split
from inpaintlab.errors import InpaintlabError, naming
from inpaintlab.images.arrays import as_photo, read_mask
from inpaintlab.images.contents import UNREADABLE, digest_of
from inpaintlab.images.decoding import UnreadableImage, size_text
from inpaintlab.images.holes import Hole
from inpaintlab.images.listing import Listing
from inpaintlab.images.mask_rule import MaskRule
from inpaintlab.randomness import seeded

MOST_DIGESTED = 500  # A dataset has no file times to tell what has changed, so each start reads this many items.
FIXED_DRAWS = 11  # The stream for whatever is not a training sample.

_reading = threading.RLock()  # Datasets are seldom written for threads, and the random generators are shared.


@contextmanager
def _on_one_thread() -> Iterator[None]:
    """Planning builds and reads a Dataset, and then forks its cells. torch's threads do not survive that."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


class Item(NamedTuple):
    photo: Image.Image
    hole: Hole | None
    fields: Mapping[str, Any] = {}


class Source:
    """One side's Dataset.

    Forked loader workers share its memory. If it holds a file open they each build their own, or they would also
    share the position in that file.
    """

    def __init__(self, key: str, make: Callable[[], Any], rule: MaskRule | None) -> None:
        """`rule` reads the items' masks. Without one they are not used."""
        self.key, self.make, self.rule = key, make, rule
        self._dataset: Any = None
        self._files_opened_by: int | None = None  # A process id.

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_dataset": None, "_files_opened_by": None}

    @property
    def dataset(self) -> Any:
        if self._dataset is None or self._files_opened_by not in (None, os.getpid()):
            self._files_opened_by = None
            with seeded([FIXED_DRAWS]), naming(self.key), self._watching_files(), _on_one_thread():
                self._dataset = self.make()
        return self._dataset

    @contextmanager
    def _watching_files(self) -> Iterator[None]:
        if self._files_opened_by or torch.utils.data.get_worker_info():  # Nothing is forked from a worker.
            yield
            return
        before = (process := psutil.Process()).num_fds()
        try:
            yield
        finally:
            if process.num_fds() > before:
                self._files_opened_by = process.pid

    @cached_property
    def length(self) -> int:
        dataset = self.dataset
        is_map = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
        if not is_map or isinstance(dataset, torch.utils.data.IterableDataset):
            raise InpaintlabError(
                f"{self.key} ({type(dataset).__name__}) must be a map-style Dataset, with __len__ and __getitem__. "
                "A stream could not resume exactly."
            )
        with naming(self.key):
            length = len(dataset)
        if not length:
            raise InpaintlabError(f"{self.key} ({type(dataset).__name__}) is empty")
        return length

    def read(self, row: int, draws: Sequence[int] | None = None) -> Item:
        """`draws` seeds the dataset's own random transforms. By default an item is the same at each reading."""
        name = f"{self.key}[{row}]"
        with _reading, seeded(draws or [FIXED_DRAWS, row]), naming(name):
            dataset = self.dataset
            try:
                with self._watching_files():
                    return self._item(dataset[row], name)
            except OSError as error:
                raise UnreadableImage(f"Cannot read {name}: {error}") from error

    def _item(self, item: Any, name: str) -> Item:
        image, mask, fields = item[0] if isinstance(item, (tuple, list)) and item else item, None, {}
        if isinstance(image, Mapping):
            if "image" not in image:
                raise InpaintlabError(f"{name} has no key `image`. It has {', '.join(map(str, image))}.")
            fields = {key: value for key, value in image.items() if key not in ("image", "mask")}
            image, mask = image["image"], image.get("mask")
        try:
            photo = as_photo(image)
            hole = read_mask(mask, self.rule) if self.rule and mask is not None else None
        except (ValueError, InpaintlabError) as error:
            raise InpaintlabError(f"{name} cannot be used: {error}") from error
        if hole is not None and hole.shape != photo.size[::-1]:
            raise InpaintlabError(f"{name} is {size_text(photo.size[::-1])}, but its mask is {size_text(hole.shape)}")
        return Item(photo, hole, fields)

    @cached_property
    def digests(self) -> NDArray[np.uint64]:
        """Two rows of digests of some evenly spread items: with their masks, and without. The others are unknown."""
        digests = np.full((2, self.length), UNREADABLE, np.uint64)
        with _on_one_thread():
            for row in np.unique(np.linspace(0, self.length - 1, MOST_DIGESTED).round().astype(int)).tolist():
                with suppress(UnreadableImage):
                    photo, hole, _ = self.read(row)
                    digests[:, row] = digest_of(pixels := photo.tobytes())
                    if hole is not None:
                        digests[0, row] = digest_of(pixels + hole.tobytes())
        return digests

    @cached_property
    def has_masks(self) -> bool:
        """As its first readable item has."""
        readable = np.flatnonzero(self.digests[0] != UNREADABLE)
        return self.read(int(readable[0]) if len(readable) else 0).hole is not None


@dataclass(frozen=True, kw_only=True)
class Items(Listing):
    """Some of a Dataset's items, named by their number."""

    source: Source

    @staticmethod
    def of(source: Source) -> "Items":
        rows = np.arange(source.length, dtype=np.int32)
        return Items(Path(source.key), pa.record_batch({}), rows, list_file=Path(source.key), source=source)

    def name(self, index: int) -> str:
        return f"{self.rows[index]:09}.png"

    def names(self) -> list[str]:
        return [self.name(index) for index in range(len(self))]

    def path(self, index: int) -> Path:
        """For messages."""
        return Path(f"{self.source.key}[{self.rows[index]}]")

    def item(self, index: int, draws: Sequence[int] | None = None) -> Item:
        return self.source.read(int(self.rows[index]), draws)

    def photo(self, index: int, at_least: int | None = None) -> Image.Image:
        return self.item(index).photo

    def hashes(self) -> NDArray[np.uint64]:
        return self.rows.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)  # Steps by the golden ratio spread evenly.

    def own_digests(self) -> NDArray[np.uint64]:
        return self.source.digests[0, self.rows]

    def skipped(self) -> dict[str, int]:
        return {}


def has_masks(images: Listing) -> bool:
    return isinstance(images, Items) and images.source.has_masks


def torch_datasets(
    train: Callable[[], Any] | None, val: Callable[[], Any] | None, own_masks: bool = True, hole: str = "white"
) -> Split:
    """`train` and `val` each make a Dataset. The split is its owner's, so it stays as it is."""

    def side(name: str, make: Callable[[], Any] | None) -> Listing:
        if make is None:
            raise InpaintlabError(f"dataset.{name} is not set. Add +dataset.{name}._target_=YOUR.Dataset")
        return Items.of(Source(f"dataset.{name}", make, MaskRule.of(hole) if own_masks else None))

    rule = "dataset.train and dataset.val"
    return Split(rule, False, lambda: side("train", train), lambda: side("val", val), keeps_duplicates=True)
