"""Saving and restoring all of a run's state."""

from dataclasses import asdict, dataclass
from typing import Any

import torch

from inpaintlab.errors import InpaintlabError
from inpaintlab.inference.weights import Architecture, read_checkpoint, save_weights
from inpaintlab.storage.atomic import duplicate, replacing
from inpaintlab.storage.records import FORMAT_VERSION
from inpaintlab.storage.run_folder import RunFolder
from inpaintlab.training.module import InpaintingGAN

PRETRAINED = "objective.features."


@dataclass(frozen=True)
class Checkpoints:
    folder: RunFolder
    architecture: Architecture
    keep: int

    def save(self, module: InpaintingGAN, progress: dict[str, Any], is_best: bool) -> None:
        """last.ckpt moves last, so after a kill nothing that it stands for is missing."""
        state = {key: value for key, value in module.state_dict().items() if not key.startswith(PRETRAINED)}
        if not torch.stack([value.isfinite().all() for value in state.values()]).all():
            raise InpaintlabError(
                f"The weights are not finite after step {module.step}. The last good checkpoint is kept."
            )
        checkpoint = {
            "format_version": FORMAT_VERSION,
            "global_step": module.step,
            "architecture": asdict(self.architecture),
            "generator": dict(module.inference_generator.state_dict()),  # Shares its storage with `state_dict`.
            "state_dict": state,
            "updaters": {name: updater.state() for name, updater in module.updaters.items()},
            "progress": progress,
        }
        numbered = self.folder.checkpoints / f"step-{module.step:09}.ckpt"
        with replacing(numbered) as partial, partial.open("wb") as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:  # How torch reports a full disk.
                raise (error.__context__ if isinstance(error.__context__, OSError) else OSError(str(error))) from error
        save_weights(self.folder.weights, module.inference_generator, self.architecture, module.step)
        if is_best:
            duplicate(numbered, self.folder.checkpoints / "best.ckpt")
        duplicate(numbered, self.folder.last_checkpoint)
        self.folder.update_status(step=module.step)
        saved = [path for path in self.folder.numbered_checkpoints() if path <= numbered]
        for old in saved[: max(0, len(saved) - self.keep)]:
            old.unlink()

    def restore(self, module: InpaintingGAN) -> dict[str, Any] | None:
        """Returns the `progress` that was saved, or None for a new run."""
        if not self.folder.last_checkpoint.exists():
            return None
        try:
            checkpoint = read_checkpoint(self.folder.last_checkpoint)
        except InpaintlabError as error:
            raise InpaintlabError(f"{error} {self.folder.recovery_hint()}") from error
        pretrained = {key: value for key, value in module.state_dict().items() if key.startswith(PRETRAINED)}
        try:
            module.load_state_dict(checkpoint["state_dict"] | pretrained)
        except RuntimeError as error:
            raise InpaintlabError(f"{self.folder.last_checkpoint} does not fit this run's networks") from error
        module.step = checkpoint["global_step"]
        for name, updater in module.updaters.items():
            updater.resumed = checkpoint["updaters"][name]
        return checkpoint["progress"]
