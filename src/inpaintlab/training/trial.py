"""Trying each part on a small batch before step 1, so that a wrong type or shape is named and not trained on."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from inpaintlab.builders import mask_sampler
from inpaintlab.components import BUILT_IN, target_of, targets_in
from inpaintlab.config.schema import Train
from inpaintlab.contracts import no_discriminator
from inpaintlab.errors import InpaintlabError, naming
from inpaintlab.evaluation.scorers import Scorers
from inpaintlab.images.decoding import UnreadableImage
from inpaintlab.images.sizes import sides
from inpaintlab.inference.noise import Repeatable
from inpaintlab.layers.precision import autocast, resolve_precision
from inpaintlab.losses.r1 import r1_penalty
from inpaintlab.outputs import described
from inpaintlab.randomness import seeded
from inpaintlab.training.discriminator_view import View
from inpaintlab.training.module import InpaintingGAN
from inpaintlab.training.networks import Adversary
from inpaintlab.training.step import generate

IMAGES = 2
DEVICE_ERRORS = RuntimeError, AssertionError, ValueError  # What torch and Triton raise for want of a GPU.


@contextmanager
def _trying(key: str, part: dict[str, Any] | None = None) -> Iterator[None]:
    name = f"{key} ({target_of(part)})" if part else key
    try:
        with naming("it"):
            yield
    except InpaintlabError as error:
        if isinstance(error.__cause__, torch.OutOfMemoryError):
            raise error.__cause__ from None
        raise InpaintlabError(f"Trying {name}: {error}") from error


def trial_holes(height: int, width: int) -> Tensor:
    mask = torch.zeros(IMAGES, 1, height, width)
    mask[0, :, height // 4 : height // 2, width // 8 :] = mask[1, :, height // 3 :, : width // 2] = 1
    return mask


def _batch(settings: Train, device: torch.device) -> tuple[Tensor, Tensor]:
    size = sides(settings.image_size)
    image = F.interpolate(torch.rand(IMAGES, 3, 8, 8), size, mode="bilinear")
    return image.to(device, memory_format=torch.channels_last), trial_holes(*size).to(device)


@contextmanager
def _excusing(may_need_gpu: bool) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        pass  # The run may still fit, one image at a time.
    except InpaintlabError as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        is_about_devices = isinstance(cause, DEVICE_ERRORS) and re.search(r"cuda|cpu|nvidia", str(cause), re.I)
        if not (may_need_gpu and is_about_devices):
            raise


def try_networks(settings: Train, device: torch.device, may_need_gpu: bool = False) -> None:
    """The generator, the discriminator and the losses. They are built anew, so the run's own stay untouched.

    With `may_need_gpu`, the run will be on another device, so a part that only fails for want of a GPU passes.
    """
    with seeded([0], device), _excusing(may_need_gpu):
        module, (image, mask) = InpaintingGAN.of(settings).to(device), _batch(settings, device)
        adversary = module.adversary
        precision = "fp32" if may_need_gpu else resolve_precision(settings.precision, device)
        with _trying("model", settings.model), autocast(device, precision):
            generated = generate(module.generator, image, mask, settings.composited)
            if not generated.stages[-1].requires_grad:
                raise InpaintlabError("Its picture has no gradient")
        view = _try_adversary(adversary, settings, precision, image, mask, generated.stages[-1]) if adversary else None
        with _trying("the losses' feature networks"), autocast(device, precision):
            pairs = module.objective.comparisons(generated, image, mask, view or no_discriminator)
        for name, term in module.objective.terms.items():
            with _trying(f"losses.{name}", settings.losses[name].component), autocast(device, precision):
                _require_loss(term(pairs[name]))
        with _trying("model in eval mode", settings.model), torch.no_grad():
            call = partial(Repeatable(module.generator.eval()), image[:1], mask[:1])
            if not torch.allclose(call()[-1], call()[-1], atol=1e-3, equal_nan=True):
                raise InpaintlabError("It gives two pictures for one input. Draw noise from torch's global generator.")


def _try_adversary(
    adversary: Adversary, settings: Train, precision: str, image: Tensor, mask: Tensor, fake: Tensor
) -> View:
    network, augmentation = adversary.discriminator, adversary.augmentation
    rows = torch.arange(IMAGES, device=image.device)
    with _trying("discriminator_augment"):
        view = View(network, image, mask, partial(augmentation.apply, rows) if augmentation else None)
        if view.real.shape != image.shape:
            raise InpaintlabError(f"It must keep the images' shape, and made {described(view.real)}")
        if augmentation and not augmentation.apply(rows, fake, mask)[0].requires_grad:
            raise InpaintlabError("It passes no gradient on to the generator")
    with _trying("discriminator", settings.discriminator), autocast(image.device, precision):
        on_real, on_fake = view(image), view(fake)
    with _trying("adversarial.loss", adversary.options.loss), autocast(image.device, precision):
        _require_loss(adversary.loss.generator(on_fake, lambda: on_real, view.mask))
        _require_loss(adversary.loss.discriminator(on_real, on_fake, view.mask))
    if adversary.options.r1_gamma:
        with _trying("R1 on the discriminator", settings.discriminator):
            r1_penalty(network, view.real, view.masked, view.mask).backward()
    return view


def _require_loss(loss: Any) -> None:
    if not isinstance(loss, Tensor) or loss.ndim:
        raise InpaintlabError(f"It must return a scalar tensor, and returned {described(loss)}")
    if not loss.requires_grad:
        raise InpaintlabError("Its value has no gradient, so nothing would be learned from it")


def try_masks(settings: Train) -> None:
    parts = {"mask": settings.mask} | {f"protocol.masks.{name}": part for name, part in settings.protocol.masks.items()}
    size = sides(settings.image_size)
    for key, part in parts.items():
        if set(targets_in(part)) <= set(BUILT_IN):
            continue
        sampler = mask_sampler(part)
        with _trying(key, part), suppress(UnreadableImage):
            hole, again = (sampler(*size, np.random.default_rng(0)) for _ in range(2))
            if not isinstance(hole, np.ndarray) or hole.dtype != bool or hole.shape != size:
                found = f"{hole.dtype} of shape {hole.shape}" if isinstance(hole, np.ndarray) else described(hole)
                raise InpaintlabError(f"It must return a bool array of shape {size}, and returned {found}")
            if not np.array_equal(hole, again):
                raise InpaintlabError("It must draw only from the generator that it is given, or no run could resume")


def try_metrics(scorers: Scorers, settings: Train, device: torch.device) -> None:
    if not scorers.extras:
        return
    with seeded([0], device), torch.no_grad():
        image, mask = _batch(settings, device)
        scorers.to(device).paired(image.flip(0), image, mask)
        for name in scorers.extra_sets:
            scorers.compare(name, *(scorers.features(name, each, mask) for each in (image, image.flip(3))))
    scorers.cpu()
