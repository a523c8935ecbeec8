"""`per_image.csv` as arrays. A sweep's runs share their cases, so each holds only its own numbers."""

import hashlib
import io
from dataclasses import dataclass, field
from functools import cached_property
from weakref import WeakValueDictionary

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from inpaintlab.errors import InpaintlabError
from inpaintlab.images.index import hash_of, key_of
from inpaintlab.runs.folder import RunFolder

OF_A_CASE = {"image": pa.string(), "mask_set": pa.string(), "hole_ratio": pa.float64()}


class CaseList:
    """The cases that were scored. `ids` stand for their pixels and masks, where case_ids.txt has them."""

    def __init__(self, table: pa.Table, ids: list[bytes]) -> None:
        self._images = table["image"]
        self.mask_sets, self.hole_ratios = np.array(table["mask_set"].to_pylist()), _numbers(table["hole_ratio"])
        self.ids = np.array(ids) if len(ids) == len(table) else None
        self._members: dict[tuple[str, bool], NDArray] = {}

    @cached_property
    def names(self) -> NDArray:
        pairs = zip(self._images.to_pylist(), self.hole_ratios)
        return np.array([hash_of(f"{key_of(image)} {ratio}") for image, ratio in pairs], np.uint64)

    def keys(self, by_id: bool) -> NDArray:
        return self.ids if by_id and self.ids is not None else self.names

    def members(self, mask_set: str, by_id: bool) -> NDArray:
        """The rows of one mask set, in the order of their keys."""
        if (mask_set, by_id) not in self._members:
            rows = np.flatnonzero(self.mask_sets == mask_set)
            self._members[mask_set, by_id] = rows[self.keys(by_id)[rows].argsort(kind="stable")]
        return self._members[mask_set, by_id]


@dataclass
class CaseScores:
    cases: CaseList
    values: dict[str, NDArray]  # NaN where a case has none.
    own_names: dict[str, str] = field(default_factory=dict)  # Of the mask sets that a report has renamed.

    def scored(self, metric: str, mask_set: str, band: tuple[float, float], by_id: bool) -> tuple[NDArray, NDArray]:
        """The keys and the values of the cases whose hole ratio lies in the band."""
        rows = self.cases.members(self.own_names.get(mask_set, mask_set), by_id)
        ratios = self.cases.hole_ratios[rows]
        rows = rows[(band[0] < ratios) & (ratios <= band[1]) & ~np.isnan(self.values[metric][rows])]
        return self.cases.keys(by_id)[rows], self.values[metric][rows]


_lists: WeakValueDictionary[bytes, CaseList] = WeakValueDictionary()


def _numbers(column: pa.ChunkedArray) -> NDArray:
    return np.array(column.cast(pa.float64()))


def read_case_scores(folder: RunFolder, expected: int) -> CaseScores:
    """A last line that a kill cut short is left out."""
    path, ids_path = folder.per_image, folder.path / "case_ids.txt"
    try:
        content, ids = path.read_bytes(), ids_path.read_bytes() if ids_path.exists() else b""
        table = pyarrow.csv.read_csv(
            io.BytesIO(content[: content.rfind(b"\n") + 1]),
            parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True),
            convert_options=pyarrow.csv.ConvertOptions(column_types=OF_A_CASE),
        )
        if len(table) < expected:
            raise InpaintlabError(f"{path} is cut short")
        if not set(OF_A_CASE) <= set(table.column_names):
            raise InpaintlabError(f"{path} lacks some of its columns")
        values = {name: _numbers(table[name]) for name in table.column_names if name not in OF_A_CASE}
    except (OSError, pa.ArrowException) as error:
        raise InpaintlabError(f"Cannot read {path}: {error}") from error
    pyarrow.csv.write_csv(table.select(list(OF_A_CASE)), described := io.BytesIO())
    key = hashlib.sha256(described.getvalue() + ids).digest()
    cases = _lists[key] = _lists.get(key) or CaseList(table, ids.split())
    return CaseScores(cases, values)
