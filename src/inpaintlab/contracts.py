"""What the parts of inpaintlab promise each other.

Images are float RGB in [0, 1], shaped (B, 3, H, W). Masks are (B, 1, H, W), and 1 is the hole.
"""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn


class Batch(NamedTuple):
    image: Tensor
    mask: Tensor
    index: Tensor  # type: ignore[assignment]


class Generator(nn.Module):
    """`(masked, mask) -> stages`, the final picture last. Deterministic in eval mode."""

    size_multiple: int = 1
    # Module classes whose activations `activation_checkpointing=true` recomputes.
    recomputable: tuple[type[nn.Module], ...] = ()

    def rate_limits(self) -> Mapping[nn.Parameter, float]:
        """The highest learning rate for each parameter that cannot take any recipe's."""
        return {}


class Discriminator(nn.Module):
    """`(image, masked, mask) -> logits` of any shape."""

    smallest_image: int = 1


class Comparison(NamedTuple):
    """What a loss term sees. The stages are raw or composited, as the recipe says."""

    stages: tuple[Tensor, ...]
    target: Tensor
    mask: Tensor
    output_features: Mapping[str, Tensor]
    target_features: Mapping[str, Tensor]

    @property
    def output(self) -> Tensor:
        return self.stages[-1]


class LossTerm(nn.Module):
    """`(Comparison) -> scalar`, unweighted. Terms share one VGG pass over the `layers` they name."""

    layers: tuple[str, ...] = ()


def hide(image: Tensor, mask: Tensor) -> Tensor:
    """The image with its hole set to zero, whatever was there."""
    return torch.where(mask > 0, 0.0, image)


def composite(output: Tensor, image: Tensor, mask: Tensor) -> Tensor:
    """The output inside the hole and the image outside it."""
    return torch.where(mask > 0, output, image)
