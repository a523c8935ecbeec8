"""Starting planned jobs: here, or through a launcher, which carries only the path of each job's spec."""

import json
import logging
import os
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

import psutil
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.types import HydraContext

from inpaintlab.config.composer import own_hydra_state
from inpaintlab.config.schema import Evaluate
from inpaintlab.distributed import supervisor
from inpaintlab.distributed.environment import is_one_of_many
from inpaintlab.errors import STOP_SIGNALS, InpaintlabError, Interrupted
from inpaintlab.evaluation.output import require_usable_output
from inpaintlab.launch.hydra_job import (
    CellFailed,
    StoredSpecs,
    cause_of,
    hydra_callbacks,
    job_config,
    run_cell,
    run_here,
)
from inpaintlab.runs import resume
from inpaintlab.runs.claim import require_usable_folder
from inpaintlab.runs.folder import RunFolder
from inpaintlab.runs.outcome import announce, relabel
from inpaintlab.runs.restart import ask_for_restarts
from inpaintlab.spec import JobSpec
from inpaintlab.tracking.options import require_usable
from inpaintlab.tracking.sweeps import report_unsent

LABELS = ("name", "comment")  # Jobs whose launchers differ only in these are launched together.
LONGEST_STOP_SECONDS = 120  # For a signal that sets no deadline of its own.

log = logging.getLogger(__name__)


def is_finished(spec: JobSpec) -> bool:
    return spec.identity is not None and resume.is_finished(RunFolder(spec.folder), spec.identity)


def prepare(specs: Sequence[JobSpec]) -> None:
    """Refuse what would stop the jobs or harm other files, and then mark the runs that are to restart."""
    for spec in (spec for spec in specs if not spec.is_dev_run):
        if spec.identity and not spec.settings.restart and is_finished(spec):
            relabel(spec.identity)
            continue
        require_usable(spec.settings.logger)
        if spec.identity:
            require_usable_folder(spec.identity)
        elif isinstance(spec.settings, Evaluate):
            require_usable_output(spec.settings)
    ask_for_restarts([spec.identity for spec in specs if spec.identity])


def run_single(spec: JobSpec, callbacks: Sequence[Any] | None = None) -> None:
    """Run the job of a command that has no sweep and no launcher. `callbacks` is given only from Python."""
    folder = RunFolder(spec.folder)
    prepare([spec])
    if is_finished(spec):
        log.info(f"{spec.folder} is finished. Raise steps to go on.")
        return
    if spec.identity and folder.has_progress() and not spec.settings.restart:
        resume.require_same_settings(folder, spec.identity)  # Sooner than a rank, which first needs Lightning.
    run_here(spec, callbacks)


def submit(specs: Sequence[JobSpec], batch_size: int | None = None, first_number: int = 0) -> set[Path]:
    """Run the jobs that are not finished, and wait for them. Returns the folders of those that have failed."""
    pending = list({spec.folder: spec for spec in specs if not is_finished(spec)}.values())
    if pending and is_one_of_many():
        raise InpaintlabError("A sweep starts its own ranks, so run it without torchrun or srun")
    launches: dict[str, list[JobSpec]] = {}
    for spec in pending:
        folder = RunFolder(spec.folder)
        if spec.identity and not folder.config.exists():
            with suppress(InpaintlabError), folder.changing():  # The cell will fail on it by itself.
                if not folder.config.exists():
                    announce(spec.identity, spec.sources)
        resources = {key: value for key, value in spec.launcher.options.items() if key not in LABELS}
        launches.setdefault(json.dumps(resources), []).append(spec)
    failed: set[Path] = set()
    for alike in launches.values():
        size = batch_size if batch_size and batch_size > 0 else len(alike)
        for start in range(0, len(alike), size):
            failed |= _launch(alike[start : start + size], first_number + start)
        first_number += len(alike)
    return failed


def print_states(specs: Sequence[JobSpec], failed: set[Path] | None = None) -> None:
    """Print each run's state. With `failed`, the result of `submit`, the others' data is not looked at again."""
    runs = [spec for spec in specs if spec.identity]
    for spec in runs:
        print(f"{_state_of(spec, failed is None or spec.folder in failed):<26}{spec.folder}", flush=True)
    report_unsent(runs)


def _state_of(spec: JobSpec, is_in_doubt: bool) -> str:
    try:
        status = RunFolder(spec.folder).status()
    except InpaintlabError:
        return "damaged"
    if status.state == "finished" and is_in_doubt and not is_finished(spec):
        return f"{'changed' if status.step == spec.training.steps else 'unfinished'} at step {status.step}"
    return status.state + (f" at step {status.step}" if status.state != "finished" and status.step is not None else "")


def _launch(specs: list[JobSpec], first_number: int) -> set[Path]:
    first = specs[0]
    stored = StoredSpecs(first.folder.parent / ".launches" / f"{datetime.now():%Y-%m-%d-%H%M%S}-{os.getpid()}")
    stored.folder.mkdir(parents=True, exist_ok=True)
    overrides = [stored.store(spec, f"{number}/{len(specs)}") for number, spec in enumerate(specs, start=1)]
    options = dict(first.launcher.options)
    if "submitit_folder" in options:
        options["submitit_folder"] = options["submitit_folder"] or str(stored.folder / ".submitit/%j")
        log.info(f"Submitting {len(specs)} jobs; their logs go to {Path(options['submitit_folder']).parent}")
    config = job_config(replace(first, launcher=replace(first.launcher, options=options)))
    context = HydraContext(stored, hydra_callbacks(config))  # type: ignore[arg-type]
    try:
        with own_hydra_state(), _saving_on_signals(specs):
            results: Sequence[JobReturn]
            if first.launcher.kind == "gpus":
                from inpaintlab.launch import gpus

                results = gpus.launch(context, specs, overrides)
            elif first.launcher.kind == "slurm":
                from inpaintlab.launch import slurm

                launcher = Plugins.instance().instantiate_launcher(context, run_cell, config)
                devices = max(first.settings.devices, options["tasks_per_node"])
                results = slurm.launch(launcher, overrides, first_number, devices)
            else:
                launcher = Plugins.instance().instantiate_launcher(context, run_cell, config)
                results = launcher.launch(overrides, initial_job_idx=first_number)
    except Exception as error:  # Each launcher has its own errors: a lost worker, a refused sbatch ...
        log.error(error if isinstance(error, InpaintlabError) else f"the {first.launcher.name} launcher: {error}")
        return {spec.folder for spec in specs if not is_finished(spec)}
    for spec, result in zip(specs, results):
        if result.status is JobStatus.FAILED:
            cause, logs_elsewhere = cause_of(result), "submitit_folder" in options
            if logs_elsewhere or not isinstance(cause, CellFailed):
                log.error(f"{spec.folder.name}: {cause if isinstance(cause, InpaintlabError) else repr(cause)}")
    return {spec.folder for spec, result in zip(specs, results) if result.status is not JobStatus.COMPLETED}


@contextmanager
def _saving_on_signals(specs: Sequence[JobSpec]) -> Iterator[None]:
    """Let the cells that run on this machine save before a signal ends the sweep. Those on a cluster go on."""
    locks = {str(RunFolder(spec.folder).lock_file) for spec in specs}

    def supervisors() -> set[int]:
        found = set()
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                found |= {child.pid} if any(file.path in locks for file in child.open_files()) else set()
        return found

    def stop(number: int, _: object) -> None:
        told: set[int] = set()
        deadline = time.monotonic() + (
            supervisor.STOP_SECONDS + 3 if number == signal.SIGTERM else LONGEST_STOP_SECONDS
        )
        while (running := supervisors()) and time.monotonic() < deadline:
            for pid in running - told:
                supervisor.ask_to_stop(pid, number)
            told |= running
            time.sleep(0.1)
        for pid in running:
            supervisor.kill_with_children(pid)
        raise Interrupted(number)

    with ExitStack() as stack:
        for number in STOP_SIGNALS:
            stack.callback(signal.signal, number, signal.signal(number, stop))
        yield
