"""CSV files."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from inpaintlab.errors import InpaintlabError
from inpaintlab.storage.atomic import sync, write_text


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def csv_text(rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([_as_text(cell) for cell in row] for row in rows)
    return text.getvalue()


def write_table(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    columns = list({column: None for row in rows for column in row})
    write_text(path, csv_text([columns, *([row.get(column) for column in columns] for row in rows)]))


def read_table(path: Path) -> list[dict[str, str]]:
    """A last line that a kill cut short is left out."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise InpaintlabError(f"Cannot read {path}: {error}") from error
    return list(csv.DictReader(io.StringIO(text[: text.rfind("\n") + 1])))


class StepLog:
    """A table with one row for each logged step. Opening it drops the rows past `resumed_step`."""

    def __init__(self, path: Path, resumed_step: int | None) -> None:
        self.path, self.columns = path, ["step"]
        rows = self._rows() if path.exists() and resumed_step is not None else []
        self._rewrite([row for row in rows if row["step"] <= resumed_step])

    def _rows(self) -> list[dict[str, Any]]:
        return [
            {key: (int if key == "step" else float)(cell) for key, cell in row.items() if cell}
            for row in read_table(self.path)
        ]

    def _rewrite(self, rows: list[dict[str, Any]]) -> None:
        self.columns = list({column: None for row in [["step"], *rows] for column in row})
        self.last_step = rows[-1]["step"] if rows else None
        write_text(self.path, csv_text([self.columns, *(map(row.get, self.columns) for row in rows)]))  # type: ignore[list-item]

    def append(self, step: int, values: Mapping[str, float]) -> None:
        row = {"step": step, **values}
        if step == self.last_step:
            *earlier, last = self._rows()
            self._rewrite([*earlier, last | row])
            return
        if not set(row) <= set(self.columns):
            self._rewrite([*self._rows(), row])
            return
        self.last_step = step
        with self.path.open("a") as file:
            file.write(csv_text([[row.get(column) for column in self.columns]]))

    def sync(self) -> None:
        sync(self.path)
