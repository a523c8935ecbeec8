"""`texture`: the Fréchet distance between VGG-16's relu3_3 vectors inside the holes, filled against original."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from inpaintlab.features.classifiers import LayerFeatures
from inpaintlab.features.pretrained import Files
from inpaintlab.metrics.distribution import covariance_root, frechet_of_gaussians
from inpaintlab.metrics.tiles import tiles

LAYER, STRIDE, WIDTH, MARGIN = "relu3_3", 4, 256, 20


@dataclass(eq=False)
class Moments:
    """Of the originals' vectors and of the fills', each led by a 1. A test set has too many vectors to keep."""

    products: Tensor = field(default_factory=lambda: torch.zeros(2, 1 + WIDTH, 1 + WIDTH, dtype=torch.float64))

    def add(self, vectors: Tensor) -> None:
        """(original or filled, position, channel)"""
        led = F.pad(vectors.double(), (1, 0), value=1.0)
        self.products += (led.mT @ led).cpu()


class HoleVectors(nn.Module):
    def __init__(self, files: Files) -> None:
        super().__init__()
        self.network = LayerFeatures("vgg16", [LAYER], files)

    def forward(self, output: Tensor, target: Tensor, mask: Tensor) -> list[Moments]:
        """For each image, those of the positions whose 4×4 pixels lie wholly inside its hole."""
        found = [Moments() for _ in output]
        for tile in tiles(output, MARGIN):
            is_inside = tile.trim(F.avg_pool2d(tile.cut(mask), STRIDE), STRIDE)[:, 0] == 1
            if is_inside.any():
                maps = [tile.trim(self.network(tile.cut(images))[LAYER], STRIDE) for images in (target, output)]
                for moments, both, inside in zip(found, torch.stack(maps, 1).movedim(2, -1), is_inside):
                    moments.add(both[:, inside])
        return found


def texture_distance(parts: Iterable[Moments]) -> float | str:
    """Or why there is none."""
    products = sum((part.products for part in parts), Moments().products)
    if (count := int(products[0, 0, 0])) < 2:
        return f"needs holes that are {STRIDE} pixels wide"
    means = products[:, 0, 1:] / count
    covariances = (products[:, 1:, 1:] - count * means[:, :, None] * means[:, None]) / (count - 1)
    return frechet_of_gaussians((means[0] - means[1]).numpy(), *map(covariance_root, covariances))
