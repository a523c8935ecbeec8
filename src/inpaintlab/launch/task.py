"""The Hydra task: run a cell unless it is finished, and return its metric."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra.conf import HydraConf
from hydra.core.utils import run_job
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf, open_dict

from inpaintlab.config.composer import own_hydra_state
from inpaintlab.config.resolve import escaped
from inpaintlab.errors import InpaintlabError, Interrupted
from inpaintlab.launch import hydra_logs
from inpaintlab.launch.jobs import Job
from inpaintlab.launch.placement import is_one_of_many
from inpaintlab.launch.ranks import Start, execute
from inpaintlab.storage.run_folder import RunFolder

log = logging.getLogger(__name__)


class CellFailed(InpaintlabError):
    """Its cause has been logged where the cell ran."""


def job_config(job: Job) -> DictConfig:
    """As Hydra would have composed it, with the job's folder for `hydra.runtime.output_dir`."""
    folder = Path.cwd() if job.is_dev_run else job.folder
    places = {"run": {"dir": str(folder)}, "sweep": {"dir": str(folder.parent), "subdir": folder.name}}
    hydra = job.hydra | escaped(places | {"launcher": job.hydra["launcher"]})
    config = OmegaConf.create(escaped(job.settings))
    config.hydra = OmegaConf.structured(HydraConf)
    with open_dict(config.hydra):
        config.hydra.merge_with(hydra)
    return config


def run_cell(command: str, places: dict[str, str], launcher: dict[str, Any], config: DictConfig) -> float | None:
    """The task of a sweep, wherever its launcher calls it. `places` holds "2/5" for the second folder of five."""
    settings: Any = OmegaConf.to_container(config, resolve=True)
    job = Job(command, settings, hydra={"launcher": launcher})
    with hydra_logs.as_the_job_asks(), ExitStack() as stack:
        log.info(f"[{places[job.folder.name]}] {job.folder}")
        try:
            # Each node of a job on several comes here, and none must wait for another.
            if not is_one_of_many() and not job.is_dev_run:
                stack.enter_context(RunFolder(job.folder).in_turn())  # Another sweep may hold it, and then finishes it.
            if is_one_of_many() or not job.is_finished():
                execute(job, Start.ISOLATED)
        except InpaintlabError as error:
            log.error(f"{job.folder.name}: {error}")
            if job.launcher == "SlurmLauncher":
                from inpaintlab.launch.slurm import exit_with_an_error

                exit_with_an_error()
            raise CellFailed(str(error)) from None
        except Interrupted as stop:
            if "submitit_folder" in job.hydra["launcher"]:
                from inpaintlab.launch.slurm import requeue_or_leave

                requeue_or_leave(stop.signal_number)
            raise
    return job.score()


def run_here(job: Job, start: Start, callbacks: Sequence[Any] = ()) -> None:
    """A single run, as Hydra's run mode does it: with `hydra.job`, `hydra.callbacks` and `HydraConfig`."""
    failures = []

    def task(_: DictConfig) -> float | None:
        try:
            with hydra_logs.as_the_job_asks():
                execute(job, start, callbacks)
        except Exception as error:
            failures.append(error)  # Hydra's own way to raise it again prints a line of its own.
            raise
        return job.score()

    config, is_new = job_config(job), not job.folder.exists()
    name, hooks = config.hydra.job.config_name, hydra_callbacks(config)
    try:
        with own_hydra_state():
            hooks.on_run_start(config=config, config_name=name)
            result = run_job(task, config, "hydra.run.dir", None, HydraContext(None, hooks))  # type: ignore[arg-type]
            hooks.on_run_end(config=config, config_name=name, job_return=result)
    except OSError as error:
        raise InpaintlabError(f"Cannot write to {job.folder}: {error.strerror}") from error
    if failures:
        if is_new:
            with suppress(OSError):
                job.folder.rmdir()  # Hydra made it, and it goes only if it is empty.
        raise failures[0]


def hydra_callbacks(config: DictConfig) -> Callbacks:
    try:
        return Callbacks(config)
    except Exception as error:
        raise InpaintlabError(f"Cannot build hydra.callbacks: {error}") from error
