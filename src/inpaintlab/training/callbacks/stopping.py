"""Signals only raise a flag; the run acts on it between steps, on all ranks together."""

import signal
import threading
from typing import Any

import torch
import torch.distributed as dist
from lightning.pytorch import Callback, Trainer

from inpaintlab.errors import STOP_SIGNALS, Interrupted
from inpaintlab.training.strategy import LONGEST_WAIT


class StopOnSignal(Callback):
    """Lightning's own handler exits with 0, and may save between the two networks' updates.

    The Trainer puts the earlier handlers back when it ends.
    """

    def __init__(self) -> None:
        self.received = 0
        self.agreed = 0
        self._group: Any = None

    def on_sanity_check_start(self, trainer: Trainer, module: Any) -> None:
        self._listen(trainer)

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._listen(trainer)
        if dist.is_initialized():
            # On the host, so agreeing does not stall a GPU.
            self._group = dist.new_group(backend="gloo", timeout=LONGEST_WAIT)

    def _listen(self, trainer: Trainer) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                signal.signal(number, self._note)
        if trainer.received_sigterm:  # Lightning's handler ran first.
            self.received = signal.SIGTERM

    def _note(self, number: int, _: object) -> None:
        self.received = number

    def agree(self, wants_save: bool) -> bool:
        """Whether to save now: because any rank got a signal, or because any rank wants to."""
        votes = torch.tensor([self.received, wants_save])
        if self._group is not None:
            dist.all_reduce(votes, dist.ReduceOp.MAX, self._group)
        self.agreed = int(votes[0])
        return bool(votes.any())

    # The run was saved at the end of the step, and Lightning has since written that step to the loggers.
    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        self._stop_if_agreed(trainer)

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        self.agree(False)  # A signal during the last save.
        self._stop_if_agreed(trainer)

    def _stop_if_agreed(self, trainer: Trainer) -> None:
        if self.agreed:
            trainer.strategy.barrier()  # torchrun kills the others as soon as one rank exits.
            raise Interrupted(self.agreed)
