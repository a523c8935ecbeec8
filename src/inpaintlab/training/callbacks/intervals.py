"""When a run logs and validates."""

from typing import Any

from lightning.pytorch import Callback, Trainer

NEVER = 2**62


class Intervals(Callback):
    """Adds to the Trainer's fixed intervals: a row at each validation, and a validation at the last step."""

    def __init__(self, log_every: int | None, val_every: int) -> None:
        self.log_every, self.val_every = log_every, val_every
        self.is_logged = False  # The present step.

    def validates(self, trainer: Trainer) -> bool:
        """After the step that has just ended."""
        return trainer.global_step % self.val_every == 0 or trainer.should_stop

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        step = trainer.global_step + 1
        log_every = self.log_every or (1 if step <= 100 else 10 if step <= 10_000 else 100)
        self.is_logged = step % log_every == 0 or step % self.val_every == 0 or step == trainer.max_steps
        trainer.log_every_n_steps = 1 if self.is_logged else NEVER  # type: ignore[attr-defined]

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.global_step == trainer.max_steps:
            trainer.should_stop = True  # Lightning validates before it stops.
