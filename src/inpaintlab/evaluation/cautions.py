"""What a reader must know about a result before trusting it, in the same words in the terminal and in a report."""

from collections.abc import Iterator, Mapping
from typing import Any

from inpaintlab.storage.records import abridge


def cautions(results: Mapping[str, Any]) -> Iterator[str]:
    is_complete = results.get("trained_on_is_complete", True)
    if count := results.get("trained_on") or results.get("trained_on_at_least"):
        least = "" if is_complete else "at least "
        yield f"the model was trained on {least}{count:,} of the {results['n']:,} scored images"
    elif not is_complete:
        yield "the model's training images are not all known, so it may have been trained on some of the scored ones"
    if count := results.get("empty_masks"):
        yield f"{count:,} empty masks are left out"
    if count := results.get("resized_answers"):
        yield f"{count:,} answers had another size than their images, and were resized"
    unchanged = results.get("same_as_original", [])
    if unchanged:
        yield f"{len(unchanged):,} predictions are identical to the original inside the hole: {abridge(unchanged)}"
    if results["flagged"] and results["flagged"] != unchanged:
        yield (
            f"the known pixels of {len(results['flagged']):,} predictions differ greatly from the original, as if they "
            f"were made with another mask or polarity: {abridge(results['flagged'])}"
        )
