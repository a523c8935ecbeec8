"""The networks behind a list of metrics."""

from collections.abc import Sequence

from torch import Tensor, nn

from inpaintlab.features.embeddings import DINOv2, Inception
from inpaintlab.features.pretrained import Files, weights_id
from inpaintlab.metrics import names
from inpaintlab.metrics.lpips import LPIPS
from inpaintlab.metrics.pixel import pixel_metrics

EMBEDDINGS = {"inception": Inception, "dinov2": DINOv2}


class Scorers(nn.Module):
    """Loads every network at once, so that missing weights show before any work is done."""

    def __init__(self, metrics: Sequence[str], pretrained: Files) -> None:
        super().__init__()
        self.metrics = list(metrics)
        self.lpips = nn.ModuleDict(
            {name: LPIPS(names.LPIPS[name], pretrained) for name in metrics if name in names.LPIPS}
        )
        networks = sorted({names.DISTRIBUTION[name] for name in metrics if name in names.DISTRIBUTION})
        self.embeddings = nn.ModuleDict({name: EMBEDDINGS[name](pretrained) for name in networks})
        self.weight_ids = {name: weights_id(network) for name, network in {**self.lpips, **self.embeddings}.items()}

    def paired(self, output: Tensor, target: Tensor, mask: Tensor) -> dict[str, list[float]]:
        values = pixel_metrics(output, target, mask, self.metrics)
        values |= {name: lpips(output, target) for name, lpips in self.lpips.items()}
        return {name: value.tolist() for name, value in values.items()}

    def set_metrics(self, network: str) -> dict[str, str]:
        """The metrics on one network's features, each with the name it is reported under."""
        return {
            name: f"fd_{self.embeddings[network].title}" if name == "fd_dinov2" else name
            for name in self.metrics
            if names.DISTRIBUTION.get(name) == network
        }
