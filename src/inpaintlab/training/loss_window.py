"""The losses since the last logged row. They stay on the device until needed, so a step never waits for it."""

import math

import torch
import torch.distributed as dist
from torch import Tensor

from inpaintlab.errors import InpaintlabError


class LossWindow:
    def __init__(self, settled: dict[str, list[float]]) -> None:
        self.settled = settled
        self._pending: list[tuple[int, str, Tensor]] = []

    def add(self, step: int, losses: dict[str, Tensor]) -> None:
        self._pending += [(step, name, loss) for name, loss in losses.items()]

    def settle(self) -> None:
        """Fetches the losses, averaged over ranks, and stops the run at the first that is not finite."""
        if not self._pending:
            return
        values = torch.stack([loss for _, _, loss in self._pending])
        if dist.is_initialized():
            dist.all_reduce(values.div_(dist.get_world_size()))
        for (step, name, _), value in zip(self._pending, values.tolist()):
            if not math.isfinite(value):
                raise InpaintlabError(f"The loss `{name}` is {value} at step {step}. The last good checkpoint is kept.")
            self.settled.setdefault(name, []).append(value)
        self._pending.clear()

    def take_means(self) -> dict[str, float]:
        self.settle()
        means = {f"loss/{name}": math.fsum(values) / len(values) for name, values in self.settled.items()}
        self.settled.clear()
        return means
