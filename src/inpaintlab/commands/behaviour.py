"""What each of a run's parts does with fixed inputs, so that changed code is told from code that was only edited."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from inpaintlab.commands import assemble
from inpaintlab.commands.builders import build, mask_sampler
from inpaintlab.config.identity import Code
from inpaintlab.config.settings import code_parts
from inpaintlab.config.sources import source_digests
from inpaintlab.contracts import hide
from inpaintlab.losses.objective import Objective
from inpaintlab.masks import MaskFolder
from inpaintlab.masks.combining import regimes_of

SMALL_SIDE = 64
PROJECTIONS = 4

Part = dict[str, Any]


def describe_code(settings: dict[str, Any], known: dict[str, Code]) -> dict[str, Code]:
    """Parts whose source is as in `known` are not tried again. Each is built anew, so the run's own stay untouched."""
    described, parts = {}, code_parts(settings)
    for key, source in source_digests(settings).items():
        if key in known and known[key].source == source:
            described[key] = known[key]
        else:
            described[key] = Code(source=source, behaviour=_try(_probe_for(key, settings), parts[key], settings))
    return described


def _probe_for(key: str, settings: dict[str, Any]) -> Callable[[Part, int], Iterable[Tensor]]:
    if key.startswith("losses."):
        return partial(_loss_term, settings)
    probes = {"model": _generator, "discriminator": _discriminator, "adversarial.loss": _adversarial}
    probes |= {"optimizer": _optimizer, "discriminator_optimizer": _optimizer, "schedule": _schedule}
    return probes.get(key, _masks)


def _try(
    probe: Callable[[Part, int], Iterable[Tensor]], part: Part, settings: dict[str, Any]
) -> list[list[float]] | None:
    for side in dict.fromkeys([min(SMALL_SIDE, settings["image_size"]), settings["image_size"]]):
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            try:
                return [_summary(tensor) for tensor in probe(part, side)]
            except Exception:  # It may need its full size, or a GPU. A real fault shows when the run uses it.
                continue
    return None


def _summary(tensor: Tensor) -> list[float]:
    """A random projection moves by about the norm of any change, so a few of them stand for the whole tensor."""
    values = tensor.detach().double().flatten().nan_to_num(0, 0, 0).numpy()
    rng = np.random.default_rng(0)
    return [float(np.sqrt(np.square(values).sum()))] + [
        float((rng.standard_normal(len(values), np.float32) * values).sum()) for _ in range(PROJECTIONS)
    ]


def _pictures(side: int, seed: int) -> Tensor:
    return torch.from_numpy(np.random.default_rng(seed).random((2, 3, side, side), np.float32))


def _holes(side: int) -> Tensor:
    mask = torch.zeros(2, 1, side, side)
    mask[0, :, side // 4 : side // 2, side // 8 :] = mask[1, :, side // 3 :, : side // 2] = 1
    return mask


def _tensors(output: Any) -> list[Tensor]:
    return [item for item in (output if isinstance(output, (tuple, list)) else [output]) if isinstance(item, Tensor)]


def _gradient(outputs: list[Tensor], inputs: list[Tensor]) -> Tensor:
    """As one vector, in which those that should be zero are not judged by their rounding."""
    total = torch.stack([output.sum() for output in outputs]).sum()
    gradients = torch.autograd.grad(total, inputs, allow_unused=True, materialize_grads=True)
    return torch.cat([gradient.flatten() for gradient in gradients])


def _network(network: nn.Module, *inputs: Tensor) -> Iterator[Tensor]:
    parameters: list[Tensor] = [parameter for parameter in network.parameters() if parameter.requires_grad]
    with torch.no_grad():
        for parameter in parameters:
            if not parameter.any():  # A layer that starts at zero would hide all that comes before it.
                parameter.normal_(std=0.1 * (parameter[0].numel() if parameter.ndim > 1 else 1) ** -0.5)
        yield from _tensors(network.eval()(*inputs))
    outputs = _tensors(network.train()(*inputs))
    yield from outputs
    yield _gradient(outputs, parameters)


def _generator(part: Part, side: int) -> Iterator[Tensor]:
    return _network(build(part, "model"), hide(_pictures(side, 0), _holes(side)), _holes(side))


def _discriminator(part: Part, side: int) -> Iterator[Tensor]:
    image = _pictures(side, 0)
    return _network(build(part, "discriminator"), image, hide(image, _holes(side)), _holes(side))


def _loss_term(settings: dict[str, Any], part: Part, side: int) -> Iterator[Tensor]:
    term = build({key: value for key, value in part.items() if key != "weight"}, "losses")
    objective = Objective({"term": (1.0, term)}, settings["vgg"], settings["pretrained"])
    stages = [_pictures(side, seed).requires_grad_() for seed in (1, 2)]
    loss = objective(tuple(stages), _pictures(side, 0), _holes(side))["term"]
    yield from (loss, _gradient([loss], stages))


def _adversarial(part: Part, side: int) -> Iterator[Tensor]:
    loss, (real, fake) = build(part, "adversarial.loss"), (6 * _pictures(8, seed)[:, :1] - 3 for seed in (0, 1))
    yield from (loss.generator(fake), loss.discriminator(real, fake))


def _optimizer(part: Part, side: int) -> Iterator[Tensor]:
    network = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, 3))
    before = nn.utils.parameters_to_vector(network.parameters()).detach().clone()
    # Large steps, or the weights' own rounding would be all that is seen of them.
    optimizer = assemble._optimizer(part | ({"lr": 0.1} if "lr" in part else {}))(list(network.parameters()))
    for _ in range(3):
        for parameter in network.parameters():
            parameter.grad = torch.randn_like(parameter)
        optimizer.step()
    yield nn.utils.parameters_to_vector(network.parameters()) - before


def _schedule(part: Part, side: int) -> Iterator[Tensor]:
    schedule = build(part, "schedule")
    yield torch.tensor([float(schedule(int(1.5**power) - 1)) for power in range(42)])


def _masks(part: Part, side: int) -> Iterator[Tensor]:
    for regime in regimes_of(mask_sampler(part)):
        if not isinstance(regime, MaskFolder):  # Those are known by their files.
            rng = np.random.default_rng(0)
            yield torch.from_numpy(np.stack([regime(side, side, rng) for _ in range(32)]))
