"""What `train` and `evaluate` share around the evaluator."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from inpaintlab.commands.builders import mask_sampler
from inpaintlab.config.schema import Protocol
from inpaintlab.data import audit
from inpaintlab.errors import InpaintlabError
from inpaintlab.evaluation.cases import GivenMasks
from inpaintlab.evaluation.cautions import cautions
from inpaintlab.images.decoding import UnreadableImage
from inpaintlab.images.listing import Listing
from inpaintlab.masks import MaskFolder, Mixture, Sampler
from inpaintlab.masks.combining import regimes_of

POLARITY_DRAWS, POLARITY_SIDE = 64, 128


def mask_sets(protocol: Protocol, images: Listing) -> dict[str, Sampler]:
    """A run's paired masks stand in for the protocol's, if each of the images has one."""
    sets = {name: _for_images(mask_sampler(part), images) for name, part in protocol.masks.items()}
    if not isinstance(protocol.own_masks, dict):
        return sets
    own = _for_images(mask_sampler(protocol.own_masks), images)
    try:
        if isinstance(own, GivenMasks):
            own.partners.require_all(images)
    except InpaintlabError as error:
        print(f"warning: {error}. Validation uses the masks {', '.join(sets)} instead.", file=sys.stderr)
        return sets
    return sets | {"folder": own} if "folder" in sets else {"given": own}


def _for_images(sampler: Sampler, images: Listing) -> Sampler:
    if isinstance(sampler, Mixture) and sampler.paired:
        return Mixture([_for_images(regime, images) for regime in sampler.regimes], sampler.shares.tolist())
    if isinstance(sampler, MaskFolder) and sampler.paired:
        return GivenMasks(sampler.partners(images.folder.name), sampler.hole)
    return sampler


def inverted_masks(samplers: Iterable[Sampler], key: str) -> list[str]:
    """A message for each set of files that looks inverted. `key` is the setting that mends it."""
    problems = []
    for regime in (regime for sampler in samplers for regime in regimes_of(sampler)):
        rng, holes = np.random.default_rng(0), []
        for _ in range(POLARITY_DRAWS if isinstance(regime, (MaskFolder, GivenMasks)) else 0):
            with suppress(UnreadableImage):
                holes.append(audit.HoleSummary.of(regime(POLARITY_SIDE, POLARITY_SIDE, rng)))
        problems += audit.polarity_problems(holes, key) if holes else []
    return problems


def print_results(results: dict[str, Any], folder: Path) -> None:
    groups: dict[str, Any] = {}
    for name, mask_set in results["mask_sets"].items():
        groups |= {name: mask_set} | {f"{name} {band}": group for band, group in mask_set["bands"].items()}
    for name, group in groups.items():
        values = [
            f"{metric} {'n/a' if value is None else f'{value:.4g}'}" for metric, value in group["metrics"].items()
        ]
        print("  ".join([f"{name} (n={group['n']:,})", *values]))
    for metric, reason in results["unavailable"].items():
        print(f"{metric} is not available: {reason}")
    for caution in cautions(results):
        print(f"warning: {caution}", file=sys.stderr)
    print(f"Results: {folder / 'results.json'} (protocol {results['protocol_id']})", flush=True)
