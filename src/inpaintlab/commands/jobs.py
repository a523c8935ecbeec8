"""A job is one cell: a command with resolved settings and a folder of its own."""

import argparse
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from inpaintlab.commands.config import Settings, compose
from inpaintlab.commands.overrides import expand, key_of
from inpaintlab.config import schema as schemas
from inpaintlab.errors import InpaintlabError
from inpaintlab.storage.records import digest, flatten
from inpaintlab.storage.run_folder import OPERATIONAL, RunFolder, identity

SCHEMAS: dict[str, type[schemas.Common]] = {
    "train": schemas.Train,
    "check": schemas.Check,
    "evaluate": schemas.Evaluate,
    "benchmark": schemas.Benchmark,
}
FOLDER_KEYS = {"train": "run_dir", "check": "run_dir", "evaluate": "output"}


@dataclass(frozen=True)
class Job:
    command: str
    settings: Settings
    overrides: list[str]
    config_dir: Path | None
    launcher: str

    @property
    def folder(self) -> Path:
        return Path(self.settings[FOLDER_KEYS[self.command]])

    def is_finished(self) -> bool:
        return self.command == "train" and RunFolder(self.folder).is_finished(self.settings)

    def state(self) -> str:
        status = RunFolder(self.folder).status()
        if status["state"] == "finished" and not self.is_finished():
            return f"unfinished at step {status['step']}"
        stopped = status["state"] != "finished" and status["step"] is not None
        return status["state"] + (f" at step {status['step']}" if stopped else "")


def _folder_name(settings: dict[str, Any], swept: set[str]) -> str:
    """Readable choices, then a hash of all that decides the result. It stays the same as a sweep grows."""
    if "labels" in settings:
        words = [label for label in settings["labels"].values() if label != "none"] + [f"seed{settings['seed']}"]
    else:
        source = settings["baseline"] or Path(settings["checkpoint"] or settings["predictions"] or "inputs").name
        words = [source[:80], settings["protocol"]["name"]]
    # These are not in the hash, and cells that differ only in them still need a folder each.
    values = dict(flatten(settings))
    unhashed = sorted(key for key in swept if key.split(".")[0] in OPERATIONAL)
    words += [f"{key}{str(values.get(key, values.get(f'{key}.name')))[-40:]}" for key in unhashed]
    hashed = identity({key: value for key, value in settings.items() if key not in ("output", "check_images")})
    return re.sub(r"[^\w.+-]", "_", "-".join([*words, digest(hashed)[:8]]))


def plan(
    command: str, overrides: Sequence[str], multirun: bool, config_dir: Path | None
) -> tuple[list[Job], list[str]]:
    """The cells whose settings are sound, and a message for each of the others."""
    cells, swept = expand(overrides, multirun)
    jobs, problems = [], []
    for cell in cells:
        try:
            raw, launcher = compose(command, cell, config_dir)
            settings = schemas.validate(SCHEMAS[command], raw).model_dump()
        except InpaintlabError as error:
            problems.append((" ".join(item for item in cell if key_of(item) in swept), str(error)))
            continue
        if (key := FOLDER_KEYS.get(command)) and (multirun or settings[key] is None):
            settings[key] = str(Path(settings[key] or settings["runs"], _folder_name(settings, swept)))
        jobs.append(Job(command, settings, cell, config_dir, launcher))
    if not jobs and len({message for _, message in problems}) == 1:
        raise InpaintlabError(problems[0][1])
    return jobs, [f"{cell}: {message}" for cell, message in problems]


def plan_from(command: str, arguments: argparse.Namespace) -> tuple[list[Job], list[str]]:
    """With --cfg, prints the cells' settings and leaves none to run."""
    jobs, problems = plan(command, arguments.overrides, arguments.multirun, arguments.config_dir)
    if arguments.cfg:
        print(yaml.safe_dump_all([job.settings for job in jobs], sort_keys=False, default_flow_style=None), end="")
        return [], problems
    return jobs, problems
