"""Lightning's TensorBoard logger, in which a resumed run goes on in the same log."""

from typing import Any

import numpy as np
from lightning.pytorch import loggers
from PIL import Image

from inpaintlab.training.loggers.base import LoggedRun, RunLogger


class TensorBoard(RunLogger, loggers.TensorBoardLogger):  # type: ignore[misc]
    def __init__(self, run: LoggedRun, save_dir: str | None = None, name: str | None = None, **options: Any) -> None:
        # In a folder that runs share, each needs a subfolder. `purge_step` hides what a kill made it do twice.
        defaults: dict[str, Any] = {"version": run.folder.path.name if save_dir else "", "default_hp_metric": False}
        defaults["purge_step"] = run.step + 1 if run.step else 0
        super().__init__(save_dir or run.folder.path / "tensorboard", name or "", **defaults | options)

    def log_picture(self, picture: Image.Image, step: int) -> None:
        self.experiment.add_image("samples", np.array(picture), step, dataformats="HWC")
