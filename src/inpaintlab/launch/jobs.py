"""A job is one cell: a command with resolved settings and a folder of its own."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from inpaintlab.config.overrides import Overrides
from inpaintlab.config.resolve import Settings
from inpaintlab.errors import InpaintlabError
from inpaintlab.reporting.scores import final_score
from inpaintlab.storage.run_folder import RunFolder

FOLDER_KEYS = {"train": "run_dir", "check": "run_dir", "evaluate": "output"}


@dataclass(frozen=True)
class Job:
    command: str
    settings: Settings
    overrides: Overrides = field(default_factory=dict)
    swept: dict[str, str] = field(default_factory=dict)  # This cell's value of each swept key, as it was typed.
    hydra: dict[str, Any] = field(default_factory=dict)  # Hydra's own settings, with the launcher's.

    @property
    def folder(self) -> Path:
        return Path(self.settings[FOLDER_KEYS[self.command]])

    @property
    def launcher(self) -> str:
        """Its class: BasicLauncher, JoblibLauncher, submitit's LocalLauncher and SlurmLauncher, or a plug-in."""
        return self.hydra["launcher"]["_target_"].rpartition(".")[2]

    @property
    def is_dev_run(self) -> bool:
        """Such a job leaves its folder alone."""
        return self.command == "train" and bool(self.settings["trainer"].get("fast_dev_run"))

    @property
    def keeps_a_run(self) -> bool:
        return self.command == "train" and not self.is_dev_run

    def is_finished(self) -> bool:
        try:
            if not self.keeps_a_run or not RunFolder(self.folder).has_finished(self.settings["steps"]):
                return False
        except InpaintlabError:  # The cell will fail on it by itself.
            return False
        from inpaintlab.api.resuming import is_same_run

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

    def score(self) -> float | None:
        """What a sweeper is told about a job that has ended well."""
        return None if self.is_dev_run else final_score(RunFolder(self.folder), metric_of(self.settings))


def metric_of(settings: Any) -> str:
    """Training is judged by its `monitor`, and an evaluation by its protocol's first metric."""
    return settings["monitor"] if "monitor" in settings else settings["protocol"]["metrics"][0]
