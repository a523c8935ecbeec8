"""Noting a stop signal, so that the run can act on it between two steps, on all ranks together."""

import signal
import threading

from lightning.pytorch import Trainer

from inpaintlab.errors import STOP_SIGNALS


class SignalFlag:
    """Holds the number of the last stop signal, or 0.

    It replaces Lightning's own handler, which exits with 0 and may save between the two networks' updates. The Trainer
    puts the earlier handlers back when it ends.
    """

    def __init__(self) -> None:
        self.received = 0

    def listen(self, trainer: Trainer) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                signal.signal(number, self._note)
        if trainer.received_sigterm:  # Lightning's handler ran first.
            self.received = signal.SIGTERM

    def _note(self, number: int, _: object) -> None:
        self.received = number
