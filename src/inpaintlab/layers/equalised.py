"""Layers with an equalised learning rate: weights start as N(0, 1) and are scaled by 1/√fan-in in use."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from inpaintlab.layers.convolution import convolve
from inpaintlab.layers.linear import linear

LEAK = 0.2


class _Equalised(nn.Module):
    def __init__(self, shape: tuple[int, ...], activate: bool, gain: float, bias: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(shape))
        self.bias = nn.Parameter(torch.zeros(shape[0])) if bias else None
        self.activate = activate
        # LeakyReLU commutes with a positive factor, so its gain of √2 costs no pass over the output.
        self.gain = gain * (math.sqrt(2) if activate else 1.0)
        self.scale = self.gain / math.sqrt(math.prod(shape[1:]))

    def _operands(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        bias = None if self.bias is None else self.bias * self.gain
        # Scale the smaller operand. A compiler fuses the scale into the weight's cast instead.
        if not torch.compiler.is_compiling() and x.numel() < self.weight.numel():
            return x * self.scale, self.weight, bias
        return x, self.weight * self.scale, bias

    def _activated(self, y: Tensor) -> Tensor:
        return F.leaky_relu_(y, LEAK) if self.activate else y


class EqualisedLinear(_Equalised):
    def __init__(self, inputs: int, outputs: int, activate: bool = False) -> None:
        super().__init__((outputs, inputs), activate, gain=1.0, bias=True)

    def forward(self, x: Tensor) -> Tensor:
        # On a matrix the product is no view, so the in-place activation needs no copy in backward.
        rows = self._activated(linear(*self._operands(x.flatten(0, -2))))
        return rows.unflatten(0, x.shape[:-1])


class EqualisedConv(_Equalised):
    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int = 3,
        stride: int = 1,
        activate: bool = True,
        gain: float = 1.0,
        bias: bool = True,
        padding: int | None = None,
    ) -> None:
        super().__init__((outputs, inputs, kernel, kernel), activate, gain, bias)
        self.stride = stride
        self.padding = kernel // 2 if padding is None else padding

    def forward(self, x: Tensor) -> Tensor:
        return self._activated(convolve(*self._operands(x), self.stride, self.padding))
