"""`inpaintlab status`: where each cell stands."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from inpaintlab.errors import InpaintlabError
from inpaintlab.reporting.gather import find_folders
from inpaintlab.reporting.scores import final_score
from inpaintlab.reporting.variation import as_overrides, varied
from inpaintlab.storage.records import read_record
from inpaintlab.storage.run_folder import RunFolder
from inpaintlab.storage.tables import read_table

HEADER = ("cell", "swept", "state", "step", "score")
KILLED = "Its process ended without a word, as when a scheduler or the kernel kills it."


@dataclass
class Cell:
    folder: Path
    state: str = "missing"
    step: str = ""
    score: str = ""
    reason: str = ""
    settings: dict[str, Any] | None = None


def status_text(roots: Sequence[Path]) -> str:
    cells = [_read(RunFolder(path)) for path in find_folders(roots)]
    runs = [cell for cell in cells if cell.settings]
    swept = {cell.folder: values for cell, values in zip(runs, varied([cell.settings or {} for cell in runs]))}
    base = Path(os.path.commonpath([cell.folder.parent for cell in cells]))
    rows = [
        (
            str(cell.folder.relative_to(base)),
            as_overrides(swept.get(cell.folder, {})),
            cell.state,
            cell.step,
            cell.score,
        )
        for cell in cells
    ]
    widths = [max(map(len, column)) for column in zip(HEADER, *rows)]
    lines = []
    for row, reason in zip([HEADER, *rows], ["reason", *(cell.reason for cell in cells)]):
        lines.append("  ".join([*(text.ljust(width) for text, width in zip(row, widths)), reason]).rstrip())
    return "\n".join(lines)


def _read(folder: RunFolder) -> Cell:
    cell = Cell(folder.path)
    try:
        if folder.config.exists():
            _read_run(folder, cell)
        elif folder.results.exists():  # An evaluation
            metric = next(iter(read_record(folder.results)["metrics"]))
            cell.state, cell.score = "finished", _score(folder, metric)
        elif folder.path.is_file():
            read_record(folder.path)  # A study's list that could not be read.
        elif folder.status()["state"] != "missing":
            folder.settings()
    except (InpaintlabError, KeyError, TypeError, ValueError, StopIteration) as error:
        reason = str(error) if isinstance(error, InpaintlabError) else f"Its records are damaged: {error!r}"
        return Cell(folder.path, "damaged", reason=" ".join(reason.split()))
    return cell


def _read_run(folder: RunFolder, cell: Cell) -> None:
    settings, status = folder.settings(), folder.status()
    varied([settings])  # Settings that lack a key must fail here, in their own cell.
    cell.settings, cell.state, step = settings, status["state"], status["step"] or 0
    if folder.is_being_written():
        cell.state = "running"
        with suppress(InpaintlabError, IndexError):
            step = max(step, int(read_table(folder.path / "metrics.csv")[-1]["step"]))
    elif cell.state == "running":
        cell.state, cell.reason = "killed", KILLED
    elif cell.state == "missing":
        cell.state = "waiting"
    elif cell.state == "failed":
        lines = str(status.get("error")).strip().splitlines() or [""]
        cell.reason = lines[-1] if lines[0].startswith("Traceback") else " ".join(line.strip() for line in lines)
    elif cell.state == "damaged":
        cell.reason = "status.json cannot be read. The same command mends it."
    cell.step, cell.score = f"{step}/{settings['steps']}", _score(folder, settings["monitor"])


def _score(folder: RunFolder, metric: str) -> str:
    score = final_score(folder, metric)
    return "" if score is None else f"{metric} {score:.4g}"
