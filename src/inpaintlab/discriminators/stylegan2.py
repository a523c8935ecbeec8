"""StyleGAN2's residual discriminator, on the image and the mask."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from inpaintlab.contracts import Discriminator
from inpaintlab.images.sizes import Size, sides
from inpaintlab.layers import ranks
from inpaintlab.layers.equalised import EqualisedConv, EqualisedLinear
from inpaintlab.layers.layout import stack_channels


def _blur_by_sums(x: Tensor, padding: int) -> Tensor:
    x = F.pad(x, (padding,) * 4)
    for axis in (2, 3):
        first, second, third, fourth = (x.narrow(axis, start, x.shape[axis] - 3) for start in range(4))
        x = first + 3 * (second + third) + fourth
    return x / 64


class _Blur(torch.autograd.Function):
    """The [1, 3, 3, 1] filter. Its gradient is itself; autograd's own would make R1 loop over channels."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, padding: int) -> Tensor:
        ctx.padding = padding
        if x.is_cuda:  # cuDNN's depthwise 4×4 convolution would take two thirds of MSWTN's whole step.
            return _blur_by_sums(x, padding)
        taps = (2 - (torch.arange(4, device=x.device) - 1.5).abs()).to(x.dtype) / 4
        kernel = (taps[:, None] * taps).expand(x.shape[1], 1, 4, 4)
        return F.conv2d(x, kernel, padding=padding, groups=x.shape[1])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _Blur.apply(gradient, 3 - ctx.padding), None


class ResidualDown(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv = EqualisedConv(inputs, inputs)
        self.down = EqualisedConv(inputs, outputs, stride=2, gain=math.sqrt(0.5), padding=0)
        self.skip = EqualisedConv(inputs, outputs, 1, stride=2, activate=False, gain=math.sqrt(0.5), bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(_Blur.apply(self.conv(x), 2)) + self.skip(_Blur.apply(x, 1))


class StyleGAN2(Discriminator):
    def __init__(self, image_size: Size, width: int = 64, max_width: int | None = None, group: int = 4) -> None:
        super().__init__()
        self.group = group
        max_width = max_width or 8 * width
        self.body = nn.Sequential(EqualisedConv(4, width, kernel=1))
        rows, columns = sides(image_size)
        while min(rows, columns) >= 8:
            self.body.append(ResidualDown(width, min(2 * width, max_width)))
            width, rows, columns = min(2 * width, max_width), rows // 2, columns // 2
        self.head = nn.Sequential(
            EqualisedConv(width + 1, width),
            nn.Flatten(),
            EqualisedLinear(width * rows * columns, width, activate=True),
            EqualisedLinear(width, 1),
        )
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, image: Tensor, masked: Tensor, mask: Tensor) -> Tensor:
        x = self.body(stack_channels(2 * image - 1, mask - 0.5))
        return self.head(self._with_minibatch_deviation(x)).float()

    def group_size(self, batch_size: int) -> int:
        return max(size for size in range(1, self.group + 1) if batch_size % size == 0)

    def _with_minibatch_deviation(self, x: Tensor) -> Tensor:
        """Adds a channel that holds the mean deviation within each group of neighbouring images."""
        batch = ranks.gather(x.float())
        group = self.group_size(len(batch))
        deviation = (batch.unflatten(0, (-1, group)).var(1, correction=0) + 1e-8).sqrt().mean((1, 2, 3))
        plane = deviation[:, None, None, None, None].expand(-1, group, 1, *x.shape[2:]).flatten(0, 1)
        return stack_channels(x, ranks.own_share(plane).to(x.dtype))
