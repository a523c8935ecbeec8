"""Terms that compare a generator's output with the original."""

from collections.abc import Mapping

import torch.nn.functional as F
from torch import Tensor

from inpaintlab.contracts import Comparison, LossTerm, shrunk_like
from inpaintlab.errors import InpaintlabError
from inpaintlab.layers.layout import to_tokens
from inpaintlab.layers.normalising import unit_channels
from inpaintlab.layers.precision import full_precision
from inpaintlab.losses.adversarial import mean_of


class L1(LossTerm):
    """With `all_stages`, twice the mean over the stages, which is the sum for a model of two."""

    def __init__(self, all_stages: bool = False) -> None:
        super().__init__()
        self.all_stages = all_stages

    def distance(self, output: Tensor, target: Tensor) -> Tensor:
        return F.l1_loss(output, target)

    def forward(self, pair: Comparison) -> Tensor:
        total = self.distance(pair.output, pair.target)
        if not self.all_stages:
            return total
        for stage in pair.stages[:-1]:
            total = total + self.distance(stage, shrunk_like(stage, pair.target))
        return pair.stage_weight * total


class RootMeanSquare(L1):
    """Each image's RMS error, which follows a mean of PSNRs more closely than L1 or a pooled L2 does."""

    def distance(self, output: Tensor, target: Tensor) -> Tensor:
        return ((output - target).square().mean((1, 2, 3)) + 1e-8).sqrt().mean()


class KnownL1(LossTerm):
    """LaMa's L1: the error on the known pixels, averaged over all pixels. It is 0 under `composited=true`."""

    def forward(self, pair: Comparison) -> Tensor:
        return ((pair.output - pair.target).abs() * (1 - pair.mask)).mean()


class Extra(LossTerm):
    """The mean of one of the generator's extras, such as a KL divergence."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def forward(self, pair: Comparison) -> Tensor:
        if self.name not in pair.extras:
            raise InpaintlabError(f"The generator has no extra {self.name}. It has {', '.join(pair.extras) or 'none'}.")
        return pair.extras[self.name].float().mean()


class FeatureMatching(LossTerm):
    """pix2pixHD's: the distance between the discriminator's features of output and original, averaged over layers."""

    def __init__(self, squared: bool = False) -> None:
        super().__init__()
        self.squared = squared

    def forward(self, pair: Comparison) -> Tensor:
        fake, real = pair.discriminator(pair.output).features, pair.discriminator(pair.target).features
        if not fake:
            raise InpaintlabError("Feature matching needs a discriminator that returns features, such as pix2pixhd")
        return mean_of([_distance(output, target, self.squared) for output, target in zip(fake, real)])


def _distance(output: Tensor, target: Tensor, squared: bool) -> Tensor:
    error = output.float() - target.float()
    return (error.square() if squared else error.abs()).mean()


class Edge(LossTerm):
    """NDMAL's Eq. 12: L1 between unnormalised Sobel gradients."""

    def forward(self, pair: Comparison) -> Tensor:
        # kornia's Sobel copies its kernel to the device in each call, which a CUDA graph cannot hold.
        error = F.pad(pair.output - pair.target, (1, 1, 1, 1), mode="replicate")
        return (_sobel_down(error).abs().mean() + _sobel_down(error.mT).abs().mean()) / 2


def _sobel_down(padded: Tensor) -> Tensor:
    slope = padded[..., 2:, :] - padded[..., :-2, :]
    return slope[..., :-2] + 2 * slope[..., 1:-1] + slope[..., 2:]


class _FeatureTerm(LossTerm):
    def __init__(self, layers: Mapping[str, float], squared: bool = False, network: str | None = None) -> None:
        super().__init__()
        self.squared, self.feature_network = squared, network
        self.shares = {layer: share for layer, share in layers.items() if share}
        self.layers = tuple(self.shares)
        if not self.layers:
            raise InpaintlabError("A perceptual or style loss needs at least one layer")

    def distance(self, output: Tensor, target: Tensor) -> Tensor:
        return _distance(output, target, self.squared)

    def forward(self, pair: Comparison) -> Tensor:
        terms = (
            share * self.distance(pair.output_features[layer], pair.target_features[layer])
            for layer, share in self.shares.items()
        )
        return sum(terms, pair.output.new_zeros(()))


class Perceptual(_FeatureTerm):
    """MSWTN's Eq. 8 and NDMAL's Eq. 11: L1 between features, with a weight for each layer. LaMa's is `squared`."""


class Style(_FeatureTerm):
    """MSWTN's Eq. 9: the distance between Gram matrices divided by C·H·W."""

    def distance(self, output: Tensor, target: Tensor) -> Tensor:
        with full_precision(output.device):
            return (F.mse_loss if self.squared else F.l1_loss)(_gram(output), _gram(target))


class HoleStyle(_FeatureTerm):
    """Between Gram matrices over the hole. Features are normalised over their channels, so that layers count alike."""

    def forward(self, pair: Comparison) -> Tensor:
        total = pair.output.new_zeros(())
        for layer, share in self.shares.items():
            maps = pair.output_features[layer], pair.target_features[layer]
            weights = (maps[0].shape[1] * shrunk_like(maps[0], pair.mask)).sqrt()
            with full_precision(weights.device):
                total = total + share * self.distance(*(_gram(unit_channels(each) * weights) for each in maps))
        return total


def _gram(features: Tensor) -> Tensor:
    pixels = to_tokens(features).flatten(1, 2).float()
    return pixels.mT @ pixels / features[0].numel()
