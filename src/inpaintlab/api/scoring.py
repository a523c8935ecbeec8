"""What `train` and `evaluate` share around the evaluator."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from inpaintlab.data import audit
from inpaintlab.evaluation.cases import GivenMasks, ItemMasks
from inpaintlab.evaluation.cautions import cautions
from inpaintlab.images.decoding import UnreadableImage
from inpaintlab.masks import MaskFolder, Sampler
from inpaintlab.masks.combining import regimes_of

log = logging.getLogger(__name__)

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
    """What says which part of a protocol's masks is the hole."""
    is_datasets = any(isinstance(masks, ItemMasks) for masks in mask_sets)
    return "dataset.hole" if is_datasets else "`hole` in the protocol's mask file"


def log_results(results: dict[str, Any], folder: Path) -> None:
    groups: dict[str, Any] = {}
    for name, mask_set in results["mask_sets"].items():
        groups |= {name: mask_set} | {f"{name} {band}": group for band, group in mask_set["bands"].items()}
    for name, group in groups.items():
        values = [
            f"{metric} {'n/a' if value is None else f'{value:.4g}'}" for metric, value in group["metrics"].items()
        ]
        log.info("  ".join([f"{name} (n={group['n']:,})", *values]))
    for metric, reason in results["unavailable"].items():
        log.info(f"{metric} is not available: {reason}")
    for caution in cautions(results):
        log.warning(caution)
    log.info(f"Results: {folder / 'results.json'} (protocol {results['protocol_id']})")
