"""The LightningModule: any generator, discriminator and weighted losses."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.checkpoint import checkpoint

from inpaintlab.contracts import Batch, composite, hide
from inpaintlab.data.training_set import to_floats
from inpaintlab.layers.precision import autocast
from inpaintlab.losses.adversarial import AdversarialLoss, r1_penalty
from inpaintlab.losses.objective import Objective
from inpaintlab.training.average import MovingAverage
from inpaintlab.training.updater import Updater

MakeOptimizer = Callable[[Iterable[nn.Parameter]], Optimizer]


@dataclass(frozen=True)
class Adversary:
    discriminator: nn.Module
    optimizer: MakeOptimizer
    loss: AdversarialLoss
    weight: float
    r1_gamma: float = 0.0
    r1_every: int = 16


@dataclass(frozen=True)
class StepOptions:
    batch_size: int
    seed: int = 0
    composited: bool = True
    ema_half_life: float = 0.0
    clip_norm: float | None = None
    schedule: Callable[[int], float] | None = None
    micro_batch_size: int | None = None
    precision: str = "fp32"
    compile: bool = False
    activation_checkpointing: bool = False


class InpaintingGAN(LightningModule):
    """`step` counts generator updates. Lightning's `global_step` would count each optimiser, so it is not used."""

    def __init__(
        self,
        generator: nn.Module,
        optimizer: MakeOptimizer,
        objective: Objective,
        adversary: Adversary | None,
        options: StepOptions,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.generator, self.objective, self.adversary, self.options = (generator, objective, adversary, options)
        self.discriminator = adversary.discriminator if adversary else None
        self.average = MovingAverage(generator, options.ema_half_life) if options.ema_half_life else None
        self.updaters = {"generator": Updater(generator, optimizer, options.clip_norm)}
        if adversary:
            self.updaters["discriminator"] = Updater(adversary.discriminator, adversary.optimizer, options.clip_norm)
        self.step = 0
        self.micro_batch_size = options.micro_batch_size or options.batch_size
        if options.activation_checkpointing:
            _recompute_in_backward(generator)
        # In a plain dict, the compiled wrappers stay out of the state dict. R1 uses the uncompiled network.
        networks = {"generate": generator, "compare": objective, "judge": self.discriminator}
        self.call: dict[str, Any] = {
            name: torch.compile(network, dynamic=False) if options.compile and network else network
            for name, network in networks.items()
        }

    @property
    def inference_generator(self) -> nn.Module:
        return self.average.network if self.average else self.generator

    def configure_optimizers(self) -> list[Optimizer]:
        return [updater.start(self.device, self.options.precision) for updater in self.updaters.values()]

    def on_after_batch_transfer(self, batch: Batch, dataloader_idx: int) -> Batch:
        return to_floats(batch)

    def training_step(self, batch: Batch, batch_idx: int = 0) -> dict[str, Tensor]:
        """Both networks take their gradients from one generator pass, then both are updated."""
        losses = self._accumulate(batch)
        factor = self.options.schedule(self.step) if self.options.schedule else 1.0
        for updater in self.updaters.values():
            updater.update(factor)
        self.step += 1
        if self.average:
            self.average.update(self.generator, self.options.batch_size, self.step)
        return losses

    def _backward(self, image: Tensor, mask: Tensor, share: float) -> dict[str, Tensor]:
        masked, adversary = hide(image, mask), self.adversary
        with autocast(self.device, self.options.precision):
            stages = self.call["generate"](masked, mask)
            if self.options.composited:
                stages = tuple(composite(stage, image, mask) for stage in stages)
            output = stages[-1]
            losses = self.call["compare"](stages, image, mask)
            total = sum((weight * losses[name] for name, weight in self.objective.weights.items()), image.new_zeros(()))
            if adversary:
                with self.updaters["discriminator"].frozen():
                    losses["adversarial"] = adversary.loss.generator(self.call["judge"](output, masked, mask))
                total = total + adversary.weight * losses["adversarial"]
        losses["generator"] = total
        self.updaters["generator"].backward(share * total)

        if adversary:
            with autocast(self.device, self.options.precision):
                real, fake = (self.call["judge"](x, masked, mask) for x in (image, output.detach()))
                losses["discriminator"] = adversary.loss.discriminator(real, fake)
            self.updaters["discriminator"].backward(share * losses["discriminator"])
            if adversary.r1_gamma and self.step % adversary.r1_every == 0:
                losses["r1"] = r1_penalty(adversary.discriminator, image, masked, mask)
                lazy_weight = adversary.r1_gamma / 2 * adversary.r1_every
                self.updaters["discriminator"].backward(share * lazy_weight * losses["r1"])
        return {name: share * loss.detach().float() for name, loss in losses.items()}

    def _accumulate(self, batch: Batch) -> dict[str, Tensor]:
        """Goes through the batch in parts, and in smaller ones from then on if the device runs out of memory."""
        while True:
            self._reseed()
            size = min(self.micro_batch_size, len(batch.image))
            try:
                parts = [
                    self._backward(image, mask, len(image) / len(batch.image))
                    for image, mask in zip(batch.image.split(size), batch.mask.split(size))
                ]
                return {name: sum((part[name] for part in parts[1:]), first) for name, first in parts[0].items()}
            except torch.OutOfMemoryError:
                if size == 1:
                    raise
            self.zero_grad()
            self.micro_batch_size = (size + 1) // 2
            print(f"Out of memory: accumulating over {self.micro_batch_size} images at a time.", flush=True)

    def _reseed(self) -> None:
        """For generators with noise or dropout: the draws depend on the step, not on what ran before."""
        seed = int(np.random.SeedSequence([self.options.seed, self.step, self.global_rank]).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)


def _recompute_in_backward(generator: nn.Module) -> None:
    classes = getattr(generator, "recomputable", ())
    for module in [part for part in generator.modules() if isinstance(part, classes)] or [generator]:
        module.forward = partial(checkpoint, module.forward, use_reentrant=False)  # type: ignore[method-assign]
