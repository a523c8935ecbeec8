"""Single training steps, without a Trainer."""

import numpy as np
import torch
from support import PLUGINS, picture

from inpaintlab.contracts import Batch
from inpaintlab.launch.plan import Planner
from inpaintlab.layers import compiling
from inpaintlab.training.acceleration import Acceleration
from inpaintlab.training.module import InpaintingGAN


def build_module(*overrides, device="cpu"):
    job = Planner("train", PLUGINS).one(["size=tiny", "image_size=32", "batch_size=4", "vgg=vgg16", *overrides])
    module = InpaintingGAN(job.training).to(device)
    module.prepare(Acceleration.of(module.settings, module.device, steps=1))
    return module


def photo_batch(count, size, seed=0):
    image = torch.from_numpy(np.stack([picture((size, size), [seed, index]) for index in range(count)]))
    mask = torch.zeros(count, 1, size, size)
    for index in range(count):
        mask[index, :, 3 * index + seed : size - 9, 5 : size - 7 * index] = 1
    return Batch(image.permute(0, 3, 1, 2) / 255, mask, torch.arange(count))


def gradients_of(module, batch):
    """Takes a step, and returns each network's gradient as one vector."""
    found = {}

    def keep(name):
        def hook(*_):
            found[name] = torch.cat([p.grad.flatten() for p in module.updaters[name].parameters])

        return module.updaters[name].optimizer.register_step_pre_hook(hook)

    hooks = [keep(name) for name in module.updaters]
    module.update(batch, step=0)
    for hook in hooks:
        hook.remove()
    return found


def compile_as_on_a_gpu(patch=setattr):
    patch(compiling, "compiles_everything", lambda device: True)
