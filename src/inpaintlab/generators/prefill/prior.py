"""The shapes that a pretrained masked autoencoder expects in the hole."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from inpaintlab.contracts import Frozen
from inpaintlab.features.mae import MaskedAutoencoder
from inpaintlab.generators.prefill.colours import push_pull
from inpaintlab.generators.prefill.lines import with_lines
from inpaintlab.generators.prefill.rows import gaussian
from inpaintlab.layers.precision import full_precision

HIDDEN_FROM = 0.2  # A patch with this share of hole is hidden from the autoencoder.
LINE_REACH = 5.0  # pixels
SEAM_SIGMA = 1.5  # in its own pixels. The blur hides the edges between its patches.


class Prior(nn.Module):
    """`(smooth fill, mask) ->` a better fill, and for each patch a unit vector that says what it shows."""

    def __init__(self, source: str) -> None:
        super().__init__()
        autoencoder = MaskedAutoencoder(source)
        self.autoencoder, self.size, self.patch = Frozen(autoencoder), autoencoder.size, autoencoder.patch

    def forward(self, smooth: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        with full_precision(mask.device):
            image, hole = _resized(torch.cat([smooth, mask], 1), self.size).split([3, 1], 1)
            # Off a round number, which the share of a straight-edged hole would hit exactly.
            is_hidden = F.avg_pool2d(hole, self.patch) > HIDDEN_FROM + 1e-3
        predicted, features = self.autoencoder(image, is_hidden)
        with full_precision(mask.device):
            guess = torch.where(F.interpolate(is_hidden.float(), self.size) > 0, predicted, image)
            guess = F.interpolate(gaussian(guess, SEAM_SIGMA), mask.shape[2:], mode="bilinear")
            # Its error on the known pixels is spread into the hole, so that the two meet without a step.
            filled = guess + push_pull(smooth - guess + 0.5, mask) - 0.5
            filled = torch.where(mask > 0, filled, smooth)
            # Lines that meet the hole are finer than it can draw, and run on for a few pixels.
            filled = filled.lerp(with_lines(filled, mask), (3 * gaussian(1 - mask, LINE_REACH)).clamp(max=1))
            return filled, _kinds(features.float(), is_hidden.float())


def _resized(maps: Tensor, side: int) -> Tensor:
    """To a square. Whole factors are averaged first, since ONNX's antialiasing is not torch's."""
    factors = [max(1, length // side) for length in maps.shape[2:]]
    return F.interpolate(F.avg_pool2d(maps, factors), side, mode="bilinear")


def _kinds(features: Tensor, is_hidden: Tensor) -> Tensor:
    """Hidden and seen patches are centred apart, or each would only be like the others of its group."""
    centred = features
    for group in (is_hidden, 1 - is_hidden):
        mean = (features * group).sum((2, 3), keepdim=True) / group.sum((2, 3), keepdim=True).clamp_min(1)
        centred = centred - group * mean
    return F.normalize(centred / (centred.square().mean((2, 3), keepdim=True) + 1e-3).sqrt(), dim=1, eps=1)
