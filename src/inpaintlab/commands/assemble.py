"""Putting parts together into a training module, its samples and its evaluators."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from inpaintlab.commands.builders import build, mask_sampler
from inpaintlab.commands.scoring import mask_sets
from inpaintlab.config.schema import Train
from inpaintlab.data.splits import Split
from inpaintlab.data.training_set import TrainingSet
from inpaintlab.data.unreadable import UnreadableLog
from inpaintlab.errors import InpaintlabError
from inpaintlab.evaluation.cases import Cases
from inpaintlab.evaluation.evaluator import Evaluator
from inpaintlab.evaluation.scorers import Scorers
from inpaintlab.inference.weights import Architecture, require_size
from inpaintlab.layers.precision import resolve_precision
from inpaintlab.losses.objective import Objective
from inpaintlab.metrics import names
from inpaintlab.storage.records import flatten
from inpaintlab.training.module import Adversary, InpaintingGAN, MakeOptimizer, StepOptions

COMPILE_PAYS_FROM = 1000  # steps


def architecture(settings: Train) -> Architecture:
    arguments = dict(settings.model)
    return Architecture(arguments.pop("_target_"), arguments, settings.image_size)


def _seeded(part: dict[str, Any], what: str, seed: int, stream: int) -> nn.Module:
    """Each network has its own stream, so an ablation of one leaves the other's first weights alone."""
    torch.default_generator.manual_seed(int(np.random.SeedSequence(seed, spawn_key=[stream]).generate_state(1)[0]))
    return build(part, what)


def generator(settings: Train) -> nn.Module:
    network = _seeded(settings.model, "model", settings.seed, 0)
    require_size(network, settings.image_size)
    return network


def _optimizer(part: dict[str, Any]) -> MakeOptimizer:
    if isinstance(part.get("betas"), list):  # Adam refuses an integer 0.
        part = part | {"betas": tuple(float(beta) if beta == 0 else beta for beta in part["betas"])}
    make = partial(build, part, "optimizer")
    make([nn.Parameter(torch.zeros(1))])  # A wrong argument shows now, before the run folder is taken.
    return make


def _adversary(settings: Train) -> Adversary | None:
    if not (settings.is_adversarial and settings.adversarial):
        return None
    discriminator = _seeded(settings.discriminator or {}, "discriminator", settings.seed, 1)
    if settings.image_size < (smallest := getattr(discriminator, "smallest_image", 1)):
        raise InpaintlabError(f"image_size={settings.image_size} is too small: the discriminator needs {smallest}")
    options = settings.adversarial
    optimizer = _optimizer(settings.optimizer | (settings.discriminator_optimizer or {}))
    loss = build(options.loss, "adversarial.loss")
    return Adversary(discriminator, optimizer, loss, options.weight, options.r1_gamma, options.r1_every)


def compiles(settings: Train, device: torch.device) -> bool:
    if settings.compile == "auto":
        return device.type == "cuda" and settings.steps >= COMPILE_PAYS_FROM
    return bool(settings.compile)


def records_graphs(settings: Train, device: torch.device) -> bool:
    """A replay skips all Python, so a part that counts its calls or draws from NumPy would be silently wrong."""
    if settings.cuda_graphs == "auto":
        parts = settings.model_dump(include={"model", "discriminator", "adversarial", "losses"})
        classes = [value for key, value in flatten(parts) if key.endswith("_target_")]
        return device.type == "cuda" and all(name.startswith("inpaintlab.") for name in classes)
    if settings.cuda_graphs and device.type != "cuda":
        raise InpaintlabError("cuda_graphs=true needs a GPU")
    return bool(settings.cuda_graphs)


def module(settings: Train, network: nn.Module, device: torch.device) -> InpaintingGAN:
    terms = {
        name: (term.weight, build(term.model_extra or {}, f"losses.{name}"))
        for name, term in settings.losses.items()
        if term.weight
    }
    options = StepOptions(
        batch_size=settings.batch_size,
        seed=settings.seed,
        composited=settings.composited,
        ema_half_life=settings.ema_half_life,
        clip_norm=settings.clip_norm,
        schedule=build(settings.schedule, "schedule") if settings.schedule else None,
        micro_batch_size=settings.micro_batch_size,
        precision=resolve_precision(settings.precision, device),
        compile=compiles(settings, device),
        cuda_graphs=records_graphs(settings, device),
        activation_checkpointing=settings.activation_checkpointing,
    )
    objective = Objective(terms, settings.vgg, settings.pretrained)  # type: ignore[arg-type]
    return InpaintingGAN(network, _optimizer(settings.optimizer), objective, _adversary(settings), options)


def training_set(settings: Train, split: Split, unreadable: UnreadableLog | None = None) -> TrainingSet:
    masks = mask_sampler(settings.mask)
    return TrainingSet(split.train, masks, settings.image_size, settings.seed, settings.zoom, settings.flip, unreadable)


def evaluators(settings: Train, split: Split, workers: int) -> tuple[Evaluator, Evaluator]:
    """For validation, with the cheap metrics and the monitored one, and for the test at the end."""
    masks = mask_sets(settings.protocol, split.val)

    def evaluator(metrics: list[str], most: int | None) -> Evaluator:
        cases = Cases(split.val.sample(most), masks, settings.image_size, settings.protocol.seed).keeping_every_hole()
        scorers = Scorers(metrics, settings.pretrained)  # type: ignore[arg-type]
        return Evaluator(cases, scorers, settings.protocol.composited, workers=workers)

    watched = list(dict.fromkeys([*names.PIXEL, settings.monitor]))
    return evaluator(watched, settings.val_images), evaluator(settings.protocol.metrics, settings.test_images)
