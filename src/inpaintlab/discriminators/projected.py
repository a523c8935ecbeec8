"""A projected discriminator (Sauer et al., 2021): small heads on the features of a frozen, pretrained network."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from inpaintlab.contracts import Discriminator, Frozen
from inpaintlab.features import feature_network
from inpaintlab.features.pretrained import Files
from inpaintlab.layers.normalising import unit_channels
from inpaintlab.layers.precision import full_precision


class _SpectralConv(nn.Conv2d):
    """Divided by about its largest singular value. torch's estimate has a state, which each micro-batch would move."""

    def forward(self, x: Tensor) -> Tensor:
        with full_precision(x.device):
            matrix = self.weight.movedim(1, -1).flatten(1)
            size = matrix.norm()
            power = torch.linalg.matrix_power(matrix @ matrix.T / size**2, 4)
            weight = self.weight / (size * power.norm() ** (1 / 8))
        return self._conv_forward(x, weight, self.bias)


def _head(inputs: int, width: int) -> nn.Sequential:
    return nn.Sequential(
        _SpectralConv(inputs, width, 1),
        nn.LeakyReLU(0.2, inplace=True),
        _SpectralConv(width, width, 3, padding=1),
        nn.LeakyReLU(0.2, inplace=True),
        nn.Conv2d(width, 1, 1),
    )


class Projected(Discriminator):
    """Gives a map of logits for each of `layers`."""

    takes_pretrained = True

    def __init__(self, network: str, layers: Sequence[str], width: int = 32, pretrained: Files | None = None) -> None:
        super().__init__()
        if not layers:
            raise ValueError("it needs at least one layer")
        self.features = Frozen(feature_network(network, layers, pretrained))
        self.feature_network, self.layers = network, tuple(layers)
        shapes = self.features(torch.zeros(1, 3, 64, 64))
        self.heads = nn.ModuleDict({layer: _head(shapes[layer].shape[1], width) for layer in layers})
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(
        self, image: Tensor, masked: Tensor, mask: Tensor, features: Mapping[str, Tensor] | None = None
    ) -> list[Tensor]:
        features = features or self.features(image)
        return [head(unit_channels(features[layer])).float() for layer, head in self.heads.items()]
