"""The launch's side of each cell's W&B run: its sweep or agent, whether it is offline, and what it has not sent."""

import copy
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from inpaintlab.config.loggers import is_wandb
from inpaintlab.config.overrides import is_hydras
from inpaintlab.config.schema import Train
from inpaintlab.errors import InpaintlabError
from inpaintlab.spec import JobSpec
from inpaintlab.storage.records import digest
from inpaintlab.tracking.connection import has_unsent, sync_advice
from inpaintlab.tracking.options import NOT_ONLINE, client_settings

# Typed otherwise, these continue the same sweep.
NOT_OF_A_SWEEP = ("cluster", "devices", "nodes", "workers", "steps", "restart", "logger", "micro_batch_size", "notes")

log = logging.getLogger(__name__)


def with_wandb_sweep(specs: Sequence[JobSpec], swept: Sequence[str], multirun: bool, config_name: str) -> list[JobSpec]:
    """The jobs, with their sweep and their mode among their W&B settings. An agent's trial gets its folder too."""
    if not any(_wandb_loggers(spec.settings.logger) for spec in specs):
        return list(specs)
    mode, agents_sweep, prepared = client_settings().mode, os.environ.get("WANDB_SWEEP_ID"), []
    if agents_sweep and multirun:
        raise InpaintlabError("A `wandb agent` gives its command one W&B run, so it cannot run a sweep or study")
    for spec in specs:
        changes: dict[str, Any] = {"logger": copy.deepcopy(spec.settings.logger)}
        for logger in _wandb_loggers(changes["logger"]):
            # `wandb offline` holds for this folder, which a job may leave.
            if mode in NOT_ONLINE and not logger.get("mode") and "mode" not in (logger.get("settings") or {}):
                logger["mode"] = mode
            if agents_sweep:
                logger["sweep"] = {"name": f"sweep-{agents_sweep}", "values": _agents_values()}
                # Two trials may draw the same values, and each must report.
                trial = str(Path(spec.settings.runs, f"sweep-{agents_sweep}", os.environ.get("WANDB_RUN_ID", "")))
                own = spec.settings
                changes |= (
                    {"run_dir": own.run_dir or trial} if isinstance(own, Train) else {"output": own.output or trial}
                )
            elif multirun:
                values = [f"{key}={value}" for key, value in spec.swept.items() if spec.hydra["sweep"]["subdir"]]
                logger["sweep"] = {"name": _sweep_name(spec, swept, config_name), "values": values}
        prepared.append(spec.with_settings(**changes))
    return prepared


def report_unsent(specs: Sequence[JobSpec]) -> None:
    """Warn about runs that W&B has not received whole. A job on a cluster says so only in its own log."""
    logged = [spec.folder / "wandb" for spec in specs if _wandb_loggers(spec.settings.logger)]
    if unsent := [folder for folder in logged if has_unsent(folder)]:
        log.warning(f"The logs of {len(unsent)} of these runs are kept offline. {sync_advice(unsent)}")


def _wandb_loggers(logger: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        each for each in (logger, *logger.values()) if isinstance(each, dict) and "_target_" in each and is_wandb(each)
    ]


def _sweep_name(spec: JobSpec, swept: Sequence[str], config_name: str) -> str:
    """The W&B group of a sweep, such as `optimizer.lr+seed-1a2b3c4d`. It stays when the sweep gets further values."""
    fixed = {
        key: override
        for key, override in spec.overrides.keys.items()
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
