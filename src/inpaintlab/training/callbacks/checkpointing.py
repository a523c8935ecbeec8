"""The checkpoints from which a run resumes, and its weights file."""

import time
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Checkpoint

from inpaintlab.config.schema import Train
from inpaintlab.errors import InpaintlabError
from inpaintlab.inference.weights import save_weights
from inpaintlab.metrics.names import higher_is_better
from inpaintlab.storage.atomic import duplicate, sync
from inpaintlab.storage.run_folder import RunFolder
from inpaintlab.training.callbacks.intervals import Intervals
from inpaintlab.training.callbacks.recording import is_whole_validation
from inpaintlab.training.callbacks.stopping import StopOnSignal
from inpaintlab.training.checkpoint_io import RUN_STATE
from inpaintlab.training.module import InpaintingGAN
from inpaintlab.training.networks import architecture


class RunCheckpoint(Checkpoint):
    """Saves once all else in a step is done, validation included. It must be the last callback.

    `ModelCheckpoint` saves neither by the clock under manual optimisation, nor at the last step, nor on a signal.
    """

    state_key = RUN_STATE  # type: ignore[assignment]

    def __init__(self, folder: RunFolder, settings: Train, intervals: Intervals, stop: StopOnSignal) -> None:
        self.folder, self.settings, self.intervals, self.stop = folder, settings, intervals, stop
        self.best: float | None = None
        self.stopped_short_of: int | None = None  # The `steps` that a callback kept the run from reaching.
        self.saved_at = time.monotonic()
        self._first_is_best = False

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best, "stopped_short_of": self.stopped_short_of}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.best = state["best"]
        self.stopped_short_of = state["stopped_short_of"] if state["stopped_short_of"] == self.settings.steps else None

    def on_load_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        step = checkpoint["global_step"]
        checkpoint["loops"] = {"fit_loop": _position_after(step)} if step else None
        if checkpoint.get("callbacks", {}).get(RUN_STATE, {}).get("stopped_short_of") == self.settings.steps:
            trainer.should_stop = True

    def on_train_start(self, trainer: Trainer, module: InpaintingGAN) -> None:  # type: ignore[override]
        if trainer.strategy.broadcast(trainer.global_step) != trainer.global_step:
            raise InpaintlabError(f"The ranks see different checkpoints: {self.folder.path} must be shared")
        if trainer.global_step == 0:
            self._save_if_due(trainer, module, self._first_is_best)

    def on_train_batch_end(self, trainer: Trainer, module: InpaintingGAN, *_: Any) -> None:  # type: ignore[override]
        if not self.intervals.validates(trainer):
            self._save_if_due(trainer, module, is_best=False)

    def on_validation_end(self, trainer: Trainer, module: InpaintingGAN) -> None:  # type: ignore[override]
        monitor = self.settings.monitor
        scores = (value for name, value in module.validation_metrics.items() if name.startswith(f"val/{monitor}"))
        score = module.validation_metrics.get(f"val/{monitor}") if monitor != "fd_dinov2" else next(scores, None)
        score = score if is_whole_validation(trainer) else None
        sign = 1 if higher_is_better(monitor, self.settings.protocol.model_dump()) else -1
        is_best = score is not None and (self.best is None or sign * score > sign * self.best)
        if is_best:
            self.best = score
        if trainer.sanity_checking:
            self._first_is_best = is_best
            return
        if trainer.should_stop and trainer.global_step < self.settings.steps:
            self.stopped_short_of = self.settings.steps
        self._save_if_due(trainer, module, is_best)

    def _save_if_due(self, trainer: Trainer, module: InpaintingGAN, is_best: bool) -> None:
        is_due = trainer.global_step % self.settings.checkpoint_every == 0 or trainer.should_stop
        is_overdue = time.monotonic() - self.saved_at > 60 * self.settings.checkpoint_minutes
        if self.stop.agree(is_due or is_overdue or is_best):
            self._save(trainer, module, is_best)
            self.saved_at = time.monotonic()

    def _save(self, trainer: Trainer, module: InpaintingGAN, is_best: bool) -> None:
        """last.ckpt moves last, so after a kill nothing that it stands for is missing."""
        folder, step = self.folder, trainer.global_step
        numbered = folder.checkpoints / f"step-{step:09}.ckpt"
        trainer.save_checkpoint(numbered, weights_only=False)
        if not trainer.is_global_zero:
            return
        sync(folder.path / "metrics.csv")
        save_weights(folder.weights, module.inference_generator, architecture(self.settings), step)
        if is_best:
            duplicate(numbered, folder.checkpoints / "best.ckpt")
        duplicate(numbered, folder.last_checkpoint)
        folder.update_status(step=step)
        saved = [path for path in folder.numbered_checkpoints() if path <= numbered]
        for old in saved[: max(0, len(saved) - self.settings.keep_checkpoints)]:
            old.unlink()


def _position_after(step: int) -> dict[str, Any]:
    """The loops' state as Lightning stores it at the end of a batch.

    From a state stored after a validation, Lightning would count a step too few once `steps` or `val_every` changes.
    """
    batches = {"ready": step, "started": step, "processed": step, "completed": step - 1}
    updates, epochs = {"ready": step, "completed": step}, {"ready": 1, "started": 1, "processed": 0, "completed": 0}
    return {
        "state_dict": {},
        "epoch_progress": {"total": epochs, "current": epochs},
        "epoch_loop.state_dict": {"_batches_that_stepped": step - 1},
        "epoch_loop.batch_progress": {"total": batches, "current": batches, "is_last_batch": False},
        "epoch_loop.manual_optimization.optim_step_progress": {"total": updates, "current": updates},
    }
