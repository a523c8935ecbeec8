"""Lightning's loggers, tied to a run folder: a resumed run goes on in the same log, and steps count updates."""

import inspect
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from hydra.utils import get_object
from lightning.pytorch import loggers
from PIL import Image
from torch import Tensor

from inpaintlab.config.builders import build
from inpaintlab.config.schema import Train
from inpaintlab.errors import InpaintlabError
from inpaintlab.storage.run_folder import RunFolder
from inpaintlab.storage.tables import StepLog
from inpaintlab.tracking.contents import test_metrics


@dataclass(frozen=True)
class LoggedRun:
    folder: RunFolder
    settings: Train
    step: int  # At which it starts or resumes.


def in_updates(metrics: Mapping[str, Any], step: int | None) -> tuple[dict[str, Any], int | None]:
    """What comes from `self.log` has an epoch, and a step that counts from 0."""
    if "epoch" in metrics and step is not None:
        return {name: value for name, value in metrics.items() if name != "epoch"}, step + 1
    return dict(metrics), step


class RunLogger(ABC):
    """The loggers that are built with `run=`, and are shown the validation's pictures."""

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        super().log_metrics(*in_updates(metrics, step))  # type: ignore[misc]

    @abstractmethod
    def log_picture(self, picture: Image.Image, step: int) -> None: ...


class FinishingLogger(RunLogger):
    """One that takes the run's settings and its end by itself."""

    @abstractmethod
    def log_parameter_count(self, count: int) -> None: ...

    @abstractmethod
    def finish(self, results: Mapping[str, Any] | None) -> None: ...


class MetricsFile(loggers.Logger):
    """`metrics.csv`. It gathers a step's values from all sides, and `commit` writes them as one row."""

    name, version = "", ""  # type: ignore[assignment]

    def __init__(self, run: LoggedRun) -> None:
        super().__init__()
        self.folder, self.table = run.folder, StepLog(run.folder.path / "metrics.csv", run.step or None)
        self.row: dict[str, float] = {}

    @property
    def save_dir(self) -> str:
        return str(self.folder.path)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """The run's config.yaml has them."""

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        numbers = {name: value for name, value in metrics.items() if isinstance(value, (Real, Tensor))}
        self.row |= {name: float(value) for name, value in numbers.items() if name not in ("step", "epoch")}

    def commit(self, step: int) -> None:
        if self.row:
            self.table.append(step, self.row)
        self.row = {}


class TensorBoard(RunLogger, loggers.TensorBoardLogger):  # type: ignore[misc]
    def __init__(self, run: LoggedRun, save_dir: str | None = None, name: str | None = None, **options: Any) -> None:
        # In a folder that runs share, each needs a subfolder. `purge_step` hides what a kill made it do twice.
        defaults: dict[str, Any] = {"version": run.folder.path.name if save_dir else "", "default_hp_metric": False}
        defaults["purge_step"] = run.step + 1 if run.step else 0
        super().__init__(save_dir or run.folder.path / "tensorboard", name or "", **defaults | options)

    def log_picture(self, picture: Image.Image, step: int) -> None:
        self.experiment.add_image("samples", np.array(picture), step, dataformats="HWC")


class MLflow(RunLogger, loggers.MLFlowLogger):  # type: ignore[misc]
    def __init__(self, run: LoggedRun, tracking_uri: str | None = None, **options: Any) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        runs = Path(run.settings.runs)
        runs.mkdir(parents=True, exist_ok=True)
        defaults: dict[str, Any] = {
            "run_name": run.folder.path.name,
            "experiment_name": run.settings.study or "inpaintlab",
        }
        if not (tracking_uri := tracking_uri or os.environ.get("MLFLOW_TRACKING_URI")):
            tracking_uri = f"sqlite:///{runs / 'mlflow.db'}"
            defaults["artifact_location"] = (runs / "mlflow-artifacts").as_uri()
        run_ids = run.folder.status().get("mlflow_ids") or {}
        defaults["run_id"] = run_ids.get(tracking_uri)
        self.is_resumed = tracking_uri in run_ids
        chosen = {name: value for name, value in options.items() if value is not None}
        with FileLock(runs / ".mlflow.lock"):  # A sweep's cells would race to create the database and the experiment.
            super().__init__(tracking_uri=tracking_uri, **defaults | chosen)
            run.folder.update_status(mlflow_ids=run_ids | {tracking_uri: self.run_id})

    def log_hyperparams(self, params: Any) -> None:
        if not self.is_resumed:  # MLflow refuses to change a parameter, and a resume may change `steps`.
            super().log_hyperparams(params)

    def log_picture(self, picture: Image.Image, step: int) -> None:
        self.experiment.log_image(self.run_id, picture, f"samples/step-{step:09}.png")


def build_logger(key: str, part: dict[str, Any], run: LoggedRun) -> loggers.Logger:
    """A logger of another class is built as it is written, in the run folder unless it names a `save_dir`."""
    built: dict[str, Any] = {}
    with suppress(ImportError):  # `build` explains it.
        parameters = inspect.signature(get_object(part["_target_"])).parameters
        if part["_target_"].startswith(__package__):
            built["run"] = run
        elif "save_dir" in parameters and part.get("save_dir") is None:
            built["save_dir"] = str(run.folder.path)
    logger = build(part, key, **built)
    if not isinstance(logger, loggers.Logger):
        raise InpaintlabError(f"{key} ({part['_target_']}) is not a logger of lightning.pytorch")
    if not isinstance(logger, FinishingLogger):
        logger.log_hyperparams(run.settings.model_dump())
    return logger


def finish_loggers(unfinished: list[loggers.Logger], results: Mapping[str, Any] | None) -> None:
    """Empties the list. Lightning has finalised them after the last step, but the test came later."""
    while unfinished:
        logger = unfinished.pop()
        if isinstance(logger, FinishingLogger):
            logger.finish(results)
            continue
        if results:
            logger.log_metrics(test_metrics(results), results["evaluated"]["step"])
        logger.finalize("success" if results else "failed")
        if isinstance(logger, loggers.WandbLogger):  # Or the next cell in this process would log into this run.
            logger.experiment.finish()
