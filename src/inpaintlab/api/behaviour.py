"""What each of a run's parts does with fixed inputs, so that changed code is told from code that was only edited."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from inpaintlab.config.builders import build, build_optimizer, build_transforms, mask_sampler
from inpaintlab.config.identity import Code
from inpaintlab.config.settings import code_parts
from inpaintlab.config.sources import source_digests
from inpaintlab.contracts import hide
from inpaintlab.data.augment import Augmenter
from inpaintlab.images.sizes import sides
from inpaintlab.layers.convolution import plain_convolutions
from inpaintlab.losses.adversarial import OverScales
from inpaintlab.losses.objective import Objective
from inpaintlab.masks import MaskFolder
from inpaintlab.masks.combining import regimes_of
from inpaintlab.outputs import Generated, read_scores
from inpaintlab.randomness import seeded
from inpaintlab.training.discriminator_view import Augmentation, View
from inpaintlab.training.trial import trial_holes

SMALL_SIDE = 64
PROJECTIONS = 4
# Shares of a tensor's norm. Another processor moves outputs by up to 1e-5, and gradients by 4e-3 as ReLUs flip.
TOLERANCE, LOOSE_TOLERANCE = 1e-4, 3e-2

Part = dict[str, Any]
Sides = tuple[int, int]


class Loose(NamedTuple):
    values: Tensor


Outputs = Iterator[Tensor | Loose]


def describe_code(settings: dict[str, Any], known: dict[str, Code]) -> dict[str, Code]:
    """Parts whose source is as in `known` are not tried again. Each is built anew, so the run's own stay untouched."""
    described, parts = {}, code_parts(settings)
    for key, source in source_digests(settings).items():
        if key in known and known[key].source == source:
            described[key] = known[key]
        else:
            described[key] = Code(source=source, behaviour=_try(_probe_for(key, settings), parts[key], settings))
    return described


def _probe_for(key: str, settings: dict[str, Any]) -> Callable[[Part, Sides], Outputs]:
    if key.startswith("losses."):
        return partial(_loss_term, settings)
    probes = {"model": _generator, "discriminator": _discriminator, "adversarial.loss": _adversarial}
    probes |= {"optimizer": _optimizer, "discriminator_optimizer": _optimizer, "schedule": _schedule}
    probes |= {"augment": _augment, "discriminator_augment": _discriminator_augment}
    return probes.get(key, _masks)


def _try(probe: Callable[[Part, Sides], Outputs], part: Part, settings: dict[str, Any]) -> list[list[float]] | None:
    height, width = sides(settings["image_size"])
    for side in dict.fromkeys([(min(SMALL_SIDE, height), min(SMALL_SIDE, width)), (height, width)]):
        with seeded([0]), plain_convolutions():
            torch.default_generator.manual_seed(0)
            try:
                return [_summary(tensor) for tensor in probe(part, side)]
            except Exception:  # It may need its full size, or a GPU. A real fault shows when the run uses it.
                continue
    return None


def _summary(output: Tensor | Loose) -> list[float]:
    """A random projection moves by about the norm of any change, so a few of them stand for the whole tensor."""
    tensor, tolerance = (output.values, LOOSE_TOLERANCE) if isinstance(output, Loose) else (output, TOLERANCE)
    values = tensor.detach().double().flatten().nan_to_num(0, 0, 0).numpy()
    rng = np.random.default_rng(0)
    projections = [float((rng.standard_normal(len(values)) * values).sum()) for _ in range(PROJECTIONS)]
    return [tolerance * float(np.sqrt(np.square(values).sum())), *projections]


def _pictures(side: Sides, seed: int) -> Tensor:
    return torch.from_numpy(np.random.default_rng(seed).random((2, 3, *side), np.float32))


def _tensors(output: Any) -> list[Tensor]:
    return [item for item in tree_leaves(output) if isinstance(item, Tensor) and item.is_floating_point()]


def _gradients(outputs: list[Tensor], inputs: list[Tensor]) -> Outputs:
    """Which inputs get one, and its size for each."""
    total = torch.stack([output.sum() for output in outputs]).sum()
    gradients = torch.autograd.grad(total, inputs, allow_unused=True)
    yield torch.tensor([gradient is not None for gradient in gradients])
    yield Loose(torch.stack([gradient.norm() for gradient in gradients if gradient is not None]))


def _network(network: nn.Module, *inputs: Tensor) -> Outputs:
    parameters: list[Tensor] = [parameter for parameter in network.parameters() if parameter.requires_grad]
    with torch.no_grad():
        for parameter in parameters:
            if not parameter.any():  # A layer that starts at zero would hide all that comes before it.
                parameter.normal_(std=0.1 * (parameter[0].numel() if parameter.ndim > 1 else 1) ** -0.5)
        yield from _tensors(network.eval()(*inputs))
    if max(inputs[0].shape[2:]) > SMALL_SIDE:  # At full size the rest would hold up the start.
        return
    outputs = _tensors(network.train()(*inputs))
    yield from outputs
    yield from _gradients(outputs, parameters)


def _generator(part: Part, side: Sides) -> Outputs:
    return _network(build(part, "model"), hide(_pictures(side, 0), trial_holes(*side)), trial_holes(*side))


def _discriminator(part: Part, side: Sides) -> Outputs:
    image = _pictures(side, 0)
    return _network(build(part, "discriminator"), image, hide(image, trial_holes(*side)), trial_holes(*side))


def _features(image: Tensor, *_: Tensor) -> tuple[Tensor, list[Tensor]]:
    """Stands in for the discriminator, for a term that calls it."""
    return image[:, :1], [image, image.square()]


class _AnyExtra(dict):
    """Stands in for the generator's extras."""

    def __init__(self, value: Tensor) -> None:
        self.value = value

    def __contains__(self, name: object) -> bool:
        return True

    def __missing__(self, name: str) -> Tensor:
        return self.value


def _loss_term(settings: dict[str, Any], part: Part, side: Sides) -> Outputs:
    term = build({key: value for key, value in part.items() if key != "weight"}, "losses")
    objective = Objective({"term": (1.0, term)}, settings["vgg"], settings["pretrained"])
    stages = [_pictures(side, seed).requires_grad_() for seed in (1, 2)]
    discriminator = View(_features, target := _pictures(side, 0), trial_holes(*side))
    extras = _AnyExtra(stages[0])
    loss = objective(Generated(tuple(stages), extras), target, trial_holes(*side), discriminator)["term"]
    yield loss
    yield from _gradients([loss], stages)


def _adversarial(part: Part, side: Sides) -> Outputs:
    loss, (real, fake) = build(part, "adversarial.loss"), (6 * _pictures((8, 8), seed)[:, :1] - 3 for seed in (0, 1))
    over_scales, on_real, on_fake, mask = OverScales(loss), read_scores(real), read_scores(fake), trial_holes(*side)
    yield over_scales.generator(on_fake, lambda: on_real, mask)
    yield over_scales.discriminator(on_real, on_fake, mask)


def _augment(part: Part, side: Sides) -> Outputs:
    pipeline = Augmenter(build_transforms(part, "augment"))
    pixels = (_pictures(side, 0)[0] * 255).byte().permute(1, 2, 0).contiguous().numpy()
    images = [pipeline({"image": pixels}, [draw])["image"] for draw in range(8)]
    yield Loose(torch.from_numpy(np.stack(images)))  # Another processor may round a level the other way.


def _discriminator_augment(part: Part, side: Sides) -> Outputs:
    augmentation = Augmentation(build_transforms(part, "discriminator_augment"), batch_size=2, seed=0)
    for augmentation.step in range(4):
        yield from augmentation.apply(torch.arange(2), _pictures(side, 0), trial_holes(*side))


def _optimizer(part: Part, side: Sides) -> Outputs:
    network = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, 3))
    before = nn.utils.parameters_to_vector(network.parameters()).detach().clone()
    # Large steps, or the weights' own rounding would be all that is seen of them.
    optimizer = build_optimizer(part | ({"lr": 0.1} if "lr" in part else {}), list(network.parameters()))
    for _ in range(3):
        for parameter in network.parameters():
            parameter.grad = torch.randn_like(parameter)
        optimizer.step()
    yield nn.utils.parameters_to_vector(network.parameters()) - before


def _schedule(part: Part, side: Sides) -> Outputs:
    schedule = build(part, "schedule")
    yield torch.tensor([float(schedule(int(1.5**power) - 1)) for power in range(42)])


def _masks(part: Part, side: Sides) -> Outputs:
    for regime in regimes_of(mask_sampler(part)):
        if not isinstance(regime, MaskFolder):  # Those are known by their files.
            rng = np.random.default_rng(0)
            yield torch.from_numpy(np.stack([regime(*side, rng) for _ in range(32)]))
