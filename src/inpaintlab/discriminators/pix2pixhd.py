"""pix2pixHD's patch discriminator at one scale, as LaMa uses it. It sees the image alone."""

import torch
from torch import Tensor, nn

from inpaintlab.contracts import Discriminator
from inpaintlab.layers.batch_norm import BatchNorm


class Pix2PixHD(Discriminator):
    """Returns the logits and, for feature matching, each layer's activations."""

    def __init__(self, width: int = 64, halvings: int = 4) -> None:
        super().__init__()
        self.layers = nn.ModuleList([nn.Sequential(nn.Conv2d(3, width, 4, 2, 2), nn.LeakyReLU(0.2, inplace=True))])
        inputs = width
        for level in range(1, halvings + 1):
            outputs = min(2 * inputs, 8 * width)
            convolution = nn.Conv2d(inputs, outputs, 4, 2 if level < halvings else 1, 2)
            self.layers.append(nn.Sequential(convolution, BatchNorm(outputs), nn.LeakyReLU(0.2, inplace=True)))
            inputs = outputs
        self.to_logits = nn.Conv2d(inputs, 1, 4, 1, 2)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, image: Tensor, masked: Tensor, mask: Tensor) -> tuple[Tensor, list[Tensor]]:
        x, features = image.contiguous(memory_format=torch.channels_last), []
        for layer in self.layers:
            features.append(x := layer(x))
        return self.to_logits(x).float(), features
