"""Ways to fuse the outputs of the window sizes, each (B, H, W, C_i), into (B, H, W, ΣC_i)."""

from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor, nn

from inpaintlab.layers.equalised import EqualisedLinear


def joint_softmax(parts: Sequence[Tensor], dim: int) -> list[Tensor]:
    """The softmax of the parts' concatenation, in parts and in fp32.

    Written without the concatenation, whose gradient torch 2.14's CPU compiler gets wrong by reusing its buffer.
    """
    peak = reduce(torch.maximum, (part.detach().amax(dim, keepdim=True) for part in parts))
    weights = [(part.float() - peak).exp() for part in parts]
    total = reduce(torch.add, (weight.sum(dim, keepdim=True) for weight in weights))
    return [weight / total for weight in weights]


class PolarisedFusion(nn.Module):
    """MW-PSA, Eq. 3 and 4. Both softmaxes run over all windows together."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.channel_scores = nn.ModuleList(EqualisedLinear(width, width) for width in widths)
        self.pixel_scores = nn.ModuleList(EqualisedLinear(width, 1) for width in widths)

    def forward(self, parts: Sequence[Tensor]) -> Tensor:
        flat = [part.flatten(1, 2) for part in parts]
        # A 1×1 convolution commutes with average pooling, so pool first.
        by_channel = [score(x.mean(1, keepdim=True)) for score, x in zip(self.channel_scores, flat)]
        by_pixel = [score(x) for score, x in zip(self.pixel_scores, flat)]
        channel_weights, pixel_weights = joint_softmax(by_channel, -1), joint_softmax(by_pixel, 1)
        gated = [
            x * ((x * channels).sum(-1, keepdim=True).sigmoid() + (x * pixels).sum(1, keepdim=True).sigmoid())
            for x, channels, pixels in zip(flat, channel_weights, pixel_weights)
        ]
        return torch.cat([x.to(parts[0].dtype) for x in gated], -1).unflatten(1, parts[0].shape[1:3])


class ConvolutionFusion(nn.Module):
    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.mix = EqualisedLinear(sum(widths), sum(widths))

    def forward(self, parts: Sequence[Tensor]) -> Tensor:
        return self.mix(torch.cat(list(parts), -1))


class NoFusion(nn.Module):
    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()

    def forward(self, parts: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(parts), -1)


FUSIONS = {"psa": PolarisedFusion, "conv": ConvolutionFusion, "none": NoFusion}
