"""An evaluation as a W&B run of its own."""

from collections.abc import Mapping
from typing import Any

from inpaintlab.config.loggers import logger_components
from inpaintlab.config.schema import Evaluate
from inpaintlab.runs.folder import RunFolder
from inpaintlab.runs.record import Run
from inpaintlab.storage.records import digest
from inpaintlab.tracking import contents
from inpaintlab.tracking.connection import Connection
from inpaintlab.tracking.options import default_names, init_arguments


def log_evaluation(settings: Evaluate, results: Mapping[str, Any], trained: RunFolder | None) -> None:
    """Send an evaluation to W&B. `trained` is the run that was scored. A repeat goes into the same W&B run."""
    output = RunFolder(settings.folder)
    model = {key: results["evaluated"].get(key) for key in ("kind", "source", "weights", "files", "step")}
    for part in logger_components(settings.logger).values():
        config = settings.model_dump() | {"evaluated": model}
        if trained:
            run = Run.read(trained)
            config |= {"labels": run.settings.labels, "seed": run.settings.seed}
            config |= {"seed_group": contents.seed_group(run), "trained_run": trained.status().wandb_id}
        defaults = default_names(part, output) | {"job_type": "evaluate", "config": config}
        defaults["id"] = digest([str(output.path), model, results["protocol_id"]])[:12]
        connection = Connection(init_arguments(part, defaults))
        try:
            connection.open()
            _send(connection, output, results)
            if connection.reopen(is_final=False):
                _send(connection, output, results)
        finally:
            connection.leave()


def _send(connection: Connection, output: RunFolder, results: Mapping[str, Any]) -> None:
    connection.send(lambda run: contents.log_scores(run, results))
    connection.send(lambda run: contents.log_pictures(run, output))
    connection.close(exit_code=0)
