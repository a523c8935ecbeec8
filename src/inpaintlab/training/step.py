"""The gradients of one GAN step. Both networks take theirs from one pass of the generator."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from inpaintlab.config.schema import Learning
from inpaintlab.contracts import Batch, composite, hide
from inpaintlab.layers.precision import autocast
from inpaintlab.losses.objective import Objective
from inpaintlab.losses.r1 import r1_penalty
from inpaintlab.training.acceleration import Acceleration
from inpaintlab.training.networks import Adversary
from inpaintlab.training.passes import FAKE, Passes
from inpaintlab.training.updater import Updater

Values = dict[str, Tensor]


class GanStep:
    """It is no torch module, so the compiled wrappers that it holds stay out of the state dict."""

    def __init__(
        self,
        settings: Learning,
        acceleration: Acceleration,
        generator: nn.Module,
        objective: Objective,
        adversary: Adversary | None,
        updaters: dict[str, Updater],
        backward: Callable[[Tensor], Any],
    ) -> None:
        def compiled(network: Any) -> Any:
            return torch.compile(network, dynamic=False) if acceleration.compile else network

        self.settings, self.precision, self.weights = settings, acceleration.precision, objective.weights
        self.generator, self.objective = compiled(generator), compiled(objective)
        self.discriminator: Any = compiled(adversary.discriminator) if adversary else None
        self.adversary, self.updaters, self.backward = adversary, updaters, backward
        networks = generator, objective, adversary.discriminator if adversary else None
        self.passes = Passes(settings, networks, acceleration.cuda_graphs)

    def gradients(self, batch: Batch, step: int, rank: int) -> Values:
        """Returns the losses and the discriminator's scores."""
        seeds = np.random.SeedSequence([self.settings.seed, step, rank]).generate_state(2).tolist()
        values = self.passes.run(self._generator_pass, self.updaters["generator"], seeds[0], *batch[:2])
        fake = values.pop(FAKE)
        if self.adversary:
            with_r1 = self.adversary.r1_gamma and step % self.adversary.r1_every == 0
            work = self._discriminator_pass_with_r1 if with_r1 else self._discriminator_pass
            values |= self.passes.run(work, self.updaters["discriminator"], seeds[1], *batch[:2], fake)
        return values

    def _generator_pass(self, share: float, image: Tensor, mask: Tensor) -> Values:
        masked = hide(image, mask)
        with autocast(image.device, self.precision):
            stages = self.generator(masked, mask)
            if self.settings.composited:
                stages = tuple(composite(stage, image, mask) for stage in stages)
            losses = self.objective(stages, image, mask)
            total = sum((weight * losses[name] for name, weight in self.weights.items()), image.new_zeros(()))
            if self.adversary:
                with self.updaters["discriminator"].frozen():
                    losses["adversarial"] = self.adversary.loss.generator(self.discriminator(stages[-1], masked, mask))
                total = total + self.adversary.weight * losses["adversarial"]
        self._backward("generator", share * total)
        return {f"loss/{name}": loss for name, loss in losses.items()} | {"loss/generator": total, FAKE: stages[-1]}

    def _discriminator_pass(self, share: float, image: Tensor, mask: Tensor, fake: Tensor) -> Values:
        assert self.adversary
        masked = hide(image, mask)
        with autocast(image.device, self.precision):
            on_real, on_fake = self.discriminator(image, masked, mask), self.discriminator(fake, masked, mask)
            loss = self.adversary.loss.discriminator(on_real, on_fake)
        self._backward("discriminator", share * loss)
        return {"loss/discriminator": loss, "score/real": on_real.mean(), "score/fake": on_fake.mean()}

    def _discriminator_pass_with_r1(self, share: float, image: Tensor, mask: Tensor, fake: Tensor) -> Values:
        assert self.adversary
        values = self._discriminator_pass(share, image, mask, fake)
        penalty = r1_penalty(self.adversary.discriminator, image, hide(image, mask), mask)
        lazy_weight = self.adversary.r1_gamma / 2 * self.adversary.r1_every
        self._backward("discriminator", share * lazy_weight * penalty)
        return values | {"loss/r1": penalty}

    def _backward(self, network: str, loss: Tensor) -> None:
        self.backward(self.updaters[network].scaler.scale(loss))
