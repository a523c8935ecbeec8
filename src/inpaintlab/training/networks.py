"""The networks that a run trains, built from its settings."""

import inspect
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from inpaintlab.builders import build, build_optimizer, build_transforms, discriminator_optimizer
from inpaintlab.components import Component, find_class, target_of
from inpaintlab.config.schema import Adversarial, Learning
from inpaintlab.errors import InpaintlabError
from inpaintlab.images.sizes import sides
from inpaintlab.inference.weights import Architecture, require_size
from inpaintlab.losses.adversarial import OverScales
from inpaintlab.losses.objective import Objective
from inpaintlab.training.discriminator_view import Augmentation
from inpaintlab.training.updater import MakeOptimizer

GENERATOR_STREAM, DISCRIMINATOR_STREAM, LOSS_STREAM = range(3)
MODULE_STREAM = 13  # Apart from the streams of the data and of augmentation, which are seeded in the same way.


@dataclass(frozen=True)
class Adversary:
    discriminator: nn.Module
    optimizer: MakeOptimizer
    loss: OverScales
    options: Adversarial
    augmentation: Augmentation | None

    @property
    def shared_network(self) -> str | None:
        """The pretrained network whose features the discriminator can take from the losses, if there is one."""
        takes_features = "features" in inspect.signature(self.discriminator.forward).parameters
        name = getattr(self.discriminator, "feature_network", None)
        return name if takes_features and not self.augmentation else None


def architecture(settings: Learning) -> Architecture:
    arguments = dict(settings.generator)
    return Architecture(arguments.pop("_target_"), arguments, settings.image_size)


def _seeded(component: Component, what: str, seed: int, stream: int) -> nn.Module:
    """Build a network from a random stream of its own, so that an ablation leaves the others' weights alone."""
    with torch.random.fork_rng(devices=[]):
        state = np.random.SeedSequence(seed, spawn_key=[stream]).generate_state(1)
        torch.default_generator.manual_seed(int(state[0]))
        network = build(component, what)
    if not isinstance(network, nn.Module):
        raise InpaintlabError(f"{what} ({target_of(component)}) must be a torch module, not a {type(network).__name__}")
    return network


def build_generator(settings: Learning) -> nn.Module:
    generator = _seeded(settings.generator, "model", settings.seed, GENERATOR_STREAM)
    require_size(generator, settings.image_size)
    return generator


def build_objective(settings: Learning, adversary: Adversary | None) -> Objective:
    terms = {
        name: (term.weight, _seeded(term.component, f"losses.{name}", settings.seed, LOSS_STREAM))
        for name, term in settings.losses.items()
        if term.weight
    }
    readers = [adversary.discriminator] if adversary and adversary.shared_network else []
    return Objective(terms, settings.vgg, settings.pretrained, settings.sums_stages, readers)  # type: ignore[arg-type]


def optimizer_maker(component: Component, what: str = "optimizer") -> MakeOptimizer:
    make = partial(build_optimizer, component, key=what)
    make([nn.Parameter(torch.zeros(1))])  # A wrong argument shows now, before the run folder is taken.
    return make


def build_adversary(settings: Learning) -> Adversary | None:
    if not (settings.is_adversarial and settings.adversarial):
        return None
    component = settings.discriminator or {}
    if getattr(find_class(target_of(component)), "takes_pretrained", False):
        component = component | {"pretrained": settings.pretrained}
    discriminator = _seeded(component, "discriminator", settings.seed, DISCRIMINATOR_STREAM)
    if min(sides(settings.image_size)) < (smallest := getattr(discriminator, "smallest_image", 1)):
        raise InpaintlabError(f"image_size={settings.image_size} is too small: the discriminator needs {smallest}")
    options = settings.adversarial
    own = discriminator_optimizer(settings.optimizer, settings.discriminator_optimizer)
    optimizer = optimizer_maker(own, "discriminator_optimizer")
    transforms = build_transforms(settings.discriminator_augment, "discriminator_augment")
    augmentation = Augmentation(transforms, settings.batch_size, settings.seed) if transforms else None
    loss = OverScales(build(options.loss, "adversarial.loss"))
    return Adversary(discriminator, optimizer, loss, options, augmentation)


def recompute_in_backward(generator: nn.Module) -> None:
    classes = getattr(generator, "recomputable", ())
    for module in [part for part in generator.modules() if isinstance(part, classes)] or [generator]:
        module.forward = partial(checkpoint, module.forward, use_reentrant=False)  # type: ignore[method-assign]
