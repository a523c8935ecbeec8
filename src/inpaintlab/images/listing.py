"""The images under a folder, or some of them."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from inpaintlab.errors import InpaintlabError
from inpaintlab.images.index import SUFFIXES, current_index


@dataclass(frozen=True)
class Listing:
    """Some of the files under a folder, sorted by name.

    The names stay in a memory-mapped table: Python strings would be copied into each forked worker.
    """

    folder: Path
    table: pa.RecordBatch
    rows: NDArray[np.int32]

    def __len__(self) -> int:
        return len(self.rows)

    def name(self, index: int) -> str:
        return os.fsdecode(self.table["name"][int(self.rows[index])].as_py())

    def path(self, index: int) -> Path:
        return self.folder / self.name(index)

    def names(self) -> list[str]:
        return [os.fsdecode(name) for name in self.table["name"].take(self.rows).to_pylist()]

    def hashes(self) -> NDArray[np.uint64]:
        return self._column("hash", np.uint64)

    def shares_key(self) -> NDArray[np.bool_]:
        """Which names differ from another only in their suffix."""
        _, group, counts = np.unique(self.hashes(), return_inverse=True, return_counts=True)
        return counts[group] > 1

    def select(self, chosen: NDArray) -> "Listing":
        return Listing(self.folder, self.table, self.rows[chosen])

    def photos(self) -> "Listing":
        """Without LaMa's `<name>_mask000.png` files."""
        return self.select(self._column("is_mask", np.uint8) == 0)

    def masks(self) -> "Listing":
        """Where LaMa's masks lie beside their photos, only the masks."""
        is_mask = self._column("is_mask", np.uint8) == 1
        return self.select(is_mask) if is_mask.any() else self

    def sample(self, most: int | None) -> "Listing":
        """A fixed, evenly spread subset."""
        if most is None or most >= len(self):
            return self
        return self.select(np.sort(np.argpartition(self.hashes(), most)[:most]))

    def _column(self, name: str, dtype: type) -> NDArray:
        # Array.to_numpy would import pandas where it is installed.
        return np.frombuffer(self.table[name].buffers()[1], dtype, len(self.table))[self.rows]


def list_images(folder: Path) -> Listing:
    if not folder.is_dir():
        raise InpaintlabError(f"{folder} is not a folder" if folder.exists() else f"{folder} does not exist")
    table = current_index(folder)
    if not len(table):
        raise InpaintlabError(f"{folder} holds no images ({', '.join(SUFFIXES)})")
    return Listing(folder, table, np.arange(len(table), dtype=np.int32))
