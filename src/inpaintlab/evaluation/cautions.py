"""What a reader must know about a result before trusting it, in the same words in the terminal and in a report."""

from collections.abc import Iterator, Mapping
from typing import Any

from inpaintlab.storage.records import abridge


def cautions(results: Mapping[str, Any]) -> Iterator[str]:
    if count := results.get("trained_on"):
        yield f"the model was trained on {count:,} of the {results['n']:,} scored images"
    if results.get("trained_on_is_complete") is False:
        yield "not all of the model's training images are known, so some may be among the scored ones"
    if count := results.get("empty_masks"):
        yield f"{count:,} empty masks are left out"
    unchanged = results.get("same_as_original", [])
    if unchanged:
        yield f"{len(unchanged):,} predictions are identical to the original inside the hole: {abridge(unchanged)}"
    if results["flagged"] and results["flagged"] != unchanged:
        yield (
            f"the known pixels of {len(results['flagged']):,} predictions differ greatly from the original, as if they "
            f"were made with another mask or polarity: {abridge(results['flagged'])}"
        )
