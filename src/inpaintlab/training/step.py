"""The gradients of one GAN step. Both networks take theirs from one pass of the generator."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from inpaintlab.config.schema import Learning
from inpaintlab.contracts import Batch, composite, hide, no_discriminator
from inpaintlab.layers import compiling
from inpaintlab.layers.batch_norm import keeping_buffers
from inpaintlab.layers.precision import autocast
from inpaintlab.losses.adversarial import mean_of
from inpaintlab.losses.objective import Features, Objective
from inpaintlab.losses.r1 import r1_penalty
from inpaintlab.outputs import Generated, read_generated
from inpaintlab.training.acceleration import Acceleration
from inpaintlab.training.discriminator_view import View
from inpaintlab.training.networks import Adversary
from inpaintlab.training.passes import PER_IMAGE, Passes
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
        device = updaters["generator"].parameters[0].device

        def compiled(network: Any) -> Any:
            pays = network is generator or compiling.compiles_everything(device)
            return compiling.compile_for_training(network, device) if acceleration.compile and pays else network

        self.settings, self.precision, self.weights = settings, acceleration.precision, objective.weights
        self.generator, self.objective = compiled(generator), compiled(objective)
        self.features = compiled(objective.features) if objective.features else objective.features
        self.discriminator: Any = compiled(adversary.discriminator) if adversary else None
        self.adversary, self.updaters, self.backward = adversary, updaters, backward
        networks = generator, objective, adversary.discriminator if adversary else None
        self.adversarial_weight: Any = adversary and adversary.options.weight
        if adversary and adversary.options.ramp:  # A replayed graph would keep a number as it was.
            self.adversarial_weight = torch.zeros((), device=device)
        self.passes = Passes(settings, networks, acceleration.cuda_graphs)

    def gradients(self, batch: Batch, step: int, rank: int) -> Values:
        """Returns the losses and the discriminator's scores."""
        seeds = np.random.SeedSequence([self.settings.seed, step, rank]).generate_state(2).tolist()
        share = len(batch.image)
        inputs = batch.image, batch.mask, torch.arange(rank * share, (rank + 1) * share, device=batch.image.device)
        if self.adversary and self.adversary.augmentation:
            self.adversary.augmentation.step = step
        if self.adversary and (ramp := self.adversary.options.ramp):
            self.adversarial_weight.fill_(self.adversary.options.weight * min(1.0, (step + 1) / ramp) ** 0.5)
        values = self.passes.run(self._generator_pass, self.updaters["generator"], seeds[0], *inputs)
        fake = [values.pop(name) for name in list(values) if name.startswith(PER_IMAGE)]
        if self.adversary:
            with_r1 = self.adversary.options.r1_gamma and step % self.adversary.options.r1_every == 0
            work = self._discriminator_pass_with_r1 if with_r1 else self._discriminator_pass
            values |= self.passes.run(work, self.updaters["discriminator"], seeds[1], *inputs, *fake)
        return values

    def _generator_pass(self, share: float, image: Tensor, mask: Tensor, rows: Tensor) -> Values:
        view = self._view(image, mask, rows) if self.adversary else None
        with self.updaters["discriminator"].frozen() if view else nullcontext():
            with autocast(image.device, self.precision):
                generated = generate(self.generator, image, mask, self.settings.composited)
                fake = generated.stages[-1]
                features = self.features(fake), self.features(image)
                maps = self._shared_maps(features)
                if view and maps:
                    self._judge(view, image, fake, maps)
                losses = self.objective(generated, image, mask, view or no_discriminator, features)
                del features  # The backward pass can then free each map as it goes.
                total = sum((weight * losses[name] for name, weight in self.weights.items()), image.new_zeros(()))
                if view and self.adversary:
                    losses["adversarial"] = self.adversary.loss.generator(view(fake), partial(view, image), view.mask)
                    total = total + self.adversarial_weight * losses["adversarial"]
            # Recomputing the activations would count the batch twice in running statistics.
            with keeping_buffers(self.generator if self.settings.activation_checkpointing else None):
                self._backward("generator", share * total)
        handed_on = {f"{PER_IMAGE}{number}": tensor for number, tensor in enumerate([fake, *maps])}
        return {f"loss/{name}": loss for name, loss in losses.items()} | {"loss/generator": total} | handed_on

    def _shared_maps(self, features: tuple[Features, Features]) -> list[Tensor]:
        """The features that the discriminator reads, if any: the output's, and then the original's."""
        if not (self.adversary and (network := self.adversary.shared_network)):
            return []
        return [each[network][layer] for each in features for layer in self.discriminator.layers]

    def _judge(self, view: View, image: Tensor, fake: Tensor, maps: Sequence[Tensor]) -> None:
        """Score both pictures from `_shared_maps`. The view keeps the scores."""
        layers = self.discriminator.layers
        view(fake, dict(zip(layers, maps)))
        view(image, dict(zip(layers, maps[len(layers) :])))

    def _discriminator_pass(
        self, share: float, image: Tensor, mask: Tensor, rows: Tensor, fake: Tensor, *maps: Tensor
    ) -> Values:
        assert self.adversary
        view = self._view(image, mask, rows)
        with autocast(image.device, self.precision):
            if maps:
                self._judge(view, image, fake, maps)
            scores = {"score/real": view(image), "score/fake": view(fake)}
            loss = self.adversary.loss.discriminator(view(image), view(fake), view.mask)
        self._backward("discriminator", share * loss)
        means = {name: mean_of([scale.mean() for scale in each.logits]) for name, each in scores.items()}
        return {"loss/discriminator": loss} | means

    def _discriminator_pass_with_r1(
        self, share: float, image: Tensor, mask: Tensor, rows: Tensor, *fake: Tensor
    ) -> Values:
        assert self.adversary
        values = self._discriminator_pass(share, image, mask, rows, *fake)
        view, options = self._view(image, mask, rows), self.adversary.options
        with keeping_buffers(self.adversary.discriminator):
            penalty = r1_penalty(
                self.adversary.discriminator, view.real, view.masked, view.mask, options.r1_of or "mean"
            )
            self._backward("discriminator", share * (options.r1_gamma / 2 * options.r1_every) * penalty)
        return values | {"loss/r1": penalty}

    def _view(self, image: Tensor, mask: Tensor, rows: Tensor) -> View:
        augmentation = self.adversary and self.adversary.augmentation
        return View(self.discriminator, image, mask, partial(augmentation.apply, rows) if augmentation else None)

    def _backward(self, network: str, loss: Tensor) -> None:
        self.backward(self.updaters[network].scaler.scale(loss))


def generate(generator: Callable[..., Any], image: Tensor, mask: Tensor, composited: bool) -> Generated:
    """What the losses see of the generator's answer."""
    stages, extras = read_generated(generator(hide(image, mask), mask), image)
    return Generated(tuple(composite(stage, image, mask) for stage in stages) if composited else stages, extras)
