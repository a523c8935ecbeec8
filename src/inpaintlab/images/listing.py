"""The images under a folder, or some of them."""

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image

from inpaintlab.errors import InpaintlabError
from inpaintlab.images.decoding import read_photo
from inpaintlab.images.formats import is_image_name
from inpaintlab.images.index import current_index
from inpaintlab.images.layouts import MASK, OTHER
from inpaintlab.images.lists import index_of_list, rows_in_list
from inpaintlab.images.value_range import ValueRange
from inpaintlab.storage.records import abridge


@dataclass(frozen=True)
class Listing:
    """Some of the files under a folder, sorted by name.

    The names stay in a memory-mapped table: Python strings would be copied into each forked worker.
    """

    folder: Path
    table: pa.RecordBatch
    rows: NDArray[np.int32]
    left_out: tuple[tuple[str, int], ...] = ()  # Why images were passed over, and how many.
    list_file: Path | None = None  # Where a list named the images, `folder` is only the deepest that holds them all.
    value_range: ValueRange = None  # Of the photos that have more than 8 bits.

    def __len__(self) -> int:
        return len(self.rows)

    def name(self, index: int) -> str:
        return os.fsdecode(self.table["name"][int(self.rows[index])].as_py())

    def path(self, index: int) -> Path:
        return self.folder / self.name(index)

    def photo(self, index: int, at_least: int | None = None) -> Image.Image:
        return read_photo(self.path(index), at_least, value_range=self.value_range)

    def names(self) -> list[str]:
        # Given NumPy's array, pyarrow would import pandas where it is installed.
        rows = pa.Array.from_buffers(
            pa.int32(), len(self), [None, pa.py_buffer(np.ascontiguousarray(self.rows, np.int32))]
        )
        return [os.fsdecode(name) for name in self.table["name"].take(rows).to_pylist()]

    def hashes(self) -> NDArray[np.uint64]:
        return self._column("hash", np.uint64)

    def own_digests(self) -> NDArray[np.uint64] | None:
        """Of images that are no files."""
        return None

    def shares_key(self) -> NDArray[np.bool_]:
        """Which names differ from another only in their suffix."""
        _, group, counts = np.unique(self.hashes(), return_inverse=True, return_counts=True)
        return counts[group] > 1

    def owners(self) -> NDArray[np.uint64]:
        """The hash of the photo that each file's name or place makes it a mask of, or 0."""
        return self._column("owner", np.uint64)

    def stated_pairs(self) -> list[list[str]]:
        """Return each photo's real path and its mask's name, if these masks come from a table that has both."""
        return json.loads(self.table.schema.metadata[b"pairs"]) if self.list_file and self.table.schema.metadata else []

    def select(self, chosen: NDArray) -> "Listing":
        return replace(self, rows=self.rows[chosen])

    def without(self, unwanted: NDArray[np.bool_], reason: str) -> "Listing":
        """Like `select`, but `skipped` counts the others."""
        if not unwanted.any():
            return self
        return replace(self, rows=self.rows[~unwanted], left_out=(*self.left_out, (reason, int(unwanted.sum()))))

    def photos(self) -> "Listing":
        """Without LaMa's `<name>_mask000.png` files, and without the folders that lie beside an `images/`."""
        photos = self.without(self.has_role(MASK), "masks")
        return photos.without(photos.has_role(OTHER), "in other folders beside images/ and masks/")

    def masks(self) -> "Listing":
        """Where masks lie beside their photos, or in a `masks/` beside `images/`, only the masks."""
        is_mask = self.has_role(MASK)
        return self.without(~is_mask, "photos") if is_mask.any() else self

    def without_masks_in(self, masks: Path) -> "Listing":
        """Without the file or the subfolder that the user has named as the masks."""
        return self if self.list_file else self.without(self.lie_in(masks), "masks")

    def lie_in(self, place: Path) -> NDArray[np.bool_]:
        """Which images are at `place`, where that is a file or a subfolder of their folder."""
        for folder, inner in ((self.folder, place), (self.folder.resolve(), place.resolve())):  # It may be a link.
            if folder in inner.parents and ".." not in inner.parts:
                start = f"{inner.relative_to(folder).as_posix()}/"
                return np.array([f"{name}/".startswith(start) for name in self.names()], bool)
        return np.zeros(len(self), bool)

    def has_role(self, role: int) -> NDArray[np.bool_]:
        return self._column("role", np.uint8) == role

    def in_list(self, path: Path) -> NDArray[np.bool_]:
        """Which of the images a list names. All that it names must be among them."""
        chosen = np.zeros(len(self), bool)
        chosen[rows_in_list(path, self.folder, self.names())] = True
        return chosen

    def skipped(self) -> dict[str, int]:
        """How many files were passed over, for each reason. A hidden folder counts as one."""
        return dict(self.left_out) | json.loads(self.table.schema.metadata[b"skipped"])

    def skipped_note(self) -> str | None:
        """A line for the terminal, if anything was skipped."""
        if not (counts := self.skipped()):
            return None
        reasons = abridge([f"{count:,} {reason}" for reason, count in counts.items()], 8)
        return f"Skipped {sum(counts.values()):,} of the files in {self.folder}: {reasons}"

    def sample(self, most: int | None) -> "Listing":
        """A fixed, evenly spread subset."""
        if most is None or most >= len(self):
            return self
        return self.select(np.sort(np.argpartition(self.hashes(), most)[:most]))

    def _column(self, name: str, dtype: type) -> NDArray:
        # Array.to_numpy would import pandas where it is installed.
        return np.frombuffer(self.table[name].buffers()[1], dtype, len(self.table))[self.rows]


def is_list(path: Path) -> bool:
    """Whether a path is a text file, as a list of images is."""
    if not path.is_file() or is_image_name(path.name):
        return False
    with path.open("rb") as file:
        start = file.read(1024)
    return b"\0" not in start or start.startswith((b"\xff\xfe", b"\xfe\xff"))


def list_images(source: Path, masks: bool = False) -> Listing:
    """The images under a folder, or those that a list names. `masks` takes a table's column of masks."""
    if is_list(source):
        table = index_of_list(source, masks)
        folder = Path(json.loads(table.schema.metadata[b"root"]))
    elif source.is_dir():
        table, folder = current_index(source), source
    else:
        raise InpaintlabError(f"{source} is not a folder or a list" if source.exists() else f"{source} does not exist")
    listing = Listing(
        folder, table, np.arange(len(table), dtype=np.int32), list_file=None if source.is_dir() else source
    )
    if not len(listing):
        raise InpaintlabError(". ".join(filter(None, [f"{source} holds no images", listing.skipped_note()])))
    return listing
