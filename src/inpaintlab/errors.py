"""Failures that the command line reports as one message, without a traceback."""

import signal

# Ctrl-C, a scheduler's kill and its warnings: each means save, then stop. Windows lacks the last two.
STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2") if hasattr(signal, name)]


class InpaintlabError(Exception):
    """Something the user can put right; the message names the cause."""


class Interrupted(SystemExit):
    """A signal stopped the work after it was saved."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(128 + signal_number)
        self.signal_number = signal_number

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return Interrupted, (self.signal_number,)
