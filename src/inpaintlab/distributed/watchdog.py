"""The time limit on each batch, kept by `faulthandler` and by the process groups' own timeouts.

When a batch takes longer than `hang_minutes`, the rank's stack is written to its supervisor, which ends the job.
Outside a supervised rank these functions do nothing.
"""

import faulthandler
import sys
from datetime import timedelta
from typing import Any

LONGEST_WAIT = timedelta(hours=2)  # For a rank that is indexing a dataset, compiling or summing up a validation.
GROUP_DELAY_SECONDS = 3  # A collective times out after the stacks have been written, so that they show the cause.

_seconds: float | None = None
_descriptor = -1
_groups: list[Any] = []
_is_armed = False


def start(minutes: float | None, descriptor: int) -> None:
    """Turn the limit on for this process. Stacks go to the file descriptor."""
    global _seconds, _descriptor
    _seconds, _descriptor = minutes and 60 * minutes, descriptor
    enter_debugger = sys.breakpointhook

    def at_breakpoint(*arguments: Any, **options: Any) -> Any:
        global _seconds
        disarm()
        _seconds = None
        return enter_debugger(*arguments, **options)

    sys.breakpointhook = at_breakpoint


def watch(group: Any) -> None:
    """Let a process group's timeout follow the limit. NCCL's flight recorder is written when it runs out."""
    group.set_timeout(LONGEST_WAIT)
    if _seconds:
        _groups.append(group)


def arm() -> None:
    """Start the time of the next batch."""
    if _seconds:
        faulthandler.dump_traceback_later(_seconds, file=_descriptor)
        _set_timeouts(True, timedelta(seconds=_seconds + GROUP_DELAY_SECONDS))


def disarm(*_: object) -> None:
    """Lift the limit until the next batch, for work that may rightly take any time."""
    if _seconds:
        faulthandler.cancel_dump_traceback_later()
        _set_timeouts(False, LONGEST_WAIT)


def _set_timeouts(is_armed: bool, timeout: timedelta) -> None:
    global _is_armed
    for group in _groups if is_armed != _is_armed else ():
        group.set_timeout(timeout)
    _is_armed = is_armed
