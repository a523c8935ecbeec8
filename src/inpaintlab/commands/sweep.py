"""Handing jobs to Hydra's launchers: basic, joblib and submitit."""

import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import hydra
import psutil

from inpaintlab.commands.config import CONF, search_path
from inpaintlab.commands.jobs import Job
from inpaintlab.commands.overrides import key_of, quote
from inpaintlab.commands.placement import is_one_of_many
from inpaintlab.commands.ranks import execute
from inpaintlab.errors import STOP_SIGNALS, InpaintlabError, Interrupted
from inpaintlab.storage.run_folder import RunFolder

CPUS_PER_DEVICE = 8
NO_TIME_LIMIT = 60 * 24 * 365  # minutes; submitit's local launcher would stop a job after an hour
RANK_DEPTH = {"joblib": 2, "submitit_local": 3}  # How far below this process each launcher's ranks are.


class CellFailed(InpaintlabError):
    """Its cause has been printed where the cell ran."""


def run_jobs(jobs: Sequence[Job], problems: Sequence[str], multirun: bool) -> int:
    """Runs what is not finished, and returns the exit code."""
    for problem in problems:
        print(f"error: {problem}", file=sys.stderr)
    pending = list({job.folder: job for job in jobs if not job.is_finished()}.values())
    if jobs and not multirun and not pending:
        print(f"{jobs[0].folder} is finished. Raise steps to go on.")
        return 0
    if pending and not multirun and pending[0].launcher == "basic":
        execute(pending[0], isolated=False)
        return 0
    if pending and is_one_of_many():
        raise InpaintlabError("A sweep starts its own ranks, so run it without torchrun or srun")

    launches: dict[Any, list[Job]] = {}
    for job in pending:
        launches.setdefault((job.launcher, *_launcher_overrides(job)), []).append(job)
    succeeded = [_launch(alike) for alike in launches.values()]
    if jobs and jobs[0].command == "train":
        print_states(jobs)
    return int(bool(problems) or not all(succeeded))


def print_states(jobs: Sequence[Job]) -> None:
    print("\n".join(f"{job.state():<26}{job.folder}" for job in jobs), flush=True)


def _launcher_overrides(job: Job) -> list[str]:
    """What the user typed for the launcher, over what follows from the job."""
    settings, derived = job.settings, {}
    if job.launcher == "submitit_slurm":
        derived = {"nodes": settings["nodes"], "cpus_per_task": CPUS_PER_DEVICE * settings["devices"]}
        derived |= {"max_num_timeout": 1000}
        derived |= {} if settings["accelerator"] == "cpu" else {"gpus_per_node": settings["devices"]}
    elif job.launcher == "submitit_local":
        gpus = 0 if settings["accelerator"] == "cpu" or not Path("/dev/nvidiactl").exists() else settings["devices"]
        derived = {"timeout_min": NO_TIME_LIMIT, "gpus_per_node": gpus}
    typed = [item for item in job.overrides if key_of(item).startswith(("hydra", "cluster"))]
    return [*(f"hydra.launcher.{key}={value}" for key, value in derived.items()), *typed]


def _run_cell(jobs: Sequence[Job], config: Any) -> None:
    job = jobs[config.cell]
    print(f"[{config.cell + 1}/{len(jobs)}] {job.folder}", flush=True)
    try:
        if is_one_of_many():  # Each node of the job comes here, and none must wait for another.
            execute(job, isolated=True)
            return
        with RunFolder(job.folder).in_turn():  # Another sweep may hold this cell, and then finishes it.
            if not job.is_finished():
                execute(job, isolated=True)
    except InpaintlabError as error:
        print(f"error: {job.folder.name}: {error}", file=sys.stderr, flush=True)
        raise CellFailed from None


def _launch(jobs: list[Job]) -> bool:
    """The cells are resolved already, so Hydra sweeps over their numbers and a queued job ignores later edits."""
    first = jobs[0]
    logs = first.folder.parent / ".launches" / f"{datetime.now():%Y-%m-%d-%H%M%S}-{os.getpid()}"
    if first.launcher.startswith("submitit"):
        print(f"Submitting {len(jobs)} jobs; their logs go to {logs / '.submitit'}", flush=True)

    def task(config: Any) -> None:
        _run_cell(jobs, config)

    overrides = [*search_path(first.config_dir), f"hydra.sweep.dir={quote(logs)}", *_launcher_overrides(first)]
    argv, sys.argv = sys.argv, ["inpaintlab", "-m", *overrides, f"cell=range({len(jobs)})"]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises, where it would print a traceback and exit.
    stop = partial(_stop_ranks, RANK_DEPTH.get(first.launcher, 0))
    handlers = {number: signal.signal(number, stop) for number in STOP_SIGNALS}
    try:
        hydra.main(str(CONF), "launch", version_base="1.3")(task)()
    except CellFailed:
        return False
    except Exception as error:  # Each launcher has its own errors: a lost worker, a refused sbatch ...
        print(f"error: the {first.launcher} launcher: {error}", file=sys.stderr)
        return False
    finally:
        sys.argv = argv
        for number, handler in handlers.items():
            signal.signal(number, handler)
    return True


def _stop_ranks(depth: int, number: int, _: object) -> None:
    """Lets this machine's ranks save first. Jobs on a cluster go on without their launcher."""
    ranks = [psutil.Process()] if depth else []
    for _ in range(depth):
        ranks = [child for process in ranks for child in process.children()]
    for rank in ranks:
        with suppress(psutil.NoSuchProcess):
            rank.send_signal(number)
    psutil.wait_procs(ranks, timeout=120)
    raise Interrupted(number)
