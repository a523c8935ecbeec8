"""The launch's side of each cell's W&B run: its sweep or agent, whether it is offline, and what it has not sent."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from inpaintlab.config.loggers import WANDB
from inpaintlab.config.overrides import is_hydras
from inpaintlab.errors import InpaintlabError
from inpaintlab.launch.jobs import FOLDER_KEYS, Job
from inpaintlab.storage.records import digest
from inpaintlab.tracking.connection import has_unsent, sync_advice
from inpaintlab.tracking.options import NOT_ONLINE, client_settings

# Typed otherwise, these continue the same sweep.
NOT_OF_A_SWEEP = ("cluster", "devices", "nodes", "workers", "steps", "restart", "logger", "micro_batch_size")

log = logging.getLogger(__name__)


def prepare_for_wandb(jobs: Sequence[Job], swept: Sequence[str], multirun: bool, config_name: str) -> None:
    """Writes into each job's settings, before its folder is chosen."""
    cells = [(job, part) for job in jobs for part in _wandb_parts(job.settings["logger"])]
    if not cells:
        return
    mode = client_settings().mode
    for job, part in cells:
        if mode in NOT_ONLINE and not part.get("mode"):  # `wandb offline` holds for this folder, which a job may leave.
            part["mode"] = mode
        if agents_sweep := os.environ.get("WANDB_SWEEP_ID"):
            if multirun:
                raise InpaintlabError(
                    "A `wandb agent` gives its command one W&B run, so it cannot run a sweep or study"
                )
            part["sweep"] = {"name": f"sweep-{agents_sweep}", "values": _agents_values()}
            key = FOLDER_KEYS[job.command]  # Two trials may draw the same values, and each must report.
            trial = Path(job.settings["runs"], f"sweep-{agents_sweep}", os.environ.get("WANDB_RUN_ID", ""))
            job.settings[key] = job.settings[key] or str(trial)
        elif multirun:
            values = [f"{key}={value}" for key, value in job.swept.items() if job.hydra["sweep"]["subdir"]]
            part["sweep"] = {"name": _sweep_name(job, swept, config_name), "values": values}


def report_unsent(jobs: Sequence[Job]) -> None:
    """A job on a cluster says so only in its own log."""
    logged = [job.folder / "wandb" for job in jobs if _wandb_parts(job.settings["logger"])]
    if unsent := [folder for folder in logged if has_unsent(folder)]:
        log.warning(f"W&B lacks a part of {len(unsent)} of these runs, which is kept offline. {sync_advice(unsent)}")


def _wandb_parts(logger: dict[str, Any]) -> list[dict[str, Any]]:
    return [part for part in (logger, *logger.values()) if isinstance(part, dict) and part.get("_target_") == WANDB]


def _sweep_name(job: Job, swept: Sequence[str], config_name: str) -> str:
    """Such as `optimizer.lr+seed-1a2b3c4d`. It stays when the sweep is given further values."""
    fixed = {
        key: override
        for key, override in job.overrides.items()
        if key not in swept and not is_hydras(key) and key.partition(".")[0] not in NOT_OF_A_SWEEP
    }
    keys = "+".join(sorted(swept))[:100] or "sweep"  # W&B takes 128 characters.
    return f"{keys}-{digest([config_name, sorted(swept), fixed])[:8]}"


def _agents_values() -> list[str]:
    if not (path := os.environ.get("WANDB_SWEEP_PARAM_PATH")):
        return []
    drawn = yaml.safe_load(Path(path).read_bytes())
    values = {key: entry["value"] for key, entry in drawn.items() if isinstance(entry, dict)}
    return [f"{key}={value:.6g}" if isinstance(value, float) else f"{key}={value}" for key, value in values.items()]
