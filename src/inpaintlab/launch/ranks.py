"""Running a job as one process for each device: under torchrun, under srun, or started here."""

import multiprocessing
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from inpaintlab.errors import Interrupted
from inpaintlab.launch import ending, failures, placement
from inpaintlab.launch.board import LEFT, Board, Failure
from inpaintlab.launch.jobs import Job
from inpaintlab.launch.process import set_up_rank
from inpaintlab.launch.supervisor import MARGIN_SECONDS, Supervisor
from inpaintlab.launch.watch import GRACE_SECONDS, watched
from inpaintlab.progress import importing


class Start(Enum):
    HERE = auto()  # A single rank runs in this process.
    ISOLATED = auto()  # Even a single rank runs in a child, so that its crash does not end a sweep.
    FROM_PYTHON = auto()  # As HERE, but children are never forked: the caller may have used torch's threads.


def execute(job: Job, start: Start, callbacks: Sequence[Any] = ()) -> None:
    environments = placement.own_ranks(job.settings["devices"], job.settings["nodes"])
    first = environments[0]
    rank, ranks, devices = (int(first[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"))
    job = replace(job, settings=job.settings | {"devices": devices, "nodes": ranks // devices})
    with importing():
        work = _work_of(job, callbacks)
    is_supervised = start is Start.ISOLATED or len(environments) > 1
    with ExitStack() as stack:
        if ranks > len(environments):
            board = stack.enter_context(_shared_board(job, rank, ranks))
        elif is_supervised:
            board = Board(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="inpaintlab-"))), ranks)
        else:
            board = Board(None)
        if is_supervised:
            Supervisor(job, board).run(work, environments, child_context(start))
        elif start is Start.FROM_PYTHON and ranks == 1:
            work()  # The caller's process is not ours to end.
        else:
            os.environ |= first if ranks > 1 else {}
            _run_here(work, job, board, rank, owns_the_process=start is Start.HERE and os.name == "posix")


def _work_of(job: Job, callbacks: Sequence[Any]) -> Callable[[], None]:
    if job.command == "evaluate":
        from inpaintlab.api import evaluate

        return partial(evaluate.run, job.settings)
    from inpaintlab.api import train

    return partial(train.run, job.settings, callbacks=callbacks)


def child_context(start: Start = Start.ISOLATED) -> Any:
    """Forking saves each child seconds of imports, but CUDA cannot be forked."""
    if start is Start.FROM_PYTHON:
        # Unlike spawn, loky does not run the caller's script again, and can send a class that a notebook defines.
        from joblib.externals.loky.backend import get_context

        return get_context("loky")
    import torch

    return multiprocessing.get_context("fork" if sys.platform == "linux" and not torch.cuda.device_count() else "spawn")


@contextmanager
def _shared_board(job: Job, rank: int, ranks: int) -> Iterator[Board]:
    """For ranks that other processes have started too. The one with rank 0 leaves first."""
    folder = (Path.cwd() if job.is_dev_run else job.folder) / f".ranks-{placement.attempt_id()}"
    # torchrun's attempts share their name. A step of SLURM has its own, and its nodes may start far apart.
    is_first_attempt = "LOCAL_WORLD_SIZE" not in os.environ and not (folder / str(rank)).exists()
    board = Board(folder, ranks, 0.0 if is_first_attempt else psutil.Process().create_time())
    try:
        yield board
    except BaseException as error:
        board.post(rank, LEFT)
        if isinstance(error, Interrupted) and not rank and not board.failure():
            board.remove()
        board.wait_for_rank_0(30 if isinstance(error, Interrupted) else GRACE_SECONDS + MARGIN_SECONDS)
        raise
    board.post(rank, LEFT)
    if rank == 0:
        for used in [folder] if job.is_dev_run else job.folder.glob(".ranks-*"):
            Board(used).remove()


def _run_here(work: Callable[[], None], job: Job, board: Board, rank: int, owns_the_process: bool) -> None:
    def end(failure: Failure, state: str = "failed", code: int = 1) -> None:
        signal.alarm(5)  # Its default action ends the process, should the file system be what hangs.
        print(f"\nerror: {failure.reason}", file=sys.stderr)  # Below the progress bar.
        failures.record(job, board.fail(failure), state)
        signal.alarm(0)
        board.post(rank, LEFT)
        board.wait_for_rank_0(GRACE_SECONDS + MARGIN_SECONDS if code == 1 else 0)
        ending.exit_now(code)

    with ExitStack() as stack:
        if owns_the_process:
            set_up_rank(job.settings["accelerator"])
            stack.callback(ending.kill_workers)
        if owns_the_process and threading.current_thread() is threading.main_thread():
            give_up = partial(end, failures.UNSAVED, "interrupted", 128 + signal.SIGTERM)
            stack.enter_context(ending.deadline_after_sigterm(give_up))
        try:
            with watched(board, rank, job.settings["hang_minutes"], end):
                work()
        except Exception:
            if failure := board.failure():
                failures.record(job, failure)
            raise
