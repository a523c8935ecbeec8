"""Gated convolutions."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from inpaintlab.layers.layout import halves


class GatedConv(nn.Module):
    """LeakyReLU of one 3×3 convolution times the sigmoid of another, computed as one of twice the width."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, 2 * outputs, 3, stride, padding=1)
        # PyTorch's default shrinks the signal fivefold a layer, which leaves the bottleneck silent at first.
        nn.init.normal_(self.conv.weight, std=2 / math.sqrt(9 * inputs))
        nn.init.zeros_(self.conv.bias)  # type: ignore[arg-type]

    def convolve(self, x: Tensor) -> Tensor:
        return self.conv(x)

    def forward(self, x: Tensor) -> Tensor:
        feature, gate = halves(self.convolve(x))
        return F.leaky_relu(feature, 0.2) * torch.sigmoid(gate)


class UpGatedConv(GatedConv):
    """Nearest-neighbour doubling, then a gated convolution."""

    def convolve(self, x: Tensor) -> Tensor:
        # Doubling makes neighbouring taps read the same pixel. Summing those taps gives a 4×4 transposed
        # convolution of the small map, with 4/9 of the arithmetic.
        kernel = F.pad(self.conv.weight.flip(2, 3).transpose(0, 1), (1, 1, 1, 1))
        kernel = kernel[:, :, 1:] + kernel[:, :, :-1]
        kernel = kernel[..., 1:] + kernel[..., :-1]
        return F.conv_transpose2d(x, kernel, self.conv.bias, stride=2, padding=1)
