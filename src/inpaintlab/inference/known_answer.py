"""A generator's output for one small, fixed input. Weights carry it, so that no other code can run them unnoticed."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from inpaintlab.contracts import hide
from inpaintlab.images.sizes import Size, sides
from inpaintlab.inference.noise import DRAWS, DRAWS_IN_PLACE
from inpaintlab.layers.precision import full_precision, matmul_precision
from inpaintlab.outputs import read_generated
from inpaintlab.randomness import random_state, seeded

SIDE, KEPT_SIDE = 64, 12
TOLERANCE = 1e-3  # A quarter of a grey level. Another processor moves an output by about 1e-5.

KnownAnswer = dict[str, Any]


class _PortableNoise(TorchFunctionMode):
    """Answers torch's usual draws from NumPy, whose numbers are the same on every device."""

    def __init__(self) -> None:
        super().__init__()
        self.rng = np.random.default_rng(0)

    def __torch_function__(self, func: Callable, types: Any, args: Sequence = (), kwargs: Any = None) -> Any:
        if func not in (*DRAWS, *DRAWS_IN_PLACE):
            return func(*args, **kwargs or {})
        device = args[0].device if args and isinstance(args[0], Tensor) else (kwargs or {}).get("device")
        with seeded([0], torch.device(device) if device else None):
            drawn = func(*args, **kwargs or {})
        return drawn.copy_(torch.from_numpy(self.rng.random(tuple(drawn.shape))))


def answer_of(generator: nn.Module, training_size: Size) -> KnownAnswer | None:
    """Compute the known answer, at a small size if the generator takes one. None if it gives no finite output."""
    multiple = getattr(generator, "size_multiple", 1)
    small = tuple(min(side, -(-SIDE // multiple) * multiple) for side in sides(training_size))
    for size in dict.fromkeys([small, sides(training_size)]):
        try:
            values, other_noise = _run(generator, size)
        except Exception:  # It may need its training size. A real fault shows where it is trained or used.
            continue
        if values.isfinite().all():
            rounded = [round(value, 5) for value in values.tolist()]
            return {"size": list(size), "values": rounded, "only_on": other_noise}
    return None


def difference_from(answer: KnownAnswer, generator: nn.Module) -> float | None:
    """By how much the generator misses a known answer, or None if it gives it."""
    if answer["only_on"] not in (None, _device_of(generator).type):
        return None  # It draws noise that differs between a CPU and a GPU.
    expected, (values, _) = torch.tensor(answer["values"]), _run(generator, answer["size"])
    difference = float((values - expected).abs().max())
    return None if difference <= TOLERANCE * max(1.0, float(expected.abs().max())) else difference


def _device_of(generator: nn.Module) -> torch.device:
    return next((parameter.device for parameter in generator.parameters()), torch.device("cpu"))


def _run(generator: nn.Module, size: Sequence[int]) -> tuple[Tensor, str | None]:
    """Some of the output's pixels and, if it drew noise in an unusual way, the kind of device that drew it."""
    (height, width), device = size, _device_of(generator)
    image = torch.from_numpy(np.random.default_rng(0).random((1, 3, height, width), np.float32)).to(device)
    mask = torch.zeros(1, 1, height, width, device=device)
    mask[..., height // 4 : 3 * height // 4, width // 3 :] = 1
    modes = [(module, module.training) for module in generator.modules()]
    try:
        generator.eval()
        with torch.no_grad(), matmul_precision("ieee"), full_precision(device), seeded([0], device):
            before = random_state(device)
            with _PortableNoise():
                output = read_generated(generator(hide(image, mask), mask), image).stages[-1]
            other_noise = device.type if random_state(device) != before else None
    finally:
        for module, was_training in modes:
            module.training = was_training
    rows, columns = (np.linspace(0, side - 1, KEPT_SIDE).astype(int) for side in size)
    return output[0].float().cpu()[:, rows][:, :, columns].flatten(), other_noise
