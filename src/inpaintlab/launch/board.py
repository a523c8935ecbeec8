"""Small files through which a job's ranks tell each other that they are alive, or why they are not.

Files need no rendezvous, and outlive a process that fails before it.
"""

import json
import os
import shutil
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

LEFT = {"left": True}


class Failure(NamedTuple):
    reason: str
    is_abrupt: bool  # The rank had no chance to record it in the run folder.


@dataclass(frozen=True)
class Board:
    """A board that cannot be written stays silent: it must never be what ends a job."""

    folder: Path | None  # None for a process that has nobody to tell.
    ranks: int = 1
    since: float = 0.0  # Anything older is from an earlier attempt.

    def open(self) -> None:
        if self.folder:
            with suppress(OSError):
                self.folder.mkdir(parents=True, exist_ok=True)

    def remove(self) -> None:
        if self.folder:
            shutil.rmtree(self.folder, ignore_errors=True)

    def post(self, name: int | str, note: dict[str, Any]) -> bool:
        """A rank posts under its number. Returns whether that worked."""
        if self.folder:
            draft = self.folder / f".{uuid.uuid4().hex}"  # A half-written note would read as none.
            with suppress(OSError):
                draft.write_text(json.dumps(note | {"time": time.time()}))
                return bool(draft.replace(self.folder / str(name)))
            with suppress(OSError):
                draft.unlink()
        return False

    def read(self, name: int | str) -> dict[str, Any] | None:
        if self.folder:
            with suppress(OSError, ValueError):
                os.scandir(self.folder).close()  # NFS would remember for a minute that a file was absent.
                note = json.loads((self.folder / str(name)).read_bytes())
                return note if note["time"] >= self.since else None
        return None

    def pulse(self, rank: int) -> dict[str, Any] | None:
        """What a rank that has started, and has not left, posted last."""
        note = self.read(rank)
        return None if note is None or "left" in note else note

    def failure(self) -> Failure | None:
        note = self.read("failure")
        return Failure(note["reason"], note["is_abrupt"]) if note else None

    def fail(self, failure: Failure) -> Failure:
        """Returns the job's first failure, which is the cause of the others."""
        if first := self.failure():
            return first
        self.post("failure", failure._asdict())
        return failure

    def wait_for_rank_0(self, seconds: float) -> None:
        """It records how the run ended, and torchrun and SLURM kill it as soon as another rank exits with an error."""
        deadline = time.monotonic() + seconds
        while self.pulse(0) and time.monotonic() < deadline:
            time.sleep(0.2)
