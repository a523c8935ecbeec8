"""The end of each step, in order: time it, write its row and pictures, save if that is due, and obey a signal."""

import logging
import time
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Checkpoint, EarlyStopping

from inpaintlab.distributed.group import HostGroup
from inpaintlab.errors import InpaintlabError, Interrupted
from inpaintlab.images.pictures import save_png
from inpaintlab.inference.weights import save_weights
from inpaintlab.metrics.names import higher_is_better, value_of
from inpaintlab.storage.atomic import duplicate, sync
from inpaintlab.training.callbacks.intervals import is_logged
from inpaintlab.training.callbacks.signals import SignalFlag
from inpaintlab.training.callbacks.timing import StepTimer
from inpaintlab.training.loggers import FinishingLogger, LoggedRun, MetricsFile, RunLogger
from inpaintlab.training.module import InpaintingGAN
from inpaintlab.training.networks import architecture

log = logging.getLogger(__name__)


class RunCheckpoint(Checkpoint):
    """Records and saves a run once all else in a step is done, validation included. It must be the last callback.

    `ModelCheckpoint` saves neither by the clock under manual optimisation, nor at the last step, nor on a signal.

    Args:
        file: The run's metrics.csv. None on every rank but the first.
        has_trained: The run has already reached its end, and takes no further step.
    """

    def __init__(self, run: LoggedRun, ranks: HostGroup, file: MetricsFile | None, has_trained: bool) -> None:
        self.folder, self.settings = run.folder, run.settings
        self.ranks, self.file, self.has_trained = ranks, file, has_trained
        self.signal, self.timer = SignalFlag(), StepTimer(run) if file else None
        self.best: float | None = None
        self.micro_batch: dict[str, Any] = {}  # The size that fitted after memory ran out, and on what.
        self._agreed_signal, self._saved_at, self._first_is_best = 0, time.monotonic(), False

    # Resuming

    @property
    def state_key(self) -> str:
        return "RunCheckpoint"

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best, "micro_batch": self.micro_batch}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.best, self.micro_batch = state["best"], state.get("micro_batch", {})

    def on_load_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        step = checkpoint["global_step"]
        checkpoint["loops"] = {"fit_loop": _position_after(step)} if step else None
        trainer.should_stop |= self.has_trained
        for callback in trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(callback, EarlyStopping) and callback.state_key in checkpoint["callbacks"]:
                checkpoint["callbacks"][callback.state_key]["patience"] = callback.patience  # It may have been raised.

    # Starting

    def on_fit_start(self, trainer: Trainer, module: InpaintingGAN) -> None:  # type: ignore[override]
        for logger in trainer.loggers:
            if isinstance(logger, FinishingLogger):
                logger.log_parameter_count(sum(parameter.numel() for parameter in module.generator.parameters()))

    def on_sanity_check_start(self, trainer: Trainer, module: Any) -> None:
        self.signal.listen(trainer)

    def on_train_start(self, trainer: Trainer, module: InpaintingGAN) -> None:  # type: ignore[override]
        self.signal.listen(trainer)
        if trainer.strategy.broadcast(trainer.global_step) != trainer.global_step:
            raise InpaintlabError(f"The ranks see different checkpoints: {self.folder.path} must be shared")
        if self.micro_batch.get("conditions") == self._memory_conditions(module):
            module.gan_step.passes.micro_batch_size = self.micro_batch["size"]
            log.info(f"Accumulating over {self.micro_batch['size']} images at a time, as before the stop.")
        if trainer.global_step == 0:
            self._save_if_due(trainer, module, self._first_is_best)

    # Each step

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        self._stop_if_agreed()  # The last step is saved, and Lightning has since written it to the loggers.
        if self.timer:
            self.timer.start_step()

    def on_train_batch_end(self, trainer: Trainer, module: InpaintingGAN, *_: Any) -> None:  # type: ignore[override]
        if self.timer:
            self.timer.end_step(trainer)
        if trainer.global_step % self.settings.val_every == 0 or trainer.should_stop:
            return  # A validation follows, and its scores belong in the same row.
        if self.file:
            if is_logged(trainer):  # Lightning tells the loggers only later, when a checkpoint would claim this row.
                trainer.logged_metrics.clear()  # It refills itself, without the last validation's scores.
                self.file.log_metrics(trainer.logged_metrics)
            self.file.commit(trainer.global_step)
        self._save_if_due(trainer, module, is_best=False)

    def on_validation_end(self, trainer: Trainer, module: InpaintingGAN) -> None:  # type: ignore[override]
        if trainer.sanity_checking and trainer.num_sanity_val_steps != float("inf"):
            return  # Only a whole validation counts as that of step 0.
        if self.file and self.timer:
            self._record_validation(trainer, module, self.file)
            self.timer.pause()
        monitor = self.settings.monitor
        score = value_of(monitor, module.validation_metrics, "val/")
        sign = 1 if higher_is_better(monitor, self.settings.protocol.model_dump()) else -1
        if is_best := score is not None and (self.best is None or sign * score > sign * self.best):
            self.best = score
        if trainer.sanity_checking:
            self._first_is_best = is_best
        else:
            self._save_if_due(trainer, module, is_best)

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        if self.file:
            self.file.commit(trainer.global_step)  # What was logged with on_epoch=True.
        (self._agreed_signal,) = self.ranks.maximum(self.signal.received)  # One during the last save.
        self._stop_if_agreed()

    def _record_validation(self, trainer: Trainer, module: InpaintingGAN, file: MetricsFile) -> None:
        step = trainer.global_step
        for logger in trainer.loggers if trainer.sanity_checking else ():  # Lightning logs nothing of a sanity check.
            logger.log_metrics(module.validation_metrics, step)
        if module.validation_sheet:
            save_png(module.validation_sheet, self.folder.path / "samples" / f"step-{step:09}.png")
            for logger in trainer.loggers:
                if isinstance(logger, RunLogger):
                    logger.log_picture(module.validation_sheet, step)
        file.commit(step)
        scores = (f"{name.removeprefix('val/')} {value:.4g}" for name, value in module.validation_metrics.items())
        log.info("  ".join([f"step {step}", *scores]))

    def _save_if_due(self, trainer: Trainer, module: InpaintingGAN, is_best: bool) -> None:
        """Save if any rank wants to, or has had a signal."""
        is_due = trainer.global_step % self.settings.checkpoint_every == 0 or trainer.should_stop
        is_overdue = time.monotonic() - self._saved_at > 60 * self.settings.checkpoint_minutes
        self._agreed_signal, is_wanted = self.ranks.maximum(self.signal.received, is_due or is_overdue or is_best)
        if self._agreed_signal or is_wanted:
            self._save(trainer, module, is_best)
            self._saved_at = time.monotonic()

    def _save(self, trainer: Trainer, module: InpaintingGAN, is_best: bool) -> None:
        """last.ckpt moves last, so after a kill nothing that it stands for is missing."""
        folder, settings, step = self.folder, self.settings, trainer.global_step
        if (size := module.gan_step.passes.micro_batch_size) != (settings.micro_batch_size or settings.batch_size):
            self.micro_batch = {"size": size, "conditions": self._memory_conditions(module)}
        numbered = folder.checkpoints / f"step-{step:09}.ckpt"
        trainer.save_checkpoint(numbered, weights_only=False)
        if not self.timer:
            return
        sync(folder.path / "metrics.csv")
        save_weights(folder.weights, module.inference_generator, architecture(settings), step)
        if is_best:
            duplicate(numbered, folder.checkpoints / "best.ckpt")
            folder.update_status(best_step=step)
        if trainer.should_stop and 0 < step < settings.steps:
            folder.update_status(step=step, stopped_short_of=settings.steps)
        duplicate(numbered, folder.last_checkpoint)
        folder.update_status(step=step)
        saved = [path for path in folder.numbered_checkpoints() if path <= numbered]
        for old in saved[: max(0, len(saved) - settings.keep_checkpoints)]:
            old.unlink()
        self.timer.pause()

    def _stop_if_agreed(self) -> None:
        if self._agreed_signal:
            self.ranks.barrier()  # torchrun kills the others as soon as one rank exits.
            raise Interrupted(self._agreed_signal)

    def _memory_conditions(self, module: InpaintingGAN) -> list[Any]:
        """All that decides which micro-batch fits. A resumed run under the same need not run out of memory again."""
        run, device = self.settings, module.device
        memory = torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else None
        return [
            memory,
            run.world_size,
            run.micro_batch_size,
            run.activation_checkpointing,
            run.compile,
            run.cuda_graphs,
        ]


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
