"""How fast a run goes: `timing.csv` and the progress bar."""

import sys
import time
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar
from tqdm import tqdm

from inpaintlab import progress
from inpaintlab.storage.tables import StepLog
from inpaintlab.training.callbacks.intervals import Intervals
from inpaintlab.training.loggers import LoggedRun, MetricsFile


class Throughput(Callback):
    """For the first rank. Timings have their own table, so that the same seed gives the same metrics.csv."""

    def __init__(self, run: LoggedRun, intervals: Intervals) -> None:
        self.intervals = intervals
        self.table, self.batch_size = StepLog(run.folder.path / "timing.csv", run.step or None), run.settings.batch_size
        self.images_per_second: float | None = None
        self._steps, self._inside, self._outside = 0, 0.0, 0.0
        self._mark: float | None = None

    def _lap(self) -> float:
        now = time.perf_counter()
        elapsed, self._mark = now - (self._mark or now), now
        return elapsed

    def on_train_batch_start(self, *_: Any) -> None:
        self._outside += self._lap()

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self._inside += self._lap()
        self._steps += 1
        if not self.intervals.is_logged:  # Only a logged step has waited for the device to finish.
            return
        seconds = self._inside + self._outside
        self.images_per_second = self._steps * self.batch_size / seconds
        speed = {"images_per_second": self.images_per_second, "waiting_share": self._outside / seconds}
        self.table.append(trainer.global_step, speed)
        for logger in trainer.loggers:
            if not isinstance(logger, MetricsFile):
                logger.log_metrics(speed, trainer.global_step)
        self._steps, self._inside, self._outside = 0, 0.0, 0.0

    # Validating and saving are not part of a step's time.
    def on_validation_end(self, *_: Any) -> None:
        self._mark = None

    def on_save_checkpoint(self, *_: Any) -> None:
        self._mark = None


class StepBar(ProgressBar):
    """Counts steps where Lightning's bars count epochs, and writes a line every 30 seconds into a file."""

    def __init__(self, throughput: Throughput | None) -> None:
        super().__init__()
        self.throughput, self.is_enabled = throughput, True
        self.bar: tqdm | None = None
        self.validation: tqdm | None = None

    def disable(self) -> None:
        self.is_enabled = False

    def enable(self) -> None:
        self.is_enabled = True

    def print(self, *args: Any, sep: str = " ", **kwargs: Any) -> None:
        tqdm.write(sep.join(map(str, args)), **kwargs)

    def on_validation_batch_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if self.is_enabled and self.validation is None:
            self.validation = progress.bar(None, "validating", int(self.total_val_batches))

    def on_validation_batch_end(self, *_: Any, **__: Any) -> None:
        if self.validation is not None:
            self.validation.update()

    def on_validation_end(self, *_: Any) -> None:
        if self.validation is not None:
            self.validation.close()
        self.validation = None

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self.bar = tqdm(
            total=trainer.max_steps,
            initial=trainer.global_step,
            disable=not self.is_enabled,
            mininterval=0.2 if sys.stderr.isatty() else 30,
            maxinterval=60,
            dynamic_ncols=True,
            bar_format="{percentage:3.0f}%|{bar}| {n}/{total}, {remaining} left{postfix}",
        )

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        assert self.bar is not None
        if self.throughput and self.throughput.intervals.is_logged:
            words = [f"{self.throughput.images_per_second:.1f} images/s"]
            words += [f"{name} {value:.3g}" for name, value in trainer.progress_bar_metrics.items()]
            self.bar.set_postfix_str(", ".join(words), refresh=False)
        self.bar.update()

    def on_train_end(self, *_: Any) -> None:
        self._close()

    def on_exception(self, *_: Any) -> None:
        self._close()

    def _close(self) -> None:
        self.on_validation_end()
        if self.bar is not None:
            self.bar.close()
