"""How fast a run goes. Timings have their own table, so that the same seed gives the same metrics.csv."""

import time

from lightning.pytorch import Trainer

from inpaintlab.storage.tables import StepLog
from inpaintlab.training.callbacks.intervals import is_logged
from inpaintlab.training.loggers import LoggedRun, MetricsFile


class StepTimer:
    """Times the steps and the waits between them, and writes timing.csv."""

    def __init__(self, run: LoggedRun) -> None:
        self.table, self.batch_size = StepLog(run.folder.path / "timing.csv", run.step or None), run.settings.batch_size
        self._steps, self._inside, self._outside = 0, 0.0, 0.0
        self._mark: float | None = None

    def start_step(self) -> None:
        self._outside += self._lap()

    def end_step(self, trainer: Trainer) -> None:
        self._inside += self._lap()
        self._steps += 1
        if not is_logged(trainer):  # Only a logged step has waited for the device to finish.
            return
        seconds = self._inside + self._outside
        speed = {"images_per_second": self._steps * self.batch_size / seconds, "waiting_share": self._outside / seconds}
        self.table.append(trainer.global_step, speed)
        for logger in trainer.loggers:
            if not isinstance(logger, MetricsFile):
                logger.log_metrics(speed, trainer.global_step)
        self._steps, self._inside, self._outside = 0, 0.0, 0.0

    def pause(self) -> None:
        """Leave the time until the next step out, as it went into validating or saving."""
        self._mark = None

    def _lap(self) -> float:
        now = time.perf_counter()
        elapsed, self._mark = now - (self._mark or now), now
        return elapsed
