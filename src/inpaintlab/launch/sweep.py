"""Handing jobs to Hydra's launchers: basic, joblib, submitit and any other."""

import json
import logging
import os
import pickle
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import psutil
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.types import HydraContext
from omegaconf import DictConfig

from inpaintlab.config.composer import own_hydra_state
from inpaintlab.config.overrides import is_hydras, quote
from inpaintlab.errors import STOP_SIGNALS, InpaintlabError, Interrupted
from inpaintlab.launch import ending
from inpaintlab.launch.jobs import FOLDER_KEYS, Job
from inpaintlab.launch.placement import is_one_of_many
from inpaintlab.launch.task import CellFailed, hydra_callbacks, job_config, run_cell
from inpaintlab.launch.wandb_cells import report_unsent
from inpaintlab.storage.records import digest
from inpaintlab.storage.run_folder import RunFolder

RANK_DEPTH = {"JoblibLauncher": 2, "LocalLauncher": 3}  # How far below this process each launcher's ranks are.
SHARING_THE_CONSOLE = ("BasicLauncher", "JoblibLauncher")
LABELS = ("name", "comment")  # Jobs whose launchers differ only in these are launched together.

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FrozenCells:
    """Takes the place of Hydra's config loader, which would read the config files again when a queued job starts."""

    folder: Path

    def store(self, job: Job) -> list[str]:
        """Returns the overrides under which a launcher will ask for it."""
        key = FOLDER_KEYS[job.command]
        overrides = [override for name, override in job.overrides.items() if not is_hydras(name) and name != key]
        overrides.append(f"{key}={quote(job.folder)}")
        self._path(overrides).write_bytes(pickle.dumps(job))
        return overrides

    def load_sweep_config(self, master_config: DictConfig, sweep_overrides: list[str]) -> DictConfig:
        return job_config(pickle.loads(self._path(sweep_overrides).read_bytes()))

    def _path(self, overrides: list[str]) -> Path:
        return self.folder / f"{digest(overrides)}.pickle"


def run_jobs(jobs: Sequence[Job], batch_size: int | None = None, first_number: int = 0) -> set[Path]:
    """Runs what is not finished, and returns the folders of the jobs that failed."""
    pending = list({job.folder: job for job in jobs if not job.is_finished()}.values())
    if pending and is_one_of_many():
        raise InpaintlabError("A sweep starts its own ranks, so run it without torchrun or srun")
    launches: dict[str, list[Job]] = {}
    for job in pending:
        _announce(job)
        resources = {key: value for key, value in job.hydra["launcher"].items() if key not in LABELS}
        launches.setdefault(json.dumps(resources), []).append(job)
    failed: set[Path] = set()
    for alike in launches.values():
        size = batch_size if batch_size and batch_size > 0 else len(alike)
        for start in range(0, len(alike), size):
            failed |= _launch(alike[start : start + size], first_number + start)
        first_number += len(alike)
    return failed


def print_states(jobs: Sequence[Job]) -> None:
    for job in jobs:
        print(f"{job.state():<26}{job.folder}", flush=True)
    report_unsent(jobs)


def _announce(job: Job) -> None:
    """So that `inpaintlab status` lists a queued cell, and a sweep over other keys finds it."""
    folder = RunFolder(job.folder)
    if job.keeps_a_run and not folder.config.exists():
        with suppress(InpaintlabError), folder.deciding():  # The cell will fail on it by itself.
            folder.require_own()
            if not folder.config.exists():
                folder.write_settings(job.settings)


def _launch(jobs: list[Job], first_number: int) -> set[Path]:
    first = jobs[0]
    folder = first.folder.parent / ".launches" / f"{datetime.now():%Y-%m-%d-%H%M%S}-{os.getpid()}"
    folder.mkdir(parents=True, exist_ok=True)
    cells = FrozenCells(folder)
    overrides = [cells.store(job) for job in jobs]
    config = job_config(_logging_to(folder, first))
    if "submitit_folder" in config.hydra.launcher:
        log.info(f"Submitting {len(jobs)} jobs; their logs go to {Path(config.hydra.launcher.submitit_folder).parent}")
    context = HydraContext(cells, hydra_callbacks(config))  # type: ignore[arg-type]
    places = {job.folder.name: f"{number}/{len(jobs)}" for number, job in enumerate(jobs, start=1)}
    try:
        with own_hydra_state(), _saving_on_signals(RANK_DEPTH.get(first.launcher, 0)):
            task = partial(run_cell, first.command, places, first.hydra["launcher"])
            launcher = Plugins.instance().instantiate_launcher(context, task, config)
            if first.launcher == "SlurmLauncher":
                from inpaintlab.launch import slurm

                devices = max(first.settings["devices"], first.hydra["launcher"]["tasks_per_node"])
                results: Sequence[JobReturn] = slurm.launch(launcher, overrides, first_number, devices)
            else:
                results = launcher.launch(overrides, initial_job_idx=first_number)
    except Exception as error:  # Each launcher has its own errors: a lost worker, a refused sbatch ...
        log.error(f"the {first.hydra['runtime']['choices']['hydra/launcher']} launcher: {error}")
        return {job.folder for job in jobs if not job.is_finished()}
    return {job.folder for job, result in zip(jobs, results) if _has_failed(job, result)}


def _logging_to(folder: Path, job: Job) -> Job:
    launcher = job.hydra["launcher"]
    if launcher.get("submitit_folder", "") is None:
        launcher = launcher | {"submitit_folder": str(folder / ".submitit/%j")}
    return replace(job, hydra=job.hydra | {"launcher": launcher})


def _has_failed(job: Job, result: JobReturn) -> bool:
    cause: Any = vars(result)["_return_value"]  # Its property prints a line and raises.
    if result.status is JobStatus.FAILED and not isinstance(cause, CellFailed):
        log.error(f"{job.folder.name}: {cause if isinstance(cause, InpaintlabError) else repr(cause)}")
    elif result.status is JobStatus.FAILED and job.launcher not in SHARING_THE_CONSOLE:
        log.error(f"{job.folder.name}: {cause}")
    return result.status is not JobStatus.COMPLETED


@contextmanager
def _saving_on_signals(depth: int) -> Iterator[None]:
    handlers = {number: signal.signal(number, partial(_stop_ranks, depth)) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _stop_ranks(depth: int, number: int, _: object) -> None:
    """Lets this machine's ranks save first. Jobs on a cluster go on without their launcher."""
    ranks = [psutil.Process()] if depth else []
    for _ in range(depth):
        ranks = [child for process in ranks for child in process.children()]
    for rank in ranks:
        ending.ask_to_stop(rank.pid, number)
    for stuck in psutil.wait_procs(ranks, timeout=ending.STOP_SECONDS + 1 if number == signal.SIGTERM else 120)[1]:
        ending.kill_with_children(stuck.pid)
    raise Interrupted(number)
