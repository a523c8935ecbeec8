"""Signals only raise a flag; the run acts on it between steps, on all ranks together."""

import signal
from typing import Any

import torch
import torch.distributed as dist

from inpaintlab.errors import STOP_SIGNALS


class StopRequest:
    def __init__(self) -> None:
        self.signal_number = 0
        self._group: Any = None

    def listen(self) -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, self._note)
        if dist.is_initialized():
            self._group = dist.new_group(backend="gloo")  # On the host, so agreeing does not stall a GPU.

    def _note(self, number: int, _: object) -> None:
        self.signal_number = number

    def agree(self, wants_save: bool) -> tuple[int, bool]:
        """The signal that any rank got, or 0, and whether any rank's clock asks for a checkpoint."""
        if self._group is None:
            return self.signal_number, wants_save
        votes = torch.tensor([self.signal_number, wants_save])
        dist.all_reduce(votes, dist.ReduceOp.MAX, self._group)
        return int(votes[0]), bool(votes[1])
