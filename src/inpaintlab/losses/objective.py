"""The generator's weighted terms, over one shared VGG pass."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from inpaintlab.contracts import Comparison, LossTerm
from inpaintlab.features.classifiers import LayerFeatures
from inpaintlab.features.pretrained import Files


class Objective(nn.Module):
    def __init__(self, terms: Mapping[str, tuple[float, LossTerm]], vgg: str, pretrained: Files) -> None:
        super().__init__()
        self.weights = {name: weight for name, (weight, _) in terms.items()}
        self.terms = nn.ModuleDict({name: term for name, (_, term) in terms.items()})
        layers = {layer for term in self.terms.values() for layer in getattr(term, "layers", ())}
        self.features = LayerFeatures(vgg, layers, pretrained) if layers else None

    def forward(self, stages: tuple[Tensor, ...], target: Tensor, mask: Tensor) -> dict[str, Tensor]:
        """Each term, unweighted."""
        output_features, target_features = {}, {}
        if self.features is not None:
            output_features = self.features(stages[-1])
            with torch.no_grad():
                target_features = self.features(target)
        pair = Comparison(stages, target, mask, output_features, target_features)
        return {name: term(pair) for name, term in self.terms.items()}
