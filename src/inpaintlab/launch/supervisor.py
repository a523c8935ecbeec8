"""Starting this node's ranks as child processes, and seeing to it that all of them end."""

import logging
import math
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import wait
from typing import Any

from inpaintlab import logs
from inpaintlab.errors import STOP_SIGNALS, InpaintlabError, Interrupted
from inpaintlab.launch import ending, failures
from inpaintlab.launch.board import LEFT, Board, Failure
from inpaintlab.launch.jobs import Job
from inpaintlab.launch.process import set_up_rank
from inpaintlab.launch.watch import GRACE_SECONDS, Listener, watched

MARGIN_SECONDS = 3  # A rank gets to keep its own deadlines first.
Environment = dict[str, str]

log = logging.getLogger(__name__)


def _rank_main(
    work: Callable[[], None], job: Job, environment: Environment, siblings: int, board: Board, parent: int, told: Any
) -> None:
    import torch

    def end(failure: Failure) -> None:
        told.put(failure)
        ending.exit_now(1)

    def give_up() -> None:
        told.put(failures.UNSAVED)
        failures.record(job, failures.UNSAVED, "interrupted")  # joblib is about to kill the supervisor.
        ending.exit_now(128 + signal.SIGTERM)

    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    ending.die_with(parent)
    os.environ |= environment
    set_up_rank(job.settings["accelerator"])
    if sys.platform == "linux":
        multiprocessing.set_start_method("fork", force=True)  # For loader workers; joblib leaves its own in place.
    if siblings > 1:
        torch.set_num_threads(max(1, torch.get_num_threads() // siblings))
    rank = int(environment["RANK"])
    try:
        with (
            logs.to_console(),
            ending.deadline_after_sigterm(give_up),
            watched(board, rank, job.settings["hang_minutes"], end),
        ):
            work()
    except Exception as error:
        end(failures.failure_of(error, rank, board.ranks))
    finally:
        ending.kill_workers()
    board.post(rank, LEFT)


class Supervisor:
    def __init__(self, job: Job, board: Board) -> None:
        self.job, self.board = job, board
        self.ranks: dict[int, Any] = {}
        self.received: list[int] = []
        self.deadline = math.inf
        self.failure: Failure | None = None
        self.told: Any = None  # A queue of the ranks' failures, since the board may lie on a full disk.

    def run(self, work: Callable[[], None], environments: Sequence[Environment], context: Any) -> None:
        """Raises what ended the job, be it on another node."""
        heard = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
        handlers = {number: signal.signal(number, self._forward) for number in heard}
        self.told = context.SimpleQueue()
        try:
            self.board.open()
            sys.stdout.flush()
            for environment in environments:
                arguments = work, self.job, environment, len(environments), self.board, os.getpid(), self.told
                process = context.Process(target=_rank_main, args=arguments)
                if not self.received:
                    process.start()
                    self.ranks[int(environment["RANK"])] = process
            self._wait()
            self._conclude()
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def _forward(self, number: int, _: object) -> None:
        self.received.append(number)
        if number == signal.SIGTERM:
            self._end_within(ending.STOP_SECONDS + MARGIN_SECONDS)
        elif number == signal.SIGUSR2 and (warning := self.job.hydra["launcher"].get("signal_delay_s")):
            self._end_within(0.85 * warning)  # A job that reaches its time limit is not requeued.
        for process in self.ranks.values():
            if process.is_alive():
                ending.ask_to_stop(process.pid, number)

    def _end_within(self, seconds: float) -> None:
        self.deadline = min(self.deadline, time.monotonic() + seconds)

    def _wait(self) -> None:
        running = {rank: Listener(self.board, rank, self.job.settings["hang_minutes"]) for rank in self.ranks}
        while running:
            wait([self.ranks[rank].sentinel for rank in running], timeout=0.5)
            for rank, listener in list(running.items()):
                process = self.ranks[rank]
                if not process.is_alive():
                    del running[rank]
                    self._note_exit(rank, process.exitcode)
                elif (silence := listener.failure()) or time.monotonic() > self.deadline:
                    self._fail(silence or failures.UNSAVED)
                    ending.kill_with_children(process.pid)
            if failure := self.board.failure():
                self._fail(failure)

    def _note_exit(self, rank: int, code: int) -> None:
        while not self.told.empty():
            self._fail(self.told.get())
        if code - 128 in STOP_SIGNALS:  # A scheduler may have signalled the ranks alone.
            self.received.append(code - 128)
            self._end_within(ending.STOP_SECONDS)
        elif code:
            self._fail(failures.failure_of_exit(code, rank, self.board.ranks))
        if rank:
            self.board.post(rank, LEFT)

    def _fail(self, failure: Failure) -> None:
        self.failure = self.failure or self.board.fail(failure)
        self._end_within(GRACE_SECONDS + MARGIN_SECONDS)

    def _conclude(self) -> None:
        # A job that finished just in time needs no requeue, but a request to stop still ends the sweep.
        has_finished = self.ranks and not any(process.exitcode for process in self.ranks.values())
        if has_finished and set(self.received) <= {signal.SIGUSR2}:
            return
        if self.received:
            stop = self.failure or Failure(f"Stopped by {signal.Signals(self.received[0]).name}", False)
            if stop == failures.UNSAVED:
                log.warning(stop.reason)
            failures.record(self.job, stop._replace(is_abrupt=False), "interrupted")
            raise Interrupted(self.received[0])
        assert self.failure
        failures.record(self.job, self.failure)
        raise InpaintlabError(self.failure.reason)
