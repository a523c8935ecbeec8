"""The generator's weighted terms, over one shared pass of each feature network."""

from collections import defaultdict
from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

from inpaintlab.contracts import Comparison, Frozen, LossTerm, no_discriminator
from inpaintlab.features import feature_network
from inpaintlab.features.pretrained import Files
from inpaintlab.outputs import Generated, Scores

RECIPES_STAGES = 2  # The weights in the recipes are those for the papers' two stages.


class Objective(nn.Module):
    """With `sums_stages`, each stage adds a whole term, however many there are."""

    def __init__(
        self, terms: Mapping[str, tuple[float, LossTerm]], vgg: str, pretrained: Files, sums_stages: bool = False
    ) -> None:
        super().__init__()
        self.weights, self.sums_stages = {name: weight for name, (weight, _) in terms.items()}, sums_stages
        self.terms = nn.ModuleDict({name: term for name, (_, term) in terms.items()}).requires_grad_(False)
        self.network_of = {name: getattr(term, "feature_network", None) or vgg for name, term in self.terms.items()}
        layers: dict[str, set[str]] = defaultdict(set)
        for name, term in self.terms.items():
            layers[self.network_of[name]].update(getattr(term, "layers", ()))
        self.features = nn.ModuleDict(
            {name: Frozen(feature_network(name, wanted, pretrained)) for name, wanted in layers.items() if wanted}
        )

    def forward(
        self,
        generated: Generated,
        target: Tensor,
        mask: Tensor,
        discriminator: Callable[[Tensor], Scores] = no_discriminator,
    ) -> dict[str, Tensor]:
        """Each term, unweighted."""
        pairs = self.comparisons(generated, target, mask, discriminator)
        return {name: term(pairs[name]) for name, term in self.terms.items()}

    def comparisons(
        self, generated: Generated, target: Tensor, mask: Tensor, discriminator: Callable[[Tensor], Scores]
    ) -> dict[str, Comparison]:
        """For each term."""
        stages, extras = generated
        of_output = {name: network(stages[-1]) for name, network in self.features.items()}
        with torch.no_grad():
            of_target = {name: network(target) for name, network in self.features.items()}
        stage_weight = 1.0 if self.sums_stages else RECIPES_STAGES / len(stages)
        shared = extras, discriminator, stage_weight
        return {
            name: Comparison(stages, target, mask, of_output.get(network, {}), of_target.get(network, {}), *shared)
            for name, network in self.network_of.items()
        }
