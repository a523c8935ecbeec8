"""What happens between steps, in the order that makes a resume exact: log, validate, save, stop."""

import signal
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
from lightning.pytorch import Callback, Trainer
from PIL import Image, ImageOps

from inpaintlab.errors import InpaintlabError, Interrupted
from inpaintlab.evaluation.evaluator import FIRST_PICTURES, Evaluator, Score
from inpaintlab.evaluation.results import summarise
from inpaintlab.images.pictures import grid
from inpaintlab.metrics.names import is_better
from inpaintlab.training.checkpoints import Checkpoints
from inpaintlab.training.journal import Journal
from inpaintlab.training.loss_window import LossWindow
from inpaintlab.training.module import InpaintingGAN
from inpaintlab.training.stopping import StopRequest


@dataclass(frozen=True)
class Cadence:
    steps: int
    log_every: int | None
    val_every: int
    checkpoint_every: int
    checkpoint_minutes: float


def score_generator(evaluator: Evaluator, module: InpaintingGAN, progress: bool = False) -> list[Score] | None:
    generator = module.inference_generator.eval()
    try:
        return evaluator.run(generator, module.device, progress)
    finally:
        generator.train()


class Lifecycle(Callback):
    """`journal` is None on every rank but the first."""

    def __init__(
        self,
        cadence: Cadence,
        checkpoints: Checkpoints,
        validation: Evaluator,
        monitor: str,
        journal: Journal | None,
        resumed: dict[str, Any] | None,
    ) -> None:
        self.cadence, self.checkpoints, self.validation = cadence, checkpoints, validation
        self.monitor, self.journal, self.is_new = monitor, journal, resumed is None
        self.best: float | None = resumed["best"] if resumed else None
        self.losses = LossWindow(resumed["losses"] if resumed else {})
        self.stop = StopRequest()
        self.saved_at = time.monotonic()

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self.stop.listen()
        if trainer.received_sigterm:  # Lightning's handler ran first, and it would end the run with code 0.
            self.stop.signal_number = signal.SIGTERM
        if trainer.strategy.broadcast(module.step) != module.step:
            raise InpaintlabError(f"The ranks see different checkpoints: {self.checkpoints.folder.path} must be shared")
        if self.is_new:
            self._between_steps(module)

    def on_train_batch_start(self, trainer: Trainer, module: Any, batch: Any, batch_idx: int) -> None:
        if self.journal:
            self.journal.start_step()

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if self.journal:
            self.journal.end_step()
        self.losses.add(module.step, outputs)
        self._between_steps(module)

    def _between_steps(self, module: InpaintingGAN) -> None:
        step, cadence = module.step, self.cadence

        def due(every: int) -> bool:
            return step % every == 0 or step == cadence.steps

        row, picture, is_best = {}, None, False
        log_every = cadence.log_every or (1 if step <= 100 else 10 if step <= 10_000 else 100)
        if step and (due(log_every) or due(cadence.val_every)):
            row = self.losses.take_means()
            row["lr"] = module.updaters["generator"].optimizer.param_groups[0]["lr"]
            if self.journal:
                self.journal.log_speed(step)
        if due(cadence.val_every):
            metrics, picture = self._validate(module)
            row |= {f"val/{name}": value for name, value in metrics.items()}
            watched = next((value for name, value in metrics.items() if name.startswith(self.monitor)), None)
            if watched is not None and (self.best is None or is_better(self.monitor, watched, self.best)):
                self.best, is_best = watched, True
        if row and self.journal:
            self.journal.log(step, row, picture)

        overdue = time.monotonic() - self.saved_at > 60 * cadence.checkpoint_minutes
        signal_number, must_save = self.stop.agree(overdue or is_best)
        if signal_number or must_save or due(cadence.checkpoint_every):
            self._save(module, is_best)
        if self.journal and (picture or must_save or due(cadence.checkpoint_every)):
            self.journal.skip_pause()
        if signal_number:
            module.trainer.strategy.barrier()  # torchrun kills the others as soon as one rank exits.
            raise Interrupted(signal_number)

    def _validate(self, module: InpaintingGAN) -> tuple[dict[str, float], Image.Image | None]:
        scores = score_generator(self.validation, module)
        if scores is None:
            return {}, None
        metrics = summarise(scores, self.validation.scorers)["metrics"]
        rows = [s.pictures for s in scores if s.index < FIRST_PICTURES and s.mask_set == scores[-1].mask_set]
        side = self.validation.cases.size or 256  # Photos that are scored whole come in any shape.
        tiles = [[np.asarray(ImageOps.pad(Image.fromarray(p), (side, side))) for p in row] for row in rows if row]
        return {name: value for name, value in metrics.items() if value is not None}, grid(tiles)

    def _save(self, module: InpaintingGAN, is_best: bool) -> None:
        self.losses.settle()
        if self.journal:
            self.journal.sync()
            self.checkpoints.save(module, {"best": self.best, "losses": self.losses.settled}, is_best)
        self.saved_at = time.monotonic()
