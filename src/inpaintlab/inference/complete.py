"""A generator with its masking and compositing, as an exported file holds it, and the inputs that check such a file."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from inpaintlab.contracts import hide
from inpaintlab.errors import InpaintlabError
from inpaintlab.images.sizes import Size, sides
from inpaintlab.inference.noise import FixedNoise
from inpaintlab.masks import FreeForm
from inpaintlab.outputs import read_generated
from inpaintlab.randomness import seeded

TOLERANCE = 1.0  # grey levels


class Complete(nn.Module):
    """`(image, mask) ->` the filled image. With `takes_any_size`, it pads the image to what the generator needs."""

    def __init__(self, generator: nn.Module, size: Size, takes_any_size: bool, seed: int) -> None:
        super().__init__()
        self.generator, self.size, self.takes_any_size = generator, size, takes_any_size
        self.multiple, self.noise = getattr(generator, "size_multiple", 1), FixedNoise()
        if takes_any_size and not getattr(generator, "exports_any_size", True):
            raise self.refusal("its layers depend on the size")
        inputs = sample_inputs(size, batch=1, seed=0)
        with torch.no_grad(), seeded([seed]):
            if not torch.allclose(self.eval()(*inputs), self(*inputs), atol=1e-5, equal_nan=True):
                raise InpaintlabError(
                    "This generator draws noise that a graph cannot hold. Draw it with torch.randn, torch.rand, "
                    "their _like forms, normal_ or uniform_."
                )
        if takes_any_size and self.noise.recorded:
            raise self.refusal("it draws noise, which a graph holds for one size")

    def forward(self, image: Tensor, mask: Tensor) -> Tensor:
        mask = (mask > 0.5).float()
        inputs = [self._padded(each) for each in (hide(image, mask), mask)]
        with self.noise:
            output = read_generated(self.generator(*inputs), inputs[0]).stages[-1]
        for axis in (2, 3) if self.takes_any_size else ():
            output = output.index_select(axis, torch.arange(image.shape[axis], device=image.device))
        return torch.where(mask > 0, output.clamp(0, 1), image)

    def _padded(self, maps: Tensor) -> Tensor:
        """Mirror the image out at the bottom and the right, as `predict` does."""
        for axis in (2, 3) if self.takes_any_size else ():
            side = maps.shape[axis]
            places = torch.arange((side + self.multiple - 1) // self.multiple * self.multiple, device=maps.device)
            maps = maps.index_select(axis, torch.minimum(places, 2 * side - 1 - places).clamp_min(0))
        return maps

    def refusal(self, reason: object) -> InpaintlabError:
        """The error for a generator that cannot be exported in this way."""
        name = type(self.generator).__name__
        if network := getattr(self.generator, "network", None) if name == "Prefilled" else None:
            name = f"{type(network).__name__} with a pre-fill"
        if not self.takes_any_size:
            return InpaintlabError(f"{name} cannot be exported: {reason}")
        return InpaintlabError(f"{name} cannot be exported for any size: {reason}. Write an .onnx file for one size.")

    def difference_from(self, exported: Callable[[Tensor, Tensor], Tensor], runtime: str) -> float:
        """Run an exported file on fresh inputs. Returns its largest error in grey levels, or raises if that shows."""
        side = max(self.multiple, 16)
        others = [3 * side + 5, 7 * side], [6 * side, 4 * side + 3]  # Sizes at which it was not traced.
        sizes: list[Size] = list(others) if self.takes_any_size else [self.size] * 2
        checks = sample_inputs(sizes[0], batch=1, seed=1), sample_inputs(sizes[1], batch=3, seed=2)
        try:
            with torch.no_grad():
                difference = 255 * float(torch.stack([(exported(*x) - self(*x)).abs().max() for x in checks]).max())
        except Exception as error:  # The runtimes' errors share no base class.
            raise self.refusal(f"{runtime} fails on it ({str(error).strip().splitlines()[-1]})") from error
        if not difference <= TOLERANCE:
            where = " at other sizes" * self.takes_any_size
            raise InpaintlabError(
                f"{runtime} differs from PyTorch by {difference:.2f} grey levels{where} for "
                f"{type(self.generator).__name__}, so nothing was written"
            )
        return difference


def sample_inputs(size: Size, batch: int, seed: int) -> tuple[Tensor, Tensor]:
    """Smooth pictures. The first hole covers whole attention windows; the others are free-form."""
    rng, (height, width) = np.random.default_rng(seed), sides(size)
    image = F.interpolate(torch.from_numpy(rng.random((batch, 3, 8, 8), np.float32)), (height, width), mode="bilinear")
    sampler = FreeForm(half_rectangles=(0, 5), full_rectangles=(0, 0), strokes=(0, 9), ratio=(0, 0.9))
    mask = torch.from_numpy(np.stack([sampler(height, width, rng) for _ in range(batch)]))[:, None].float()
    mask[0, :, : 3 * height // 4, : 3 * width // 4] = 1
    return image, mask
