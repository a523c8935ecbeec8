"""Finding runs and results."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from inpaintlab.errors import InpaintlabError
from inpaintlab.storage.records import read_record
from inpaintlab.storage.run_folder import RunFolder, identity
from inpaintlab.storage.tables import read_table

CELLS = "cells.json"  # A study's list of the folders that it expects.
UNRELATED = ("seed", "protocol.", "test_images", "val_images", "monitor", "dataset.root", "dataset.val_list")


@dataclass(frozen=True)
class Result:
    folder: Path
    record: dict[str, Any]
    settings: dict[str, Any] | None  # Of the training run, where there was one.

    @cached_property
    def per_image(self) -> list[dict[str, str]]:
        return read_table(self.folder / "per_image.csv")

    @cached_property
    def treatment(self) -> dict[str, Any]:
        """All that tells this result from others, except its seed."""
        evaluated = self.record["evaluated"]
        if evaluated.get("name") or not self.settings:
            return {"name": evaluated.get("name") or evaluated["source"]}
        settings = {key: value for key, value in identity(self.settings).items() if not key.startswith(UNRELATED)}
        if settings["init_from"]:  # Each seed starts from its own run.
            settings["init_from"] = re.sub(r"-seed\d+(.*)-\w{8}$", r"\1", Path(settings["init_from"]).name)
        source = Path(evaluated.get("source", "")).name
        weights = source if source.endswith(".ckpt") and source != "last.ckpt" else None
        return settings | {
            "steps": self.settings["steps"],
            "weights": weights,
            "dataset.root": self.settings["dataset"].get("root"),
        }


@dataclass(frozen=True)
class Problem:
    folder: Path
    state: str


def _folders(root: Path) -> Iterator[Path]:
    if root.name == CELLS:
        yield from (root.parent / name for name in read_record(root)["cells"])
        return
    for parent, children, files in os.walk(root if root.is_dir() else root.parent):
        if CELLS in files:
            yield from _folders(Path(parent, CELLS))
        if "results.json" in files or "status.json" in files:
            children[:] = set(children) - {"checkpoints", "samples", "pictures", "inputs", "wandb"}
            yield Path(parent)
        children[:] = sorted(name for name in children if not name.startswith("."))


def gather(roots: Sequence[Path]) -> tuple[list[Result], list[Problem]]:
    """One damaged or failed run is a problem to list, not the end of the report."""
    for root in roots:
        if not root.exists():
            raise InpaintlabError(f"{root} does not exist")
    folders = (folder.resolve() for root in roots for folder in _folders(root))
    results, problems = [], []
    for folder in dict.fromkeys(folders):
        run = RunFolder(folder)
        try:
            status = run.status()
            if run.results.exists() and status["state"] in ("finished", "missing"):
                record = read_record(run.results)
                settings = run.settings() if run.config.exists() else record["evaluated"].get("settings")
                results.append(Result(folder, record, settings))
            else:
                state = {"running": "running or killed"}.get(status["state"], status["state"])
                step = "" if status["step"] is None else f" at step {status['step']}"
                problems.append(Problem(folder, state + step + (f": {status['error']}" if status.get("error") else "")))
        except InpaintlabError as error:
            problems.append(Problem(folder, str(error)))
    if not results and not problems:
        raise InpaintlabError(f"Found no runs or results in {', '.join(map(str, roots))}")
    return results, problems
