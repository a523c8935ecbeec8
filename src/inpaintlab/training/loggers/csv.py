"""The logger that every run has."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

from lightning.pytorch import loggers
from torch import Tensor

from inpaintlab.storage.tables import StepLog
from inpaintlab.training.loggers.base import LoggedRun


class MetricsFile(loggers.Logger):
    """Writes `metrics.csv`. It gathers a step's values from all sides, and `commit` writes them as one row."""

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
