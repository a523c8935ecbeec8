"""The convolutional parts around the transformer: head, tail and refinement U-Net."""

from collections.abc import Sequence
from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

from inpaintlab.layers.equalised import EqualisedConv
from inpaintlab.layers.precision import full_precision

# Sums without normalisation leave features several times unit size. This keeps first outputs near grey.
RGB_GAIN = 0.125


class UpAndAdd(nn.Module):
    """Convolves at the low resolution, doubles by nearest neighbour and adds the skip."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv = EqualisedConv(inputs, outputs)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        small = self.conv(x)
        with full_precision(x.device):  # CUDA's autocast would double in fp32.
            return F.interpolate(small, scale_factor=2.0, mode="nearest") + skip


class Down(nn.Sequential):
    def __init__(self, inputs: int, outputs: int, depth: int) -> None:
        further = (EqualisedConv(outputs, outputs) for _ in range(depth - 1))
        super().__init__(EqualisedConv(inputs, outputs, stride=2), *further)


class Up(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.up = UpAndAdd(inputs, outputs)
        self.conv = EqualisedConv(outputs, outputs)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return self.conv(self.up(x, skip))


class Encoder(nn.Module):
    """Returns the features at each width, full resolution first. Each halving has `depth` convolutions."""

    def __init__(self, inputs: int, widths: Sequence[int], depth: int) -> None:
        super().__init__()
        self.levels = nn.ModuleList([EqualisedConv(inputs, widths[0])])
        self.levels.extend(Down(narrow, wide, depth) for narrow, wide in pairwise(widths))

    def forward(self, x: Tensor) -> list[Tensor]:
        features = []
        for level in self.levels:
            x = level(x)
            features.append(x)
        return features


class Decoder(nn.Module):
    """Climbs an encoder's features, from the last to the first, to an RGB map."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.levels = nn.ModuleList(Up(wide, narrow) for wide, narrow in pairwise(reversed(widths)))
        self.to_rgb = EqualisedConv(widths[0], 3, kernel=1, activate=False, gain=RGB_GAIN)

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        x = features[-1]
        for level, skip in zip(self.levels, reversed(features[:-1])):
            x = level(x, skip)
        return self.to_rgb(x).float()
