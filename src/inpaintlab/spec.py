"""`JobSpec`: all that a job needs, decided when it is planned. Nothing after planning reads a config file."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

from inpaintlab.config.overrides import Overrides
from inpaintlab.config.schema import Evaluate, Train
from inpaintlab.runs.code import Sources
from inpaintlab.runs.identity import RunIdentity

LauncherKind = Literal["basic", "gpus", "submitit_local", "slurm", "other"]


@dataclass(frozen=True)
class Launcher:
    """Where a job runs, and what it asks for there.

    Attributes:
        name: The option of `hydra/launcher`, for messages.
        options: `hydra.launcher`, resolved.
        warning_seconds: How long before its time limit the job is told to stop.
    """

    kind: LauncherKind
    name: str
    options: dict[str, Any]
    warning_seconds: float | None = None


@dataclass(frozen=True)
class JobSpec:
    """One cell of a command: a training run or an evaluation.

    Attributes:
        identity: None for a job that keeps no run, such as an evaluation or a `fast_dev_run`.
        sources: The source of its plug-ins. Its ranks import this copy, and not the files.
        hydra: Hydra's own settings, only to restore `HydraConfig`, its callbacks and its logging.
        swept: This cell's value of each swept key, as it was typed.
    """

    settings: Train | Evaluate
    launcher: Launcher
    hydra: dict[str, Any]
    overrides: Overrides
    swept: dict[str, str] = field(default_factory=dict)
    identity: RunIdentity | None = None
    sources: Sources = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        return self.settings.folder

    @property
    def is_dev_run(self) -> bool:
        return isinstance(self.settings, Train) and self.settings.is_dev_run

    @property
    def training(self) -> Train:
        """The settings of a job that is known to train."""
        assert isinstance(self.settings, Train)
        return self.settings

    def with_settings(self, **changes: Any) -> Self:
        settings = self.settings.model_copy(update=changes)
        return replace(self, settings=settings, identity=self.identity and self.identity.replaced(settings=settings))
