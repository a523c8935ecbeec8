"""Writing each step's row of `metrics.csv` and each validation's pictures, before the step is saved."""

import logging
from typing import Any

from lightning.pytorch import Callback, Trainer

from inpaintlab.images.pictures import save_png
from inpaintlab.training.callbacks.intervals import Intervals
from inpaintlab.training.loggers import FinishingLogger, MetricsFile, RunLogger
from inpaintlab.training.module import InpaintingGAN

log = logging.getLogger(__name__)


class Recorder(Callback):
    """For the first rank. It comes after the user's callbacks, so that it sees what they log."""

    def __init__(self, file: MetricsFile, intervals: Intervals) -> None:
        self.file, self.intervals = file, intervals

    def on_fit_start(self, trainer: Trainer, module: InpaintingGAN) -> None:  # type: ignore[override]
        for logger in trainer.loggers:
            if isinstance(logger, FinishingLogger):
                logger.log_parameter_count(sum(parameter.numel() for parameter in module.generator.parameters()))

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if self.intervals.validates(trainer):
            return
        if self.intervals.is_logged:
            # Lightning tells the loggers only after the callbacks, by when a checkpoint would claim this row.
            trainer.logged_metrics.clear()  # It refills itself, without the last validation's scores.
            self.file.log_metrics(trainer.logged_metrics)
        self.file.commit(trainer.global_step)

    def on_validation_end(self, trainer: Trainer, module: InpaintingGAN) -> None:  # type: ignore[override]
        step = trainer.global_step
        if trainer.sanity_checking:
            if not is_whole_validation(trainer):
                return
            for logger in trainer.loggers:  # Lightning logs nothing of a sanity check, which is our step 0.
                logger.log_metrics(module.validation_metrics, step)
        if module.validation_sheet:
            save_png(module.validation_sheet, self.file.folder.path / "samples" / f"step-{step:09}.png")
            for logger in trainer.loggers:
                if isinstance(logger, RunLogger):
                    logger.log_picture(module.validation_sheet, step)
        self.file.commit(step)
        scores = (f"{name.removeprefix('val/')} {value:.4g}" for name, value in module.validation_metrics.items())
        log.info("  ".join([f"step {step}", *scores]))

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        self.file.commit(trainer.global_step)  # What was logged with on_epoch=True.


def is_whole_validation(trainer: Trainer) -> bool:
    return not trainer.sanity_checking or trainer.num_sanity_val_steps == float("inf")


class ForgetLastRow(Callback):
    """Comes before the user's callbacks. Lightning has meanwhile sent the row that `Recorder` wrote already."""

    def __init__(self, file: MetricsFile) -> None:
        self.file = file

    def on_train_batch_start(self, *_: Any) -> None:
        self.file.row.clear()
