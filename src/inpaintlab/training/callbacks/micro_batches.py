"""A resumed run need not run out of memory again to find the parts that fit."""

import logging
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer

from inpaintlab.training.passes import Passes

log = logging.getLogger(__name__)


class KeepMicroBatchSize(Callback):
    """The size holds only on the same kind of device, and under the same settings for memory."""

    def __init__(self) -> None:
        self.stored: dict[str, Any] = {}
        self.conditions: list[Any] = []
        self.passes: Passes | None = None

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        device, settings, passes = module.device, module.settings, module.gan_step.passes
        memory = torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else None
        chosen = settings.micro_batch_size, settings.activation_checkpointing, settings.compile, settings.cuda_graphs
        self.conditions = [memory, trainer.world_size, *chosen]
        self.passes, self.first_size = passes, passes.micro_batch_size
        if self.stored.get("conditions") == self.conditions:
            passes.micro_batch_size = self.stored["size"]
            log.info(f"Accumulating over {passes.micro_batch_size} images at a time, as before the stop.")

    def state_dict(self) -> dict[str, Any]:
        if self.passes is None or self.passes.micro_batch_size == self.first_size:
            return {}
        return {"size": self.passes.micro_batch_size, "conditions": self.conditions}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.stored = state
