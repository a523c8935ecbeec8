"""A job is one cell: a command with resolved settings and a folder of its own."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

from inpaintlab.commands.config import Settings, compose
from inpaintlab.commands.overrides import expand, key_of
from inpaintlab.config import schema as schemas
from inpaintlab.errors import InpaintlabError
from inpaintlab.storage.run_folder import RunFolder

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
        try:
            if self.settings.get("trainer", {}).get("fast_dev_run"):
                return False
            if self.command != "train" or not RunFolder(self.folder).has_finished(self.settings["steps"]):
                return False
        except InpaintlabError:  # The cell will fail on it by itself.
            return False
        from inpaintlab.commands.resuming import is_same_run

        return is_same_run(RunFolder(self.folder), self.settings, thorough=True)

    def state(self) -> str:
        try:
            status = RunFolder(self.folder).status()
        except InpaintlabError:
            return "damaged"
        if status["state"] == "finished" and not self.is_finished():
            return f"{'changed' if status['step'] == self.settings['steps'] else 'unfinished'} at step {status['step']}"
        stopped = status["state"] != "finished" and status["step"] is not None
        return status["state"] + (f" at step {status['step']}" if stopped else "")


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
        jobs.append(Job(command, settings, cell, config_dir, launcher))
    if not jobs and len({message for _, message in problems}) == 1:
        raise InpaintlabError(problems[0][1])
    if key := FOLDER_KEYS.get(command):
        _give_folders([job.settings for job in jobs if multirun or job.settings[key] is None], key, swept)
    return jobs, [f"{cell}: {message}" for cell, message in problems]


def _give_folders(cells: list[Settings], key: str, swept: set[str]) -> None:
    from inpaintlab.commands.folders import RunFinder, output_folder

    folders = RunFinder(swept).folders(cells) if key == "run_dir" else [output_folder(cell, swept) for cell in cells]
    for settings, folder in zip(cells, folders):
        settings[key] = str(folder)


def plan_from(command: str, arguments: argparse.Namespace) -> tuple[list[Job], list[str]]:
    """With --cfg, prints the cells' settings and leaves none to run."""
    jobs, problems = plan(command, arguments.overrides, arguments.multirun, arguments.config_dir)
    if arguments.cfg:
        print(yaml.safe_dump_all([job.settings for job in jobs], sort_keys=False, default_flow_style=None), end="")
        return [], problems
    return jobs, problems
