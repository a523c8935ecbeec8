"""`inpaintlab status`: where each cell stands."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from inpaintlab.config.schema import Train
from inpaintlab.errors import InpaintlabError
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
    folder: Path
    state: str = "missing"
    step: str = ""
    score: str = ""
    reason: str = ""
    settings: Train | None = None


def status_text(roots: Sequence[Path]) -> str:
    cells = [_read(RunFolder(path)) for path in find_folders(roots)]
    runs = {cell.folder: cell.settings for cell in cells if cell.settings}
    swept = dict(zip(runs, varied(list(runs.values()))))
    base = Path(os.path.commonpath([cell.folder.parent for cell in cells]))
    columns: dict[str, list[str]] = {
        "cell": [str(cell.folder.relative_to(base)) for cell in cells],
        "name": [(cell.settings and cell.settings.name) or "" for cell in cells],
        "swept": [as_overrides(swept.get(cell.folder, {})) for cell in cells],
        "state": [cell.state for cell in cells],
        "step": [cell.step for cell in cells],
        "score": [cell.score for cell in cells],
        "notes": [" ".join(((cell.settings and cell.settings.notes) or "").split()) for cell in cells],
        "reason": [cell.reason for cell in cells],
    }
    shown = [[title, *texts] for title, texts in columns.items() if any(texts) or title not in ("name", "notes")]
    widths = [max(map(len, column)) for column in shown]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in zip(*shown))


def _read(folder: RunFolder) -> Cell:
    cell = Cell(folder.path)
    try:
        if folder.config.exists() and (holds(folder.config, b"format_version: ") or not folder.results.exists()):
            _read_run(folder, cell)
        elif folder.results.exists():  # An evaluation
            metric = next(iter(read_record(folder.results)["metrics"]))
            cell.state, cell.score = "finished", _score(folder, metric)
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
    cell.step, cell.score = f"{step}/{settings.steps}", _score(folder, settings.monitor)


def _score(folder: RunFolder, metric: str) -> str:
    score = final_score(folder, metric)
    return "" if score is None else f"{metric} {score:.4g}"
