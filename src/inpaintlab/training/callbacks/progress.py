"""The progress bar of a run."""

import sys
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ProgressBar
from tqdm import tqdm

from inpaintlab import progress
from inpaintlab.training.callbacks.intervals import is_logged


class StepBar(ProgressBar):
    """Counts steps where Lightning's bars count epochs, and writes a line every 30 seconds into a file."""

    def __init__(self, batch_size: int) -> None:
        super().__init__()
        self.batch_size, self.is_enabled = batch_size, True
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
            file=None if sys.stderr.isatty() else progress.Lines(),
            mininterval=0.2 if sys.stderr.isatty() else 30,
            maxinterval=60,
            dynamic_ncols=True,
            bar_format="{percentage:3.0f}%|{bar}| {n}/{total}, {remaining} left{postfix}",
        )

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        assert self.bar is not None
        if self.is_enabled and is_logged(trainer):
            shown = self.bar.format_dict
            rate = shown["rate"] or (shown["n"] + 1 - shown["initial"]) / shown["elapsed"]
            words = [f"{rate * self.batch_size:.1f} images/s"]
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
