"""The networks behind a list of metrics."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from inpaintlab.builders import build
from inpaintlab.components import targets_in
from inpaintlab.config.schema import Protocol
from inpaintlab.errors import InpaintlabError, naming
from inpaintlab.features.embeddings import DINOv2, Inception
from inpaintlab.features.pretrained import Files, weights_id
from inpaintlab.metrics import names
from inpaintlab.metrics.distribution import compare_sets
from inpaintlab.metrics.lpips import LPIPS
from inpaintlab.metrics.pixel import pixel_metrics
from inpaintlab.metrics.texture import HoleVectors
from inpaintlab.outputs import described
from inpaintlab.randomness import seeded
from inpaintlab.runs.code import CodeReader, loaded_copies
from inpaintlab.storage.records import digest

EMBEDDINGS = {"inception": Inception, "dinov2": DINOv2}


class Extra(NamedTuple):
    """A metric of the user's: `(output, target, mask) -> (B,)`, or one with `features` and `compare`."""

    metric: Any
    settings: dict[str, Any]
    code: str = ""  # Its fingerprint.

    @property
    def is_over_sets(self) -> bool:
        return hasattr(self.metric, "compare")


class Scorers(nn.Module):
    """Loads every network at once, so that missing weights show before any work is done."""

    def __init__(self, metrics: Sequence[str], pretrained: Files, extras: Mapping[str, Extra] | None = None) -> None:
        super().__init__()
        self.metrics, self.extras = list(metrics), extras or {}
        self.lpips = nn.ModuleDict(
            {name: LPIPS(names.LPIPS[name], pretrained) for name in metrics if name in names.LPIPS}
        )
        networks = sorted({names.DISTRIBUTION[name] for name in metrics if name in names.DISTRIBUTION})
        self.embeddings = nn.ModuleDict({name: EMBEDDINGS[name](pretrained) for name in networks})
        self.weight_ids = {name: weights_id(network) for name, network in {**self.lpips, **self.embeddings}.items()}
        self.hole_vectors = HoleVectors(pretrained) if "texture" in metrics else None
        if self.hole_vectors and "lpips_vgg" not in metrics:  # LPIPS's id covers the same weights.
            self.weight_ids["texture"] = weights_id(self.hole_vectors)
        self.extra_sets = [name for name, extra in self.extras.items() if extra.is_over_sets]
        self.extra_networks = nn.ModuleList()
        for name, (metric, settings, code) in self.extras.items():
            is_network = isinstance(metric, nn.Module)
            self.extra_networks.extend([metric.eval()] if is_network else [])
            self.weight_ids[name] = digest([settings, code, weights_id(metric) if is_network else None])

    def paired(self, output: Tensor, target: Tensor, mask: Tensor) -> dict[str, list[float]]:
        values = pixel_metrics(output, target, mask, self.metrics)
        values |= {name: lpips(output, target) for name, lpips in self.lpips.items()}
        for name, extra in self.extras.items():
            if not extra.is_over_sets:
                values[name] = self._call(name, extra.metric, (1, "a value"), output, target, mask)
        return {name: value.tolist() for name, value in values.items()}

    def features(self, name: str, images: Tensor, mask: Tensor) -> NDArray:
        """Of one of `extra_sets`."""
        with naming(f"The metric {name}"):
            method = self.extras[name].metric.features
        return self._call(name, method, (2, "a vector"), images, mask).float().numpy(force=True).copy()

    def compare(self, source: str, real: NDArray, filled: NDArray) -> dict[str, float | str]:
        """The metrics on the features of a network or of one of `extra_sets`. Text says why one has no value."""
        if source in self.extra_sets:
            with naming(f"The metric {source}"):
                value = float(self.extras[source].metric.compare(real, filled))
            return {source: value if np.isfinite(value) else f"it is {value} on {len(real):,} images"}
        values = compare_sets(real, filled, [name for name in self.metrics if names.DISTRIBUTION.get(name) == source])
        title = self.embeddings[source].title
        return {f"fd_{title}" if name == "fd_dinov2" else name: value for name, value in values.items()}

    def _call(self, name: str, method: Any, expected: tuple[int, str], *inputs: Tensor) -> Tensor:
        with naming(f"The metric {name}"):
            answer = method(*(tensor.clone() for tensor in inputs))  # The other metrics read them too.
            values = torch.as_tensor(answer)
        if values.ndim != expected[0] or len(values) != len(inputs[0]):
            raise InpaintlabError(
                f"The metric {name} must return {expected[1]} for each of the {len(inputs[0])} images, "
                f"and returned {described(values)}"
            )
        if not values[inputs[-1].flatten(1).any(1).to(values.device)].isfinite().all():  # Empty masks are left out.
            raise InpaintlabError(f"The metric {name} is not finite for some image")
        return values


def build_scorers(metrics: Sequence[str], protocol: Protocol, pretrained: Any) -> Scorers:
    """Load what some metrics need. They may include the protocol's extra ones."""
    extras = {}
    for name, entry in (protocol.extra_metrics or {}).items():
        if name in metrics:
            with seeded([0]):
                metric = build(entry.component, f"protocol.extra_metrics.{name}")
            code = CodeReader(loaded_copies()).fingerprint(targets_in(entry.component))
            extras[name] = Extra(metric, entry.model_dump(), code)
    return Scorers(metrics, pretrained, extras)
