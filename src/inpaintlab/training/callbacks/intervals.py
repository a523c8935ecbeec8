"""When a run logs, validates and stops, and which stretches `hang_minutes` does not limit."""

from typing import Any

from lightning.pytorch import Callback, Trainer

from inpaintlab.distributed import watchdog
from inpaintlab.errors import InpaintlabError
from inpaintlab.training.loggers import MetricsFile

NEVER = 2**62


class Intervals(Callback):
    """Adds to the Trainer's fixed intervals: a row at each validation, and a validation at the last step.

    It comes first, because other callbacks read what it sets on the Trainer.
    """

    changes_result = False

    def __init__(self, log_every: int | None, val_every: int) -> None:
        self.log_every, self.val_every = log_every, val_every
        self._has_stepped = False

    def on_train_batch_start(self, trainer: Trainer, module: Any, *_: Any) -> None:
        self._expected = trainer.global_step + 1, module.updates + 1
        if not self._has_stepped:  # The first step of each start compiles, and tunes its kernels.
            watchdog.disarm()
        self._has_stepped, step = True, trainer.global_step + 1
        log_every = self.log_every or (1 if step <= 100 else 10 if step <= 10_000 else 100)
        is_due = step % log_every == 0 or step % self.val_every == 0 or step == trainer.max_steps
        trainer.log_every_n_steps = 1 if is_due else NEVER  # type: ignore[attr-defined]
        for logger in trainer.loggers:
            if isinstance(logger, MetricsFile):  # Lightning has sent it the last row again, which is already written.
                logger.row.clear()

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if (trainer.global_step, module.updates) != self._expected:
            raise InpaintlabError(
                f"{type(module).__name__}.training_step must call InpaintingGAN's once, and step no optimiser itself. "
                "Its gradients would not be reduced or clipped. Override compute_gradients for a step of your own."
            )
        if trainer.global_step == trainer.max_steps:
            trainer.should_stop = True  # Lightning validates before it stops.

    def on_validation_epoch_end(self, *_: Any) -> None:
        watchdog.disarm()  # A metric over whole sets may take long.


def is_logged(trainer: Trainer) -> bool:
    """Whether the present step gets a row."""
    return trainer.log_every_n_steps == 1  # type: ignore[attr-defined]
