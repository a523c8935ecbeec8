"""Running a job on this node: starting its ranks, passing signals on, seeing that all end, and recording how."""

import logging
import math
import os
import signal
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import wait
from typing import Any

import psutil

from inpaintlab.config.schema import Train
from inpaintlab.distributed import environment, forkserver, worker
from inpaintlab.distributed.ranks import Rank, start_rank
from inpaintlab.errors import STOP_SIGNALS, InpaintlabError, Interrupted
from inpaintlab.runs.folder import RunFolder
from inpaintlab.runs.outcome import Outcome, record_outcome
from inpaintlab.runs.resume import is_finished
from inpaintlab.spec import JobSpec

STOP_SECONDS = 50  # From SIGTERM to the end, saved or not.
GRACE_SECONDS = 10  # For the other ranks to close their logs or show their stacks, once one has failed.
TICK_SECONDS = 0.5
SHOWN_FRAMES = 6
UNSAVED = "The run could not stop in time, so it was ended. It goes on from its last checkpoint."

log = logging.getLogger(__name__)


def supervise(spec: JobSpec, *, waits: bool = False, callbacks: Sequence[Any] | None = None) -> None:
    """Run this node's ranks of a job to their end, and raise whatever ended it early.

    Args:
        waits: Wait for another process that works in the folder, as a sweep does, instead of refusing.
        callbacks: Given by `inpaintlab.train` and `inpaintlab.evaluate`, whose only rank runs in the caller's process.
    """
    variables = environment.own_ranks(spec.settings.devices, spec.settings.nodes)
    first, world_size, devices = (int(variables[0][name]) for name in environment.TORCHRUNS)
    spec = spec.with_settings(devices=devices, nodes=world_size // devices)
    with ExitStack() as stack:
        if first == 0 and (spec.identity or (waits and not spec.is_dev_run)):
            stack.enter_context(RunFolder(spec.folder).locked(waits))
        if (
            waits
            and len(variables) == world_size
            and spec.identity
            and is_finished(RunFolder(spec.folder), spec.identity)
        ):
            return  # Another sweep has finished it meanwhile.
        if len(variables) == 1 and (callbacks is not None or not forkserver.CAN_FORK):
            os.environ.update(variables[0] if world_size > 1 else {})
            worker.main(spec, Supervisor(spec).record, callbacks or ())
        else:
            Supervisor(spec).run(variables, callbacks or ())


class Supervisor:
    def __init__(self, spec: JobSpec) -> None:
        self.spec = spec
        self.ranks: list[Rank] = []
        self.signals: list[int] = []
        self.failure: Outcome | None = None
        self.deadline = math.inf
        self._recorded: set[str] = set()
        self._began = time.time()

    def record(self, outcome: Outcome) -> None:
        """Write an outcome into the run's status. Of each state, only the first counts."""
        if self.spec.identity and outcome.state not in self._recorded:
            self._recorded.add(outcome.state)
            record_outcome(self.spec.identity, outcome)

    def run(self, variables: Sequence[dict[str, str]], callbacks: Sequence[Any]) -> None:
        with ExitStack() as stack:
            for number in STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ():
                stack.callback(signal.signal, number, signal.signal(number, self._forward))
            stack.callback(self._kill_all)
            forkserver.start_server(trains=isinstance(self.spec.settings, Train))
            for own in variables:
                if not self.signals:
                    self.ranks.append(start_rank(self.spec, own, len(variables), callbacks))
            self._wait()
            self._conclude()

    def _forward(self, number: int, _: object) -> None:
        self.signals.append(number)
        if number == signal.SIGTERM:
            self._end_within(STOP_SECONDS)
        elif signal.Signals(number).name == "SIGUSR2" and (warning := self.spec.launcher.warning_seconds):
            self._end_within(0.85 * warning)  # A job that reaches its time limit is not requeued.
        for rank in self.ranks:
            if rank.is_ready:
                ask_to_stop(rank.process.pid, number)

    def _wait(self) -> None:
        running = list(self.ranks)
        while running and time.monotonic() < self.deadline:
            before = time.monotonic()
            ends = [end for rank in running for end in (rank.reports, rank.stacks) if not end.closed]
            wait([*ends, *(rank.process.sentinel for rank in running)], TICK_SECONDS)
            was_suspended = time.monotonic() - before > GRACE_SECONDS
            for rank in list(running):
                has_ended = not rank.process.is_alive()
                self._hear(rank, was_suspended)
                if has_ended:
                    running.remove(rank)
                    self._note_exit(rank)
            if self.spec.settings.nodes > 1 and (cause := self._failure_on_another_node()):
                self._fail(cause, is_recorded=True)

    def _hear(self, rank: Rank, was_suspended: bool) -> None:
        try:
            while not rank.reports.closed and rank.reports.poll():
                self._note_report(rank, rank.reports.recv())
                rank.reports.send(None)
        except (EOFError, OSError):
            rank.reports.close()
        while not rank.stacks.closed and rank.stacks.poll(0.2 if was_suspended else 0):
            if not (text := os.read(rank.stacks.fileno(), 2**16)):
                rank.stacks.close()
            elif not was_suspended:  # After Ctrl-Z or `scontrol suspend`, the time ran out for no fault of the rank.
                rank.stack += text.decode(errors="replace")
                self._end_within(GRACE_SECONDS if len(self.ranks) > 1 or self.spec.settings.nodes > 1 else 0.2)

    def _note_report(self, rank: Rank, outcome: Outcome | None) -> None:
        if outcome is None:
            rank.is_ready = True
            for number in self.signals[:1]:
                ask_to_stop(rank.process.pid, number)
        elif outcome.state in ("failed", "refused"):
            rank.outcome = outcome
            self._fail(outcome)
        elif rank.number == 0:
            self.record(outcome)

    def _note_exit(self, rank: Rank) -> None:
        code = rank.process.exitcode
        if (number := code - 128 if code > 0 else -code) in STOP_SIGNALS:  # A scheduler may signal the ranks alone.
            self.signals.append(number)
            self._end_within(STOP_SECONDS)
        elif code and not rank.outcome:
            self._fail(Outcome("failed", _describe_exit(code, rank.number, self.spec.settings.world_size)))

    def _fail(self, outcome: Outcome, is_recorded: bool = False) -> None:
        """Keep the first cause. A consequence is recorded only at the end, if no cause has turned up by then."""
        self._end_within(GRACE_SECONDS)
        if self.failure is None or (self.failure.is_consequence and not outcome.is_consequence):
            self.failure = outcome
            if is_recorded:
                self._recorded.add(outcome.state)
            elif not outcome.is_consequence and not self.signals:
                self.record(outcome)

    def _failure_on_another_node(self) -> Outcome | None:
        folder = RunFolder(self.spec.folder)
        with suppress(OSError, InpaintlabError):
            is_new = self.spec.identity and (folder.path / "status.json").stat().st_mtime > self._began
            if is_new and not self._recorded and (status := folder.status()).state == "failed":
                return Outcome("failed", str(status.error))
        return None

    def _end_within(self, seconds: float) -> None:
        self.deadline = min(self.deadline, time.monotonic() + seconds)

    def _kill_all(self) -> None:
        for rank in self.ranks:
            if rank.process.is_alive():
                kill_with_children(rank.process.pid)
                rank.process.join(GRACE_SECONDS)

    def _conclude(self) -> None:
        codes = [rank.process.exitcode for rank in self.ranks]
        self._kill_all()
        # A job that has finished just before its time limit needs no requeue. Any other signal still ends a sweep.
        if codes and set(codes) == {0} and all(signal.Signals(number).name == "SIGUSR2" for number in self.signals):
            return
        if self.signals:
            if None in codes:
                log.warning(UNSAVED)
            self.record(Outcome("interrupted", UNSAVED if None in codes else ""))
            raise Interrupted(self.signals[0])
        if any(rank.stack for rank in self.ranks):
            self._fail(self._describe_hang())
        assert self.failure
        for _ in range(6 if self.failure.is_consequence and self.spec.settings.nodes > 1 else 0):
            if cause := self._failure_on_another_node():
                raise InpaintlabError(cause.reason)
            time.sleep(TICK_SECONDS)
        self.record(self.failure)
        raise InpaintlabError(self.failure.reason)

    def _describe_hang(self) -> Outcome:
        seconds = 60 * (self.spec.settings.hang_minutes or 0)
        lines, is_waiting = [f"The job hangs: no batch was finished in {seconds:.0f} s."], []
        for rank in self.ranks:
            frames = rank.stack.rpartition("(most recent call first):\n")[2].splitlines()  # The main thread is last.
            if frames:
                lines += [f"Rank {rank.number} was here, most recent call first:", *frames[:SHOWN_FRAMES]]
                is_waiting.append("torch/distributed" in frames[0])
            else:
                lines.append(f"Rank {rank.number} has shown no stack. It was stopped, or waiting between batches.")
        lines.append("If one step, save or callback can take that long, raise hang_minutes.")
        return Outcome("failed", "\n".join(lines), all(is_waiting) and self.spec.settings.nodes > 1)


def _describe_exit(code: int, rank: int, world_size: int) -> str:
    process = f"The process of rank {rank}" if world_size > 1 else "Its process"
    if code >= 0:
        return f"{process} ended with code {code}"
    name = next((number.name for number in signal.Signals if number == -code), f"signal {-code}")
    hint = ", which usually means that memory ran out" if name == "SIGKILL" else ""
    return f"{process} was killed by {name} (code {code}){hint}"


def ask_to_stop(pid: int, number: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, number)
        os.kill(pid, signal.SIGCONT)  # A stopped process could not save.


def kill_with_children(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        for process in (parent, *parent.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                process.kill()
