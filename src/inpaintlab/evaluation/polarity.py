"""Noticing mask files that look inverted."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from inpaintlab.data import audit
from inpaintlab.evaluation.cases import GivenMasks, ItemMasks
from inpaintlab.images.decoding import UnreadableImage
from inpaintlab.masks import MaskFolder, Sampler
from inpaintlab.masks.combining import regimes_of

POLARITY_DRAWS, POLARITY_SIDE = 64, 128


def inverted_masks(samplers: Iterable[Sampler], key: str) -> list[str]:
    """A message for each set of files that looks inverted. `key` is the setting that mends it."""
    problems = []
    for regime in (regime for sampler in samplers for regime in regimes_of(sampler)):
        rng, holes = np.random.default_rng(0), []
        for _ in range(POLARITY_DRAWS if isinstance(regime, (MaskFolder, GivenMasks, ItemMasks)) else 0):
            with suppress(UnreadableImage):
                holes.append(audit.HoleSummary.of(regime(POLARITY_SIDE, POLARITY_SIDE, rng)))
        problems += audit.polarity_problems(holes, key) if holes else []
    return problems


def hole_setting(mask_sets: Iterable[Sampler]) -> str:
    """The name of the setting that says which part of a protocol's masks is the hole."""
    is_datasets = any(isinstance(masks, ItemMasks) for masks in mask_sets)
    return "dataset.hole" if is_datasets else "`hole` in the protocol's mask file"
