"""`inpaintlab status`: where each cell stands."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from inpaintlab.config.schema import Train
from inpaintlab.errors import InpaintlabError
from inpaintlab.metrics import names
from inpaintlab.reporting.gather import find_folders
from inpaintlab.reporting.variation import as_overrides, varied
from inpaintlab.runs.folder import RunFolder
from inpaintlab.runs.record import settings_of
from inpaintlab.runs.scores import final_score
from inpaintlab.storage.ownership import holds
from inpaintlab.storage.records import read_record
from inpaintlab.storage.tables import read_table

KILLED = "Its process ended without a word, as when a scheduler or the kernel kills it."


@dataclass
class Cell:
    """One run or evaluation. `score` is its test's or its latest validation's, and `best_score` that of best.ckpt."""

    folder: Path
    state: str = "missing"
    step: int | None = None
    metric: str | None = None
    higher_is_better: bool = True
    score: float | None = None
    best_step: int | None = None
    best_score: float | None = None
    reason: str = ""
    settings: Train | None = None

    @property
    def name(self) -> str:
        return (self.settings and self.settings.name) or ""


def read_cells(roots: Sequence[Path], sort: str | None = None) -> list[Cell]:
    """Read every cell under the roots. `sort` is best, score, name, state or step. Cells without a value come last."""
    cells = [_read(RunFolder(path)) for path in find_folders(roots)]
    metrics = sorted({str(cell.metric) for cell in cells if cell.score is not None})
    if sort in ("best", "score") and len(metrics) > 1:
        raise InpaintlabError(f"These cells are judged by {' and '.join(metrics)}, so their scores cannot be sorted")

    def rank(cell: Cell) -> Any:
        if sort in ("name", "state"):
            return (cell.name or cell.folder.name) if sort == "name" else cell.state
        value = cell.step if sort == "step" else cell.best_score if sort == "best" else cell.score
        return math.inf if value is None else -value if cell.higher_is_better or sort == "step" else value

    return sorted(cells, key=rank) if sort else cells


def _swept(cells: Sequence[Cell]) -> dict[Path, dict[str, Any]]:
    runs = {cell.folder: cell.settings for cell in cells if cell.settings}
    return dict(zip(runs, varied(list(runs.values()))))


def as_records(cells: Sequence[Cell]) -> list[dict[str, Any]]:
    """The cells as plain values, for JSON."""
    swept, facts = _swept(cells), ("state", "step", "metric", "score", "best_step", "best_score")
    return [
        {"folder": str(cell.folder), "name": cell.name or None, "swept": swept.get(cell.folder, {})}
        | {key: getattr(cell, key) for key in facts}
        | {key: getattr(cell.settings, key, None) for key in ("steps", "notes")}
        | {"reason": cell.reason or None}
        for cell in cells
    ]


def status_text(cells: Sequence[Cell]) -> str:
    swept = _swept(cells)
    base = Path(os.path.commonpath([cell.folder.parent for cell in cells]))
    columns: dict[str, list[str]] = {
        "cell": [str(cell.folder.relative_to(base)) for cell in cells],
        "name": [cell.name for cell in cells],
        "swept": [as_overrides(swept.get(cell.folder, {})) for cell in cells],
        "state": [cell.state for cell in cells],
        "step": [f"{cell.step}/{cell.settings.steps}" if cell.settings else "" for cell in cells],
        "score": ["" if cell.score is None else f"{cell.metric} {cell.score:.4g}" for cell in cells],
        "best_val": ["" if cell.best_score is None else f"{cell.best_score:.4g} at {cell.best_step}" for cell in cells],
        "notes": [" ".join(((cell.settings and cell.settings.notes) or "").split()) for cell in cells],
        "reason": [cell.reason for cell in cells],
    }
    optional = "name", "best_val", "notes"
    shown = [[title, *texts] for title, texts in columns.items() if any(texts) or title not in optional]
    widths = [max(map(len, column)) for column in shown]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in zip(*shown))


def _read(folder: RunFolder) -> Cell:
    cell = Cell(folder.path)
    try:
        if folder.config.exists() and (holds(folder.config, b"format_version: ") or not folder.results.exists()):
            _read_run(folder, cell)
        elif folder.results.exists():  # An evaluation
            metric = next(iter(read_record(folder.results)["metrics"]))
            cell.state, cell.metric, cell.score = "finished", metric, final_score(folder, metric)
            cell.higher_is_better = metric in names.HIGHER_IS_BETTER
        elif folder.path.is_file():
            read_record(folder.path)  # A study's list that could not be read.
        elif folder.status().state != "missing":
            folder.read_settings()
    except (InpaintlabError, KeyError, TypeError, ValueError, StopIteration) as error:
        reason = str(error) if isinstance(error, InpaintlabError) else f"Its records are damaged: {error!r}"
        return Cell(folder.path, "damaged", reason=" ".join(reason.split()))
    return cell


def _read_run(folder: RunFolder, cell: Cell) -> None:
    settings, status = settings_of(folder), folder.status()
    cell.settings, cell.state, step = settings, status.state, status.step or 0
    if folder.is_being_written():
        cell.state = "running"
        with suppress(InpaintlabError, IndexError):
            step = max(step, int(read_table(folder.path / "metrics.csv")[-1]["step"]))
    elif cell.state == "running":
        cell.state, cell.reason = "killed", KILLED
    elif cell.state == "missing":
        cell.state = "waiting"
    elif cell.state == "failed":
        lines = str(status.error).strip().splitlines() or [""]
        cell.reason = lines[-1] if lines[0].startswith("Traceback") else " ".join(line.strip() for line in lines)
    elif cell.state == "damaged":
        cell.reason = "status.json cannot be read. The same command mends it."
    extra = (settings.protocol.extra_metrics or {}).get(settings.monitor)
    cell.higher_is_better = extra.higher_is_better if extra else settings.monitor in names.HIGHER_IS_BETTER
    cell.step, cell.metric, cell.score = step, settings.monitor, final_score(folder, settings.monitor)
    with suppress(InpaintlabError, KeyError, ValueError, TypeError):
        rows = (row for row in read_table(folder.path / "metrics.csv") if int(row["step"]) == status.best_step)
        for score in filter(None, (names.value_of(settings.monitor, row, "val/") for row in rows)):
            cell.best_step, cell.best_score = status.best_step, float(score)
