"""The LightningModule: any generator, discriminator and weighted losses."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch._functorch import config as functorch_config
from torch.optim import Optimizer
from torch.utils.checkpoint import checkpoint

from inpaintlab.contracts import Batch, composite, hide
from inpaintlab.data.training_set import to_floats
from inpaintlab.layers.precision import autocast
from inpaintlab.losses.adversarial import AdversarialLoss
from inpaintlab.losses.objective import Objective
from inpaintlab.losses.r1 import r1_penalty
from inpaintlab.training.average import MovingAverage
from inpaintlab.training.cuda_graphs import CudaGraphs, Pass
from inpaintlab.training.updater import Updater

FAKE = ".fake"  # The generator's output, among its losses. No loss term's name has a dot.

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
    cuda_graphs: bool = False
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
        self.graphs = CudaGraphs() if options.cuda_graphs else None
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
        losses = self._gradients("generator", self._generator_pass, batch.image, batch.mask)
        fake = losses.pop(FAKE)
        if adversary := self.adversary:
            with_r1 = bool(adversary.r1_gamma) and self.step % adversary.r1_every == 0
            work = self._discriminator_pass_with_r1 if with_r1 else self._discriminator_pass
            losses |= self._gradients("discriminator", work, batch.image, batch.mask, fake)
        factor = self.options.schedule(self.step) if self.options.schedule else 1.0
        for updater in self.updaters.values():
            updater.update(factor)
        self.step += 1
        if self.average:
            self.average.update(self.generator, self.options.batch_size, self.step)
        return losses

    def _generator_pass(self, share: float, image: Tensor, mask: Tensor) -> dict[str, Tensor]:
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
        self.updaters["generator"].backward(share * total)
        return losses | {"generator": total, FAKE: output}

    def _discriminator_pass(self, share: float, image: Tensor, mask: Tensor, fake: Tensor) -> dict[str, Tensor]:
        assert self.adversary is not None
        masked = hide(image, mask)
        with autocast(self.device, self.options.precision):
            loss = self.adversary.loss.discriminator(*(self.call["judge"](x, masked, mask) for x in (image, fake)))
        self.updaters["discriminator"].backward(share * loss)
        return {"discriminator": loss}

    def _discriminator_pass_with_r1(self, share: float, image: Tensor, mask: Tensor, fake: Tensor) -> dict[str, Tensor]:
        assert self.adversary is not None
        losses = self._discriminator_pass(share, image, mask, fake)
        losses["r1"] = r1_penalty(self.adversary.discriminator, image, hide(image, mask), mask)
        lazy_weight = self.adversary.r1_gamma / 2 * self.adversary.r1_every
        self.updaters["discriminator"].backward(share * lazy_weight * losses["r1"])
        return losses

    def _gradients(self, network: str, work: Pass, *inputs: Tensor) -> dict[str, Tensor]:
        """Goes through the batch in parts, and in smaller ones from then on if the device runs out of memory."""
        updater = self.updaters[network]
        while True:
            self._reseed(network)
            size = min(self.micro_batch_size, len(inputs[0]))
            accumulate = partial(_in_parts, work, size)
            try:
                if self.graphs:
                    outputs = self.graphs.run((work.__name__, size), accumulate, inputs, updater.parameters)
                else:
                    outputs = accumulate(*inputs)
                break
            except torch.OutOfMemoryError:
                if size == 1:
                    raise
            updater.optimizer.zero_grad()
            self.micro_batch_size = (size + 1) // 2
            print(f"Out of memory: accumulating over {self.micro_batch_size} images at a time.", flush=True)
        updater.start_averaging()  # The generator's gradients travel during the discriminator's pass.
        return outputs

    def _reseed(self, network: str) -> None:
        """For networks with noise or dropout: the draws depend on the step, not on what ran before."""
        seeds = np.random.SeedSequence([self.options.seed, self.step, self.global_rank]).generate_state(2)
        seed = int(seeds[list(self.updaters).index(network)])
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)


def _in_parts(work: Pass, size: int, *inputs: Tensor) -> dict[str, Tensor]:
    """Runs `work(share, *inputs)` on `size` images at a time. Averages the losses and joins the fake images."""
    gathered = defaultdict(list)
    # The compiler would otherwise run the backward pass of each `full_precision` block in 16 bits.
    with functorch_config.patch(backward_pass_autocast="off"):
        for part in zip(*(tensor.split(size) for tensor in inputs)):
            share = len(part[0]) / len(inputs[0])
            for name, value in work(share, *part).items():
                gathered[name].append(value.detach() if name == FAKE else share * value.detach().float())
    return {name: torch.cat(parts) if name == FAKE else sum(parts[1:], parts[0]) for name, parts in gathered.items()}


def _recompute_in_backward(generator: nn.Module) -> None:
    classes = getattr(generator, "recomputable", ())
    for module in [part for part in generator.modules() if isinstance(part, classes)] or [generator]:
        module.forward = partial(checkpoint, module.forward, use_reentrant=False)  # type: ignore[method-assign]
