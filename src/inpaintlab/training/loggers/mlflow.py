"""Lightning's MLflow logger, with one MLflow run for a run folder however often it starts."""

import os
from pathlib import Path
from typing import Any

from filelock import FileLock
from lightning.pytorch import loggers
from PIL import Image

from inpaintlab.training.loggers.base import LoggedRun, RunLogger


class MLflow(RunLogger, loggers.MLFlowLogger):  # type: ignore[misc]
    def __init__(self, run: LoggedRun, tracking_uri: str | None = None, **options: Any) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        runs = Path(run.settings.runs)
        runs.mkdir(parents=True, exist_ok=True)
        defaults: dict[str, Any] = {
            "run_name": run.settings.name or run.folder.path.name,
            "experiment_name": run.settings.study or "inpaintlab",
        }
        if not (tracking_uri := tracking_uri or os.environ.get("MLFLOW_TRACKING_URI")):
            tracking_uri = f"sqlite:///{runs / 'mlflow.db'}"
            defaults["artifact_location"] = (runs / "mlflow-artifacts").as_uri()
        run_ids = run.folder.status().mlflow_ids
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
