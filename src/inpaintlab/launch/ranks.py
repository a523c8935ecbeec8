"""Running a job as one process for each device: under torchrun, under srun, or started here."""

import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from enum import Enum, auto
from functools import partial
from multiprocessing.connection import wait
from typing import Any

from inpaintlab import logs
from inpaintlab.config.resolve import Settings
from inpaintlab.errors import STOP_SIGNALS, InpaintlabError, Interrupted
from inpaintlab.launch.jobs import Job
from inpaintlab.launch.placement import meeting_point, rank_environment, slurm_layout
from inpaintlab.launch.process import set_up_process
from inpaintlab.storage.run_folder import RunFolder

GRACE_SECONDS = 5  # For the other ranks to end by themselves once one has failed.

Work = Callable[[Settings], None]


class Start(Enum):
    HERE = auto()  # A single rank runs in this process.
    ISOLATED = auto()  # Even a single rank runs in a child, so that its crash does not end a sweep.
    FROM_PYTHON = auto()  # As HERE, but children are never forked: the caller may have used torch's threads.


def _work_of(job: Job, callbacks: Sequence[Any]) -> Work:
    if job.command == "evaluate":
        from inpaintlab.api import evaluate

        return evaluate.run
    from inpaintlab.api import train

    return partial(train.run, callbacks=callbacks)


def execute(job: Job, start: Start, callbacks: Sequence[Any] = ()) -> None:
    nodes, tasks = slurm_layout()
    if tasks > 1 and "LOCAL_WORLD_SIZE" not in os.environ:
        os.environ |= meeting_point(nodes) | rank_environment(int(os.environ["SLURM_LOCALID"]), tasks, nodes)
    if "LOCAL_WORLD_SIZE" in os.environ:
        devices = int(os.environ["LOCAL_WORLD_SIZE"])
        layout = {"devices": devices, "nodes": int(os.environ["WORLD_SIZE"]) // devices}
        _work_of(job, callbacks)(job.settings | layout)
    elif job.settings["nodes"] not in (1, nodes):
        raise InpaintlabError(f"nodes={job.settings['nodes']} needs cluster=slurm, srun on as many nodes, or torchrun")
    elif start is Start.ISOLATED or job.settings["devices"] * nodes > 1:
        _supervise(job, nodes, start, callbacks)
    else:
        _work_of(job, callbacks)(job.settings)


def _die_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.1)
    os._exit(1)


def _rank_main(work: Work, settings: Settings, environment: dict[str, str], parent: int, failures: Any) -> None:
    import torch

    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()
    os.environ |= environment
    set_up_process()  # A launcher's worker or a Python caller did not pass through the command line.
    if sys.platform == "linux":
        multiprocessing.set_start_method("fork", force=True)  # For loader workers; joblib leaves its own in place.
    if settings["devices"] > 1:
        torch.set_num_threads(max(1, torch.get_num_threads() // settings["devices"]))
    try:
        with logs.to_console():
            work(settings)
    except Exception as error:
        is_explained = isinstance(error, (InpaintlabError, OSError))
        failures.put((not is_explained, (str(error) if is_explained else traceback.format_exc())[-4000:]))
        sys.exit(1)


def child_context(start: Start = Start.ISOLATED) -> Any:
    """Forking saves each child seconds of imports, but CUDA cannot be forked."""
    if start is Start.FROM_PYTHON:
        # Unlike spawn, loky does not run the caller's script again, and can send a class that a notebook defines.
        from joblib.externals.loky.backend import get_context

        return get_context("loky")
    import torch

    return multiprocessing.get_context("fork" if sys.platform == "linux" and not torch.cuda.device_count() else "spawn")


def _supervise(job: Job, nodes: int, start: Start, callbacks: Sequence[Any]) -> None:
    settings, devices = job.settings | {"nodes": nodes}, job.settings["devices"]
    ranks: list[Any] = []
    received: list[int] = []

    def forward(number: int, _: object) -> None:
        received.append(number)
        for rank in ranks:
            if rank.is_alive():
                os.kill(rank.pid, number)

    heard = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, forward) for number in heard}
    try:
        work, context = _work_of(job, callbacks), child_context(start)
        failures = context.SimpleQueue()
        rendezvous = meeting_point(nodes) if devices * nodes > 1 else {}
        sys.stdout.flush()
        for local_rank in range(0 if received else devices):
            environment = rendezvous | rank_environment(local_rank, devices, nodes)
            rank = context.Process(target=_rank_main, args=(work, settings, environment, os.getpid(), failures))
            rank.start()
            ranks.append(rank)
        first_code = _wait_for(ranks)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    codes = [rank.exitcode for rank in ranks]
    # A job that finished just in time needs no requeue, but a request to stop still ends the sweep.
    if ranks and not any(codes) and set(received) <= {signal.SIGUSR2}:
        return
    # Exit codes count too: a scheduler may have signalled the ranks alone.
    received += [code - 128 for code in codes if code - 128 in STOP_SIGNALS]
    if received:
        requeue = handlers.get(signal.SIGUSR2) if start is not Start.FROM_PYTHON else None
        if signal.SIGUSR2 in received and callable(requeue):
            requeue(signal.SIGUSR2, None)  # submitit's handler, now that the run is saved
        raise Interrupted(received[0])
    messages = []
    while not failures.empty():
        messages.append(failures.get())
    # When a rank is killed, the others can only report that they lost it.
    was_killed = first_code < 0 or not messages
    reason = _why_killed(first_code) if was_killed else min(messages, key=lambda message: message[0])[1]
    if job.keeps_a_run:
        _record_failure(job, reason, was_killed)
    raise InpaintlabError(reason)


def _wait_for(ranks: list[Any]) -> int:
    """Returns the exit code of the rank that failed first."""
    deadline, first_code = float("inf"), 0
    while True:
        alive = [rank for rank in ranks if rank.is_alive()]
        if not first_code and (codes := [rank.exitcode for rank in ranks if rank.exitcode]):
            deadline, first_code = time.monotonic() + GRACE_SECONDS, min(codes)
        if not alive or time.monotonic() > deadline:
            break
        wait([rank.sentinel for rank in alive], timeout=0.2)
    for rank in alive:
        with suppress(ProcessLookupError):
            os.kill(rank.pid, signal.SIGKILL)
        rank.join()
    return first_code


def _why_killed(code: int) -> str:
    if code >= 0:
        return f"Its process ended with code {code}"
    hint = ", which usually means that memory ran out" if -code == signal.SIGKILL else ""
    name = next((number.name for number in signal.Signals if number == -code), f"signal {-code}")
    return f"Its process was killed by {name} (code {code}){hint}"


def _record_failure(job: Job, reason: str, was_killed: bool) -> None:
    """A rank that is killed cannot do so itself, and only the first writes the status."""
    folder = RunFolder(job.folder)
    with suppress(InpaintlabError, OSError), folder.locked():
        folder.require_own()
        state = folder.status()["state"]
        if state in ("missing", "waiting", "running") or (was_killed and state != "finished"):
            if not folder.has_progress():
                folder.write_settings(job.settings)
            folder.update_status(state="failed", error=reason)
            with folder.log.open("a", encoding="utf-8", errors="backslashreplace") as file:
                file.write(f"{datetime.now():%Y-%m-%d %H:%M:%S} launcher ERROR {reason}\n")
