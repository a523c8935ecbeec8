"""Failures that the command line reports as one message, without a traceback."""

import re
import signal
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# Ctrl-C, a scheduler's kill and its warnings: each means save, then stop. Windows lacks the last two.
STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2") if hasattr(signal, name)]
LOST_RANK = re.compile(r"gloo/transport|Gloo connectFullMesh|NCCL (error|communicator)")


def is_lost_rank(error: BaseException) -> bool:
    """Whether a collective has failed, which is seldom the fault of the rank that sees it."""
    is_torchs = type(error).__module__ == "torch.distributed"
    return isinstance(error, RuntimeError) and (is_torchs or bool(LOST_RANK.search(str(error))))


class InpaintlabError(Exception):
    """Something the user can put right; the message names the cause."""


class Refused(InpaintlabError):
    """A job was turned away before it did anything, so whatever is in its folder stays as it is."""


@contextmanager
def naming(part: str) -> Iterator[None]:
    """Around a call of the user's code, which may raise anything. The message has the line of theirs that failed."""
    try:
        yield
    except InpaintlabError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames if "-packages" not in frame.filename and _is_outside(frame.filename)]
        place = f" at {Path(theirs[-1].filename).name}, line {theirs[-1].lineno}" if theirs else ""
        raise InpaintlabError(f"{part} failed{place}: {type(error).__name__}: {error}") from error


def _is_outside(file: str) -> bool:
    """Of inpaintlab and of the standard library."""
    return not file.startswith(("<", str(Path(__file__).parent), str(Path(traceback.__file__).parent)))


class Interrupted(SystemExit):
    """A signal stopped the work after it was saved."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(128 + signal_number)
        self.signal_number = signal_number

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return Interrupted, (self.signal_number,)
