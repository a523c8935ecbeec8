"""What `train` and `evaluate` share around the evaluator."""

import sys
from pathlib import Path
from typing import Any

from inpaintlab.commands.builders import mask_sampler
from inpaintlab.config.schema import Protocol
from inpaintlab.evaluation.cases import Cases
from inpaintlab.images.listing import Listing
from inpaintlab.storage.records import abridge


def build_cases(protocol: Protocol, images: Listing, size: int | None) -> Cases:
    return Cases(images, {name: mask_sampler(part) for name, part in protocol.masks.items()}, size, protocol.seed)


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
    if results["flagged"]:
        print(
            f"warning: the known pixels of {len(results['flagged']):,} predictions differ greatly from the original. "
            f"Were they made with another mask or polarity? {abridge(results['flagged'])}",
            file=sys.stderr,
        )
    print(f"Results: {folder / 'results.json'} (protocol {results['protocol_id']})", flush=True)
