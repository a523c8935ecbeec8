"""The orthonormal real 2-D Fourier transform of channels-last maps, as two matrix products.

At an eighth of an image's size these cost little. Unlike `torch.fft` they need no complex numbers, which neither the
compiler nor ONNX handles well, and no change of layout.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from inpaintlab.layers.layout import to_maps, to_tokens
from inpaintlab.layers.precision import full_precision


def _waves(frequencies: int, length: int, device: torch.device) -> tuple[Tensor, Tensor]:
    count = torch.ones(length, dtype=torch.int64, device=device).sum()  # A tensor, so that an export takes any size.
    turns = torch.arange(frequencies, device=device)[:, None] * torch.arange(length, device=device) % count
    angles, scale = turns * (2 * math.pi / count), count.float().rsqrt()
    return angles.cos() * scale, angles.sin() * scale


class Fourier(NamedTuple):
    """For maps of one size. A spectrum has the real parts of all channels, then the imaginary ones. All is fp32."""

    down: Tensor  # (frequency and part, row)
    across: Tensor  # (frequency and part, part and column)
    back_across: Tensor

    @staticmethod
    def of(height: int, width: int, device: torch.device) -> "Fourier":
        cos, sin = _waves(height, height, device)
        down = torch.stack([cos, -sin], 1).flatten(0, 1)
        cos, sin = _waves(width // 2 + 1, width, device)
        across = torch.stack([torch.cat([cos, sin], 1), torch.cat([-sin, cos], 1)], 1)
        # Each frequency but the first and Nyquist's also stands for its mirror image.
        frequency = torch.arange(width // 2 + 1, device=device)
        has_mirror = (frequency > 0) & (2 * frequency < width)
        return Fourier(down, across.flatten(0, 1), (across * (1 + has_mirror)[:, None, None]).flatten(0, 1).T)

    def forward(self, x: Tensor) -> Tensor:
        """(B, C, H, W) -> (B, 2C, H, W // 2 + 1)"""
        _, channels, height, width = x.shape
        with full_precision(x.device):
            columns = self.down @ to_tokens(x).float().flatten(2)
            spectrum = self.across @ columns.reshape(-1, 2 * width, channels)
        return to_maps(spectrum.reshape(-1, height, width // 2 + 1, 2 * channels))

    def inverse(self, spectrum: Tensor) -> Tensor:
        channels, height, width = spectrum.shape[1] // 2, spectrum.shape[2], self.across.shape[1] // 2
        with full_precision(spectrum.device):
            columns = self.back_across @ to_tokens(spectrum).float().reshape(-1, self.across.shape[0], channels)
            x = self.down.T @ columns.reshape(-1, 2 * height, width * channels)
        return to_maps(x.reshape(-1, height, width, channels))
