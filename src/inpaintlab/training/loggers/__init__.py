"""Lightning's loggers, tied to a run folder: a resumed run goes on in the same log, and steps count updates."""

import inspect
from collections.abc import Mapping
from typing import Any

from lightning.pytorch import loggers

from inpaintlab.builders import build
from inpaintlab.components import Component, find_class, target_of
from inpaintlab.errors import InpaintlabError
from inpaintlab.tracking.contents import test_metrics
from inpaintlab.training.loggers.base import FinishingLogger, LoggedRun, RunLogger
from inpaintlab.training.loggers.csv import MetricsFile
from inpaintlab.training.loggers.mlflow import MLflow
from inpaintlab.training.loggers.tensorboard import TensorBoard
from inpaintlab.training.loggers.wandb import Wandb

__all__ = ["FinishingLogger", "LoggedRun", "MLflow", "MetricsFile", "RunLogger", "TensorBoard", "Wandb"]
__all__ += ["build_logger", "finish_loggers"]


def build_logger(key: str, component: Component, run: LoggedRun) -> loggers.Logger:
    """Build a logger. One that is no `RunLogger` writes into the run folder, unless it names a `save_dir`."""
    built: dict[str, Any] = {}
    if isinstance(kind := find_class(target_of(component)), type) and issubclass(kind, RunLogger):
        built["run"] = run
    elif callable(kind) and "save_dir" in inspect.signature(kind).parameters and component.get("save_dir") is None:
        built["save_dir"] = str(run.folder.path)
    logger = build(component, key, **built)
    if not isinstance(logger, loggers.Logger):
        raise InpaintlabError(f"{key} ({target_of(component)}) is not a logger of lightning.pytorch")
    if not isinstance(logger, FinishingLogger):
        logger.log_hyperparams(run.settings.model_dump())
    return logger


def finish_loggers(unfinished: list[loggers.Logger], results: Mapping[str, Any] | None) -> None:
    """Give the loggers the test's results, close them and empty the list. Lightning closed them before the test."""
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
