"""Cells as SLURM jobs, through Hydra's submitit launcher.

Its own `launch` makes one array of any size, and returns as soon as one job has been cancelled.
"""

import atexit
import logging
import os
import re
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import fields
from typing import Any

import submitit
from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, JobStatus
from hydra_plugins.hydra_submitit_launcher.config import BaseQueueConf

from inpaintlab.errors import InpaintlabError

GIGABYTES_PER_DEVICE = 16
DEFAULT_ARRAY_SIZE = 1001
QUEUE_SECONDS = 15  # Between two questions to the controller.

log = logging.getLogger(__name__)


def launch(launcher: Any, cells: Sequence[list[str]], first_number: int, devices: int) -> list[JobReturn]:
    """Submit all cells, and wait until each has a result or has left the queue."""
    size, state = _array_size() if len(cells) > 1 else 1, Singleton.get_state()
    calls = [(cell, "hydra.sweep.dir", number, str(number), state) for number, cell in enumerate(cells, first_number)]
    arrays = [calls[start : start + size] for start in range(0, len(calls), size)]
    executor, jobs, refusals = _executor(dict(launcher.params), devices, len(arrays)), [], []
    try:
        with _outside_any_job():
            for array in arrays:
                jobs += executor.map_array(launcher, *zip(*array))
    except Exception as error:  # Such as a site's limit on queued jobs.
        if not jobs:
            raise
        log.error(f"SLURM took only {len(jobs)} of {len(cells)} jobs: {error}")
        refusals = [_failed("It was not submitted. The same command submits it.")] * (len(cells) - len(jobs))
    _wait([job.task(0) for job in jobs])
    return [_result(job.task(0)) for job in jobs] + refusals


def _executor(options: dict[str, Any], devices: int, arrays: int) -> submitit.AutoExecutor:
    folder, requeues = options.pop("submitit_folder"), options.pop("max_num_timeout")
    options["array_parallelism"] = max(1, options["array_parallelism"] // arrays)
    # srun does not inherit --cpus-per-task in SLURM 22.05 and 23.02.
    cpus = [f"--cpus-per-task={options['cpus_per_task']}"] if options["cpus_per_task"] else []
    options["srun_args"] = ["--kill-on-bad-exit", *cpus, *(options.get("srun_args") or [])]
    is_bound = any("gpu-bind" in str(each) for each in (*options["srun_args"], *options["additional_parameters"]))
    if options["gpus_per_task"] and not is_bound:  # NCCL needs each rank to see its neighbours' GPUs.
        options["srun_args"].append("--gpu-bind=none")
    if not any(
        key.startswith("mem") and value is not None
        for key, value in (options | options["additional_parameters"]).items()
    ):
        options["mem_gb"] = _default_memory(devices, options["partition"])
    general = {field.name for field in fields(BaseQueueConf)}
    executor = submitit.AutoExecutor(folder, "slurm", slurm_max_num_timeout=requeues)
    executor.update_parameters(**{key if key in general else f"slurm_{key}": value for key, value in options.items()})
    return executor


def _default_memory(devices: int, partition: str | None) -> int | None:
    """Gigabytes for a node, but no more than the largest has. A site that does not count memory reports 1 MB."""
    nodes = _ask("sinfo", "--noheader", "--exact", "--format=%m", *([f"--partition={partition}"] if partition else []))
    sizes = [int(megabytes) // 1024 for megabytes in re.findall(r"\d+", nodes or "")]
    return min(GIGABYTES_PER_DEVICE * devices, max(sizes, default=GIGABYTES_PER_DEVICE * devices)) or None


def _array_size() -> int:
    limits = re.findall(r"(?:MaxArraySize|max_array_tasks) *= *(\d+)", _ask("scontrol", "show", "config") or "")
    return max(1, min(map(int, limits), default=DEFAULT_ARRAY_SIZE))


def _ask(*command: str) -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
    return None


@contextmanager
def _outside_any_job() -> Iterator[None]:
    """Hide SLURM's variables, or sbatch would hand this job's CPU binding and memory on to the new one."""
    with ExitStack() as stack:
        if "SLURM_JOB_ID" in os.environ:
            names = [name for name in os.environ if name.startswith("SLURM_") and not name.startswith("SLURM_CONF")]
            stack.callback(os.environ.update, {name: os.environ.pop(name) for name in names})
        yield


def _wait(jobs: list[Any]) -> None:
    """Wait for the jobs. submitit would ask only sacct, which a site without accounting does not have."""
    seen: set[str] = set()
    asked = -float("inf")
    while jobs := [job for job in jobs if not job.paths.result_pickle.exists()]:
        if time.monotonic() - asked > QUEUE_SECONDS:
            answer = _ask("squeue", "--noheader", "--all", "--array", "--format=%i", f"--user={os.getuid()}")
            queued, asked = set((answer or "").split()), time.monotonic()
            seen |= queued
            gone = set() if answer is None else seen - queued
            jobs = [job for job in jobs if job.job_id in queued or not (job.job_id in gone or job.done())]
        time.sleep(0.5)


def _result(job: Any) -> JobReturn:
    os.scandir(job.paths.folder).close()  # NFS would remember for a minute that a file was absent.
    if not job.paths.result_pickle.exists():
        return _failed(f"SLURM job {job.job_id} was cancelled or killed. Its log is {job.paths.stdout}")
    try:
        return job.result()
    except submitit.core.utils.UncompletedJobError as error:
        return _failed(str(error))


def _failed(reason: str) -> JobReturn:
    result = JobReturn(status=JobStatus.FAILED)
    result.return_value = InpaintlabError(reason)
    return result


# Within a job


def requeue_or_leave(number: int) -> None:
    """Requeue the job after its run has saved. The other tasks exit with 0, since an error could forestall that."""
    if number == signal.SIGUSR2 and callable(handler := signal.getsignal(signal.SIGUSR2)):
        handler(signal.SIGUSR2, None)  # submitit's
    if submitit.JobEnvironment().global_rank:
        raise SystemExit(0)


def exit_with_an_error() -> None:
    """Let SLURM see a failed cell as a failed job, once the first task has stored the result that Hydra made of it."""
    job = submitit.JobEnvironment()
    first = submitit.core.utils.JobPaths(os.environ["SUBMITIT_FOLDER"], job.job_id, task_id=0).result_pickle

    def leave() -> None:
        deadline = time.monotonic() + 15
        while not first.exists() and time.monotonic() < deadline:
            time.sleep(0.2)
        os._exit(1)

    atexit.register(leave)
