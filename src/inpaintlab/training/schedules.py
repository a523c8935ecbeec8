"""Learning-rate schedules: `step -> factor`."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from inpaintlab.errors import InpaintlabError


def require_learning(schedule: Callable[[int], float], steps: range) -> None:
    """`steps` are those that remain. A schedule may reach 0 on the last of them, but not stay there."""
    if steps and all(schedule(step) <= 0 for step in steps[-2:]):
        raise InpaintlabError(
            f"The schedule has brought the learning rate to 0 before steps={steps.stop}, so the last steps would "
            f"learn nothing. To extend a cosine run, name it with run_dir and set schedule.steps={steps.stop}: it then "
            "goes on along the longer schedule. Under any schedule, init_from begins a new run from its weights."
        )


@dataclass(frozen=True)
class Cosine:
    """A linear warm-up, then half a cosine down to `floor` at `steps`."""

    steps: int
    warmup: int = 0
    floor: float = 0.0

    def __post_init__(self) -> None:
        for name, least in (("steps", 1), ("warmup", 0)):
            value = getattr(self, name)
            if type(value) not in (int, float) or not value >= least or value % 1:
                raise ValueError(f"schedule.{name}={value} must be a whole number, {least} or more")
        if type(self.floor) not in (int, float) or not 0 <= self.floor <= 1:
            raise ValueError(f"schedule.floor={self.floor} must be a share of the learning rate, from 0 to 1")

    def __call__(self, step: int) -> float:
        if step < self.warmup:
            return (step + 1) / self.warmup
        progress = min(1.0, (step - self.warmup) / max(1, self.steps - self.warmup))
        return self.floor + (1 - self.floor) * (1 + math.cos(math.pi * progress)) / 2
