"""What the loggers of a run have in common: they know its folder, and their steps count generator updates."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from PIL import Image

from inpaintlab.config.schema import Train
from inpaintlab.runs.folder import RunFolder


@dataclass(frozen=True)
class LoggedRun:
    folder: RunFolder
    settings: Train
    step: int  # At which it starts or resumes.


def in_updates(metrics: Mapping[str, Any], step: int | None) -> tuple[dict[str, Any], int | None]:
    """Count a row's step in updates. What comes from `self.log` has an epoch, and a step that counts from 0."""
    if "epoch" in metrics and step is not None:
        return {name: value for name, value in metrics.items() if name != "epoch"}, step + 1
    return dict(metrics), step


class RunLogger(ABC):
    """A logger that is built with `run=`, and is shown the validation's pictures."""

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        super().log_metrics(*in_updates(metrics, step))  # type: ignore[misc]

    @abstractmethod
    def log_picture(self, picture: Image.Image, step: int) -> None: ...


class FinishingLogger(RunLogger):
    """A logger that records the run's settings and its end by itself."""

    @abstractmethod
    def log_parameter_count(self, count: int) -> None: ...

    @abstractmethod
    def finish(self, results: Mapping[str, Any] | None) -> None: ...
