"""Finding runs and results, and grouping them: by protocol, then into rows over seeds."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from inpaintlab.errors import InpaintlabError
from inpaintlab.files.records import digest, read_record
from inpaintlab.files.run_folder import RunFolder, differences, identity
from inpaintlab.files.tables import read_table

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
class Row:
    label: str
    results: list[Result]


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


def by_protocol(results: Sequence[Result]) -> dict[str, list[Row]]:
    grouped: dict[str, dict[str, dict[Any, Result]]] = defaultdict(lambda: defaultdict(dict))
    for result in results:
        # A run that was scored twice is still one seed.
        repeat = result.settings["seed"] if result.settings else result.record["evaluated"]["source"]
        grouped[result.record["protocol_id"]][digest(result.treatment)].setdefault(repeat, result)
    tables = {}
    for protocol_id, treatments in grouped.items():
        members = [list(seeds.values()) for seeds in treatments.values()]
        tables[protocol_id] = [
            Row(label, seeds) for label, seeds in zip(_labels([seeds[0] for seeds in members]), members)
        ]
    return tables


def _labels(firsts: list[Result]) -> list[str]:
    """The model, the choices that vary, and then any settings that still tell two rows apart."""
    choices = [result.settings["labels"] for result in firsts if result.settings and "name" not in result.treatment]
    varying = [group for group in (choices[0] if choices else ()) if len({labels[group] for labels in choices}) > 1]

    def short(result: Result) -> str:
        if "name" in result.treatment or not result.settings:
            return result.record["evaluated"].get("name") or Path(result.treatment["name"]).name
        labels = result.settings["labels"]
        named = [f"{group}={labels[group]}" for group in varying if group != "model" and labels[group] != "none"]
        return " ".join([labels["model"], *named])

    shorts = [short(result) for result in firsts]
    labels = []
    for result, name in zip(firsts, shorts):
        twins = [other for other, same in zip(firsts, shorts) if same == name]
        keys = sorted({key for other in twins for key in differences(twins[0].treatment, other.treatment)})
        labels.append(" ".join([name, *(f"{key}={result.treatment.get(key)}" for key in keys)]))
    return labels
