"""The generator's weighted terms, over one shared pass of each feature network."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from torch import Tensor, nn

from inpaintlab.contracts import Comparison, Frozen, LossTerm, no_discriminator
from inpaintlab.features import feature_network
from inpaintlab.features.pretrained import Files
from inpaintlab.outputs import Generated, Scores

RECIPES_STAGES = 2  # The weights in the recipes are those for the papers' two stages.


Features = dict[str, dict[str, Tensor]]  # By network and layer


class FeatureNetworks(nn.ModuleDict):
    """`picture -> Features`, from one pass of each frozen network."""

    def forward(self, picture: Tensor) -> Features:
        return {name: network(picture) for name, network in self.items()}


class Objective(nn.Module):
    """The generator's loss terms and their weights.

    Args:
        sums_stages: Whether each stage adds a whole term, however many there are.
        other_readers: Further modules that name a `feature_network` and its `layers`, and share the terms' passes.
    """

    def __init__(
        self,
        terms: Mapping[str, tuple[float, LossTerm]],
        vgg: str,
        pretrained: Files,
        sums_stages: bool = False,
        other_readers: Sequence[nn.Module] = (),
    ) -> None:
        super().__init__()
        self.weights, self.sums_stages = {name: weight for name, (weight, _) in terms.items()}, sums_stages
        self.terms = nn.ModuleDict({name: term for name, (_, term) in terms.items()}).requires_grad_(False)
        self.vgg = vgg
        layers: dict[str, set[str]] = defaultdict(set)
        for reader in (*self.terms.values(), *other_readers):
            layers[self._network_of(reader)].update(getattr(reader, "layers", ()))
        self.features = FeatureNetworks(
            {name: Frozen(feature_network(name, wanted, pretrained)) for name, wanted in layers.items() if wanted}
        )

    def _network_of(self, reader: nn.Module) -> str:
        return getattr(reader, "feature_network", None) or self.vgg

    def forward(
        self,
        generated: Generated,
        target: Tensor,
        mask: Tensor,
        discriminator: Callable[[Tensor], Scores] = no_discriminator,
        features: tuple[Features, Features] | None = None,
    ) -> dict[str, Tensor]:
        """Compute each term, unweighted. `features` may hold those of the output and of the target."""
        pairs = self.comparisons(generated, target, mask, discriminator, features)
        return {name: term(pairs[name]) for name, term in self.terms.items()}

    def comparisons(
        self,
        generated: Generated,
        target: Tensor,
        mask: Tensor,
        discriminator: Callable[[Tensor], Scores],
        features: tuple[Features, Features] | None = None,
    ) -> dict[str, Comparison]:
        """What each term sees."""
        stages, extras = generated
        of_output, of_target = features or (self.features(stages[-1]), self.features(target))
        stage_weight = 1.0 if self.sums_stages else RECIPES_STAGES / len(stages)
        shared = extras, discriminator, stage_weight
        networks = {name: self._network_of(term) for name, term in self.terms.items()}
        return {
            name: Comparison(stages, target, mask, of_output.get(network, {}), of_target.get(network, {}), *shared)
            for name, network in networks.items()
        }
