"""Noticing, from a thread in each rank, that another rank has failed or stopped, or that the job hangs."""

import itertools
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from inpaintlab import liveness
from inpaintlab.errors import InpaintlabError, Interrupted, is_lost_rank
from inpaintlab.launch.board import Board, Failure
from inpaintlab.launch.failures import failure_of
from inpaintlab.storage.records import abridge

TICK_SECONDS = 1
SILENCE_SECONDS = 60
GRACE_SECONDS = 10  # For a rank to end by itself, and close its logs, once another has failed.


class Stillness:
    """For how long a value has not changed. Time in which this process was suspended too does not count."""

    def __init__(self) -> None:
        self.seconds, self._value, self._time = 0.0, None, time.monotonic()

    def update(self, value: Any) -> float:
        now = time.monotonic()
        self.seconds = self.seconds + min(now - self._time, 2 * TICK_SECONDS) if value == self._value else 0.0
        self._value, self._time = value, now
        return self.seconds


class Listener:
    """Listens to one rank's pulse."""

    def __init__(self, board: Board, rank: int, hang_minutes: float | None) -> None:
        self.board, self.rank, self.stillness = board, rank, Stillness()
        self.hang_seconds = 60 * (hang_minutes or float("inf"))
        self.most = min(SILENCE_SECONDS, self.hang_seconds) if hang_minutes else float("inf")

    def failure(self, is_awaited: bool = False) -> Failure | None:
        note = self.board.read(self.rank)
        seconds = self.stillness.update(note)
        if note is None and is_awaited and seconds > self.hang_seconds:
            reason = f"Rank {self.rank} has not started in {seconds:.0f} s, or does not share {self.board.folder}"
            return Failure(reason, True)
        if note and "left" not in note and seconds > self.most:
            reason = f"Rank {self.rank} has given no sign of life for {seconds:.0f} s. It was last {note['place']}."
            return Failure(f"{reason} Its process is stopped or dead, or its node is lost.", True)
        return None


class Watch(threading.Thread):
    """`end` is called from this thread, when the main one cannot be counted on, and must end the process."""

    def __init__(self, board: Board, rank: int, hang_minutes: float | None, end: Callable[[Failure], None]) -> None:
        super().__init__(daemon=True)
        self.board, self.rank, self.end = board, rank, end
        self.neighbour = Listener(board, (rank + 1) % board.ranks, hang_minutes)  # A ring, so that reads stay few.
        self.idleness, self.unheard, self.over = Stillness(), Stillness(), threading.Event()

    def run(self) -> None:
        for tick in itertools.count():
            idle = self.idleness.update((liveness.batches, liveness.is_at_unbounded_work() and tick))
            pulse = {"idle": idle, "place": liveness.place()}
            is_heard = self.board.post(self.rank, pulse)
            if failure := self.board.failure():
                if not self.over.wait(GRACE_SECONDS):
                    self.end(failure._replace(is_abrupt=True))
                return
            if failure := (is_heard and self.neighbour.failure(not _has_met_the_others())) or self._hang(pulse):
                self.end(self.board.fail(failure))
            if self.over.wait(TICK_SECONDS):
                return

    def _hang(self, own: dict[str, Any]) -> Failure | None:
        """A rank that only waits for a busy one does not hang, so all must be idle."""
        limit = self.neighbour.hang_seconds
        if not liveness.open_loaders or own["idle"] <= limit:
            return None
        notes = {rank: own if rank == self.rank else self.board.read(rank) for rank in range(self.board.ranks)}
        unheard = [rank for rank, note in notes.items() if note is None]
        if self.unheard.update(unheard) < GRACE_SECONDS and unheard:  # One failed read must not hide a busy rank.
            return None
        places = defaultdict(list)
        for rank, pulse in notes.items():
            if pulse and "left" not in pulse:
                if pulse["idle"] <= limit:
                    return None
                places[pulse["place"]].append(str(rank))
        lines = [f"\n  rank {abridge(ranks)}: {place}" for place, ranks in places.items()]
        advice = "\nIf one step, save or callback can take that long, raise hang_minutes."
        return Failure(f"The job hangs: no batch was finished in {limit:.0f} s.{''.join(lines)}{advice}", True)

    def cause_of_loss(self, error: BaseException) -> Failure:
        """The error says only that some connection broke. The board soon knows more."""
        before = {rank: self.board.pulse(rank) for rank in range(self.board.ranks)}
        deadline = time.monotonic() + 4 * TICK_SECONDS
        while not self.board.failure() and time.monotonic() < deadline:
            time.sleep(0.1)
        gone = [str(rank) for rank, pulse in before.items() if pulse and self.board.pulse(rank) == pulse]
        if gone:
            return Failure(f"Rank {abridge(gone)} has gone without a word. It was killed, or its node is lost.", True)
        detail = str(error).partition("\n")[0].rpartition("] ")[2]
        return Failure(f"Rank {self.rank} cannot reach the other ranks: {detail}", True)


def _has_met_the_others() -> bool:
    distributed = sys.modules.get("torch.distributed")
    return bool(distributed and distributed.is_initialized())


@contextmanager
def watched(board: Board, rank: int, hang_minutes: float | None, end: Callable[[Failure], None]) -> Iterator[None]:
    """Tells the other ranks why the block failed. If it failed for want of one of them, raises that one's reason."""
    watch = Watch(board, rank, hang_minutes, end)
    board.open()
    watch.start()
    try:
        yield
    except Interrupted:
        raise
    except BaseException as error:
        if is_lost_rank(error):
            raise InpaintlabError(board.fail(watch.cause_of_loss(error)).reason) from None
        board.fail(failure_of(error, rank, board.ranks))
        raise
    finally:
        watch.over.set()
        watch.join(GRACE_SECONDS)
