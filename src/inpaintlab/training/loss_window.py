"""The losses and scores since the last logged row. They stay on the device until needed, so no step waits for it."""

import math

import torch
import torch.distributed as dist
from torch import Tensor

from inpaintlab.errors import InpaintlabError


class LossWindow:
    def __init__(self, fetched: dict[str, list[float]] | None = None) -> None:
        self.fetched = fetched or {}
        self._pending: list[tuple[int, str, Tensor]] = []

    def __bool__(self) -> bool:
        return bool(self.fetched or self._pending)

    def add(self, step: int, values: dict[str, Tensor]) -> None:
        self._pending += [(step, name, value) for name, value in values.items()]

    def fetch(self) -> None:
        """Brings the values to the host, averaged over ranks, and stops the run at the first that is not finite."""
        if not self._pending:
            return
        values = torch.stack([value for _, _, value in self._pending])
        if dist.is_initialized():
            dist.all_reduce(values.div_(dist.get_world_size()))
        for (step, name, _), value in zip(self._pending, values.tolist()):
            if not math.isfinite(value):
                kind, _, term = name.partition("/")
                raise InpaintlabError(
                    f"The {kind} `{term}` is {value} at step {step}. The last good checkpoint is kept."
                )
            self.fetched.setdefault(name, []).append(value)
        self._pending.clear()

    def take_means(self) -> dict[str, float]:
        self.fetch()
        means = {name: math.fsum(values) / len(values) for name, values in self.fetched.items()}
        self.fetched = {}
        return means
