"""LaMa's generator (Fig. 2): three halvings, residual blocks of fast Fourier convolutions, three doublings."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from inpaintlab.contracts import Generator
from inpaintlab.generators.lama.spectrum import Fourier
from inpaintlab.layers.batch_norm import BatchNorm
from inpaintlab.layers.convolution import Conv, TransposedConv
from inpaintlab.layers.layout import stack_channels

HALVINGS = 3


def _activated(convolution: Conv | TransposedConv) -> nn.Sequential:
    return nn.Sequential(convolution, BatchNorm(convolution.out_channels), nn.ReLU(inplace=True))


def _mirrored(inputs: int, outputs: int, kernel: int, stride: int = 1, bias: bool = False) -> Conv:
    return Conv(inputs, outputs, kernel, stride, kernel // 2, bias=bias, padding_mode="reflect")


class SpectralTransform(nn.Module):
    """Section 2.1: a 1×1 convolution of the spectrum, through which each position sees the whole image."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.narrow = _activated(Conv(width, width // 2, 1, bias=False))
        self.mix = _activated(Conv(width, width, 1, bias=False))
        self.widen = Conv(width // 2, width, 1, bias=False)

    def forward(self, x: Tensor, fourier: Fourier) -> Tensor:
        x = self.narrow(x)
        return self.widen(x + fourier.inverse(self.mix(fourier.forward(x))))


class FourierConvolution(nn.Module):
    """The first quarter of the channels is the local branch, and the rest is the global one."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.local = width // 4
        self.to_local = Conv(width, self.local, 3, bias=False)
        self.local_to_global = Conv(self.local, width - self.local, 3, bias=False)
        self.spectral = SpectralTransform(width - self.local)
        self.norm = BatchNorm(width)

    def forward(self, x: Tensor, fourier: Fourier) -> Tensor:
        padded = F.pad(x, (1, 1, 1, 1), mode="reflect")
        to_global = self.local_to_global(padded[:, : self.local]) + self.spectral(x[:, self.local :], fourier)
        return self.norm(stack_channels(self.to_local(padded), to_global)).relu_()


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = FourierConvolution(width), FourierConvolution(width)

    def forward(self, x: Tensor, fourier: Fourier) -> Tensor:
        return x + self.second(self.first(x, fourier), fourier)


class LaMa(Generator):
    """`width` is that of the first layer; the blocks have eight times as many channels. Big LaMa has 18 `blocks`."""

    size_multiple = 2**HALVINGS
    largest_scale = 4
    recomputable = (ResidualBlock,)

    def __init__(self, width: int = 64, blocks: int = 9) -> None:
        super().__init__()
        if not (width >= 1 and blocks >= 1):
            raise ValueError("LaMa needs a width and a number of blocks of 1 or more")
        widths = [width * 2**level for level in range(HALVINGS + 1)]
        halvings = (_activated(_mirrored(inputs, outputs, 3, stride=2)) for inputs, outputs in pairwise(widths))
        self.encoder = nn.Sequential(_activated(_mirrored(4, width, 7)), *halvings)
        self.blocks = nn.ModuleList(ResidualBlock(widths[-1]) for _ in range(blocks))
        doublings = (TransposedConv(inputs, outputs, 3, 2, 1, 1) for inputs, outputs in pairwise(widths[::-1]))
        self.decoder = nn.Sequential(*map(_activated, doublings))
        self.to_rgb = _mirrored(width, 3, 7, bias=True)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, masked: Tensor, mask: Tensor) -> tuple[Tensor]:
        x = self.encoder(stack_channels(self.shown(masked, mask), mask))
        fourier = Fourier.of(x.shape[2], x.shape[3], x.device)
        for block in self.blocks:
            x = block(x, fourier)
        return (self.to_rgb(self.decoder(x)).float().sigmoid(),)
