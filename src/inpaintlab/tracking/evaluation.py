"""An evaluation as a W&B run of its own."""

from collections.abc import Mapping
from typing import Any

from inpaintlab.config.identity import Run
from inpaintlab.config.loggers import logger_parts
from inpaintlab.storage.records import digest
from inpaintlab.storage.run_folder import RunFolder
from inpaintlab.tracking import contents
from inpaintlab.tracking.connection import Connection
from inpaintlab.tracking.options import init_arguments, names


def log_evaluation(
    settings: Mapping[str, Any], output: RunFolder, results: Mapping[str, Any], trained: RunFolder | None
) -> None:
    """`trained` is the run whose weights were scored. A repeat of the same test goes into the same W&B run."""
    evaluated = results["evaluated"]
    model = {key: evaluated.get(key) for key in ("kind", "source", "weights", "files", "step")}
    for part in logger_parts(settings["logger"]).values():
        config = {**settings, "evaluated": model}
        if evaluated.get("settings"):
            run = Run.model_validate(evaluated["identity"] | {"settings": evaluated["settings"]})
            config |= {"labels": run.settings["labels"], "seed": run.settings["seed"]}
            config |= {
                "seed_group": contents.seed_group(run),
                "trained_run": trained and trained.status().get("wandb_id"),
            }
        defaults = names(part, output) | {"job_type": "evaluate", "config": config}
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
