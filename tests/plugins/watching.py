"""Callbacks and parts as users write them."""

import json
from pathlib import Path

import numpy as np
import torch
from lightning.pytorch import Callback
from torch import nn

from inpaintlab.training.loggers import TensorBoard


class Counter(Callback):
    """Keeps state, and logs it."""

    changes_result = False

    def __init__(self):
        self.steps = self.validations = self.backwards = self.updates = 0

    def on_after_backward(self, trainer, module):
        self.backwards += 1

    def on_before_optimizer_step(self, trainer, module, optimizer):
        self.updates += all(p.grad is not None for group in optimizer.param_groups for p in group["params"])

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        self.steps += 1
        self.log_dict({"steps": self.steps, "backwards": self.backwards, "updates": self.updates})
        self.log_dict({"batch_idx": batch_idx, "brightest": batch.image.max()})

    def on_validation_epoch_end(self, trainer, module):
        self.validations += not trainer.sanity_checking
        self.log("validations", float(self.validations))

    def state_dict(self):
        return {name: getattr(self, name) for name in ("steps", "validations", "backwards", "updates")}

    def load_state_dict(self, state):
        vars(self).update(state)


class Mean(Callback):
    changes_result = False

    def on_train_batch_end(self, trainer, module, *_):
        self.log("mean_step", float(trainer.global_step), on_step=False, on_epoch=True, batch_size=1)


class StopAt(Callback):
    stops_early = True

    def __init__(self, step):
        self.step = step

    def on_train_batch_end(self, trainer, *_):
        trainer.should_stop |= trainer.global_step == self.step + trainer.lightning_module.settings.seed


class ScalesGradients(Callback):
    def __init__(self, factor):
        self.factor = factor

    def on_before_optimizer_step(self, trainer, module, optimizer):
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                parameter.grad *= self.factor


class Raises(Callback):
    changes_result = False

    def on_train_batch_end(self, trainer, *_):
        raise KeyError("of my own making")


class KeepsAnArray(Callback):
    def state_dict(self):
        return {"values": np.zeros(3)}


class WithActivation(nn.Module):
    """Takes a `_partial_`."""

    def __init__(self, activation):
        super().__init__()
        self.conv, self.activation = nn.Conv2d(4, 3, 3, padding=1), activation()
        Path("activation.txt").write_text(repr(self.activation))

    def forward(self, masked, mask):
        return (self.activation(self.conv(torch.cat([masked, mask], 1))),)


class Recording(WithActivation):
    def __init__(self, **arguments):
        super().__init__(nn.Identity)
        Path("arguments.json").write_text(json.dumps(arguments))


class WandbPictures(Callback):
    def on_train_batch_end(self, trainer, *_):
        trainer.logger.log_image("mine", [torch.rand(3, 8, 8).mul(255).byte()], step=trainer.global_step)


class OwnTensorBoard(TensorBoard):
    def log_picture(self, picture, step):
        picture.save(f"picture-{step}.png")
