"""Finding runs and results."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from inpaintlab.errors import InpaintlabError
from inpaintlab.progress import bar
from inpaintlab.reporting.case_scores import CaseScores, read_case_scores
from inpaintlab.runs.folder import SET_ASIDE, RunFolder
from inpaintlab.runs.record import Model, Run
from inpaintlab.storage.records import read_record

CELLS = "cells.json"  # A study's list of the folders that it expects.
REQUIRED = {"protocol_id", "n", "metrics", "intervals", "unavailable", "mask_sets", "protocol", "evaluated", "flagged"}


@dataclass
class Result:
    folder: Path
    record: dict[str, Any]
    model: Model
    per_image: CaseScores | None = None  # None if it could not be read.
    repeats: list["Result"] = field(default_factory=list)  # The same result, found again, perhaps with other metrics.

    @property
    def name(self) -> str | None:
        return self.record["evaluated"].get("name")

    @property
    def seed(self) -> int | None:
        return self.model.run.settings.seed if self.model.run else None

    @property
    def is_of_its_run(self) -> bool:
        """The test at the end of training, as opposed to an evaluation."""
        return "source" not in self.record["evaluated"]


@dataclass(frozen=True)
class Problem:
    folder: Path
    state: str


@dataclass
class Found:
    results: list[Result] = field(default_factory=list)
    failed: list[Problem] = field(default_factory=list)
    left_out: list[Problem] = field(default_factory=list)


def _folders(root: Path) -> Iterator[Path]:
    if root.name == CELLS:
        yield from (root.parent / name for name in read_record(root)["cells"])
        return
    for parent, children, files in os.walk(root if root.is_dir() else root.parent):
        if CELLS in files:
            try:
                yield from _folders(Path(parent, CELLS))
            except InpaintlabError:  # The cells that exist are found without it.
                yield Path(parent, CELLS)
        if "results.json" in files or "status.json" in files or RunFolder(Path(parent)).is_run():
            children[:] = set(children) - {"checkpoints", "samples", "pictures", "inputs", "wandb", "source", SET_ASIDE}
            yield Path(parent)
        children[:] = sorted(name for name in children if not name.startswith("."))


def _model(folder: RunFolder, evaluated: dict[str, Any]) -> Model:
    run = None
    if folder.config.exists() and "source" not in evaluated:
        run = Run.read(folder)
    elif evaluated.get("settings"):
        trained = RunFolder.around(Path(evaluated["source"]))
        run = Run.of_record(evaluated["settings"], evaluated.get("identity") or {}, trained)
    source = evaluated.get("source", str(folder.weights))
    digest = source if evaluated["kind"] == "baseline" else evaluated.get("weights") or evaluated.get("files")
    return Model(source=source, digest=digest, step=evaluated.get("step"), run=run)


def _read(folder: RunFolder, found: Found) -> None:
    status = folder.status()
    if folder.path.name == CELLS:
        read_record(folder.path)
    if not folder.results.exists() or status.state not in ("finished", "missing", "damaged"):
        state = "running or killed" if status.state == "running" else status.state
        state = "waiting" if state == "missing" and folder.config.exists() else state
        step = "" if status.step is None else f" at step {status.step}"
        raise InpaintlabError(state + step + (f": {status.error}" if status.error else ""))
    record = read_record(folder.results)
    if missing := REQUIRED - set(record):
        raise InpaintlabError(f"{folder.results} has no {min(missing)}")
    result = Result(folder.path, record, _model(folder, record["evaluated"]))
    try:
        result.per_image = read_case_scores(folder, sum(group["n"] for group in record["mask_sets"].values()))
    except InpaintlabError as error:
        found.left_out.append(Problem(folder.path, f"its scores for each image, so it is not compared: {error}"))
    found.results.append(result)


def find_folders(roots: Sequence[Path]) -> list[Path]:
    """Those of runs and results, and those that a study expects."""
    for root in roots:
        if not root.exists():
            raise InpaintlabError(f"{root} does not exist")
    folders = dict.fromkeys(folder.resolve() for root in roots for folder in _folders(root))
    if not folders:
        raise InpaintlabError(f"Found no runs or results in {', '.join(map(str, roots))}")
    return list(folders)


def gather(roots: Sequence[Path]) -> Found:
    """One damaged or failed run is a problem to list, not the end of the report."""
    folders, found = dict.fromkeys(find_folders(roots)), Found()
    for folder in bar(folders, "reading results"):
        for path in sorted((folder / SET_ASIDE).glob("*")):
            if path not in folders:
                found.left_out.append(Problem(folder, f"what was set aside in {SET_ASIDE}/{path.name}"))
        try:
            _read(RunFolder(folder), found)
        except InpaintlabError as error:
            found.failed.append(Problem(folder, str(error)))
        except (KeyError, TypeError, ValueError) as error:
            found.failed.append(Problem(folder, f"its records are damaged: {error!r}"))
    return found
