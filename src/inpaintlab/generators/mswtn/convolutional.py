"""The convolutional parts around the transformer: head, tail and refinement U-Net."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from inpaintlab.layers.equalised import EqualisedConv
from inpaintlab.layers.layout import to_maps, to_tokens

# Sums without normalisation leave features several times unit size. This keeps first outputs near grey.
RGB_GAIN = 0.125


class UpAndAdd(nn.Module):
    """Convolves at the low resolution, doubles by nearest neighbour and adds the skip."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv = EqualisedConv(inputs, outputs)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        small = to_tokens(self.conv(x))
        # Broadcasting over each 2×2 cell never stores the doubled map.
        cells = to_tokens(skip).unflatten(2, (-1, 2)).unflatten(1, (-1, 2))
        return to_maps((cells + small[:, :, None, :, None]).flatten(3, 4).flatten(1, 2))


class Down(nn.Sequential):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(EqualisedConv(inputs, outputs, stride=2), EqualisedConv(outputs, outputs))


class Up(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.up = UpAndAdd(inputs, outputs)
        self.conv = EqualisedConv(outputs, outputs)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return self.conv(self.up(x, skip))


class Encoder(nn.Module):
    """Returns the features at each width, full resolution first."""

    def __init__(self, inputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.levels = nn.ModuleList([EqualisedConv(inputs, widths[0])])
        self.levels.extend(Down(narrow, wide) for narrow, wide in pairwise(widths))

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
