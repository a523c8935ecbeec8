"""pix2pix's 70×70 PatchGAN, conditioned on the masked image."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from inpaintlab.contracts import Discriminator
from inpaintlab.layers.layout import stack_channels


class PatchGAN(Discriminator):
    smallest_image = 24

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(6, width, 4, 2, 1), nn.LeakyReLU(0.2, inplace=True))
        for (inputs, outputs), stride in zip(pairwise(width * 2**level for level in range(4)), (2, 2, 1)):
            self.layers.append(nn.Conv2d(inputs, outputs, 4, stride, 1, bias=False))
            # Instance norm, in the form that keeps a channels-last layout.
            self.layers.append(nn.GroupNorm(outputs, outputs))
            self.layers.append(nn.LeakyReLU(0.2, inplace=True))
        self.layers.append(nn.Conv2d(8 * width, 1, 4, 1, 1))
        for layer in self.layers:
            if isinstance(layer, nn.Conv2d):
                nn.init.normal_(layer.weight, std=0.02)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, image: Tensor, masked: Tensor, mask: Tensor) -> Tensor:
        return self.layers(stack_channels(image, masked)).float()
