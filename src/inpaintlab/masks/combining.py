"""Samplers made from other samplers."""

from collections.abc import Callable, Sequence

import numpy as np

from inpaintlab.errors import InpaintlabError
from inpaintlab.images.holes import Hole

Sampler = Callable[[int, int, np.random.Generator], Hole]

PROBE_DRAWS, PROBE_HITS = 1500, 5
MAX_DRAWS = 50_000  # A band that passed the probe does not miss this often in any run's lifetime.


def hole_ratio(hole: Hole) -> float:
    return np.count_nonzero(hole) / hole.size


class Banded:
    """Redraws until low < hole ratio ≤ high."""

    def __init__(self, sampler: Sampler, band: Sequence[float]) -> None:
        if len(band) != 2 or not 0 <= band[0] < band[1] <= 1:
            raise InpaintlabError(f"A band of hole ratios is [low,high] within 0 and 1, not {list(band)}")
        if getattr(sampler, "paired", False):
            raise InpaintlabError("Masks paired with images cannot be limited to a band")
        self.sampler, self.low, self.high = sampler, band[0], band[1]
        self._probed: set[tuple[int, int]] = set()

    def __call__(self, height: int, width: int, rng: np.random.Generator) -> Hole:
        # A band that is only just reachable must fail now, not a week into the run.
        if (height, width) not in self._probed:
            self._draw(height, width, np.random.default_rng(0), PROBE_DRAWS, PROBE_HITS)
            self._probed.add((height, width))
        return self._draw(height, width, rng, MAX_DRAWS, 1)

    def _draw(self, height: int, width: int, rng: np.random.Generator, draws: int, hits: int) -> Hole:
        ratios = []
        for _ in range(draws):
            hole = self.sampler(height, width, rng)
            ratios.append(hole_ratio(hole))
            hits -= self.low < ratios[-1] <= self.high
            if not hits:
                return hole
        raise InpaintlabError(
            f"The band of hole ratios ({self.low}, {self.high}] cannot be met: {draws:,} masks at "
            f"{width}×{height} ran from {min(ratios):.3f} to {max(ratios):.3f}, and too few fell inside it"
        )


class Mixture:
    def __init__(self, regimes: Sequence[Sampler], weights: Sequence[float] | None = None) -> None:
        shares = np.ones(len(regimes)) if weights is None else np.array(weights, float)
        if shares.shape != (len(regimes),) or not shares.sum() > 0 or shares.min() < 0:
            raise InpaintlabError(
                f"A mixture of {len(regimes)} regimes needs as many weights, none negative, not {weights}"
            )
        self.regimes, self.shares = list(regimes), shares / shares.sum()

    @property
    def paired(self) -> bool:
        return any(getattr(regime, "paired", False) for regime in self.regimes)

    def __call__(self, height: int, width: int, rng: np.random.Generator) -> Hole:
        return choose_regime(self, rng)(height, width, rng)


def choose_regime(sampler: Sampler, rng: np.random.Generator) -> Sampler:
    """The regime that draws the next mask. A paired one needs the image, which only the caller knows."""
    while isinstance(sampler, Mixture):
        sampler = sampler.regimes[rng.choice(len(sampler.regimes), p=sampler.shares)]
    return sampler


def regimes_of(sampler: Sampler) -> list[Sampler]:
    """The plain samplers inside any mixtures and bands."""
    if isinstance(sampler, Mixture):
        return [regime for member in sampler.regimes for regime in regimes_of(member)]
    return regimes_of(sampler.sampler) if isinstance(sampler, Banded) else [sampler]
