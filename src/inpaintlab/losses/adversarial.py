"""Adversarial losses on logits of any shape, and the R1 penalty."""

from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from inpaintlab.layers.precision import full_precision


class AdversarialLoss(Protocol):
    def generator(self, fake: Tensor) -> Tensor: ...

    def discriminator(self, real: Tensor, fake: Tensor) -> Tensor: ...


class NonSaturating:
    """MSWTN's Eq. 7; the discriminator's side is also NDMAL's Eq. 10."""

    def generator(self, fake: Tensor) -> Tensor:
        return F.softplus(-fake).mean()

    def discriminator(self, real: Tensor, fake: Tensor) -> Tensor:
        return F.softplus(-real).mean() + F.softplus(fake).mean()


class Hinge:
    def generator(self, fake: Tensor) -> Tensor:
        return -fake.mean()

    def discriminator(self, real: Tensor, fake: Tensor) -> Tensor:
        return F.relu(1 - real).mean() + F.relu(1 + fake).mean()


def r1_penalty(discriminator: nn.Module, image: Tensor, masked: Tensor, mask: Tensor) -> Tensor:
    """The mean squared norm of the gradient of each real image's mean logit. Needs an uncompiled network."""
    with full_precision(image.device):
        image = image.detach().requires_grad_()
        scores = discriminator(image, masked, mask).reshape(len(image), -1).mean(1)
        (gradient,) = torch.autograd.grad(scores.sum(), image, create_graph=True)
        return gradient.square().sum((1, 2, 3)).mean()
