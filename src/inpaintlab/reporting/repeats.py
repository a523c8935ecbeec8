"""Counting each result once, however often it was scored or copied."""

import math
from collections.abc import Sequence
from typing import Any

from inpaintlab.reporting.distinctions import distinctions
from inpaintlab.reporting.gather import Problem, Result
from inpaintlab.storage.records import digest

OTHER_DEVICE, OTHER_BATCHES = 1e-3, 2e-6  # How far one model's means may then lie apart.


def without_repeats(results: Sequence[Result]) -> tuple[list[Result], list[Problem]]:
    """`results` share a protocol. A repeat's further metrics and bands go to the result that is kept."""
    _align_mask_sets(results)
    groups: list[list[Result]] = []
    for result in results:
        if group := next((group for group in groups if _is_repeat(result, group[0])), None):
            group.append(result)
        else:
            groups.append([result])
    kept, left_out = [], []
    for group in groups:
        first, *repeats = sorted(
            group, key=lambda result: (not result.is_of_its_run, not result.name, not result.model.run)
        )
        for repeat in repeats:
            _add_missing(first.record, {key: repeat.record[key] for key in ("metrics", "mask_sets", "unavailable")})
            left_out.append(Problem(repeat.folder, f"counted once, with the same result in {first.folder}"))
        first.repeats = repeats
        kept.append(first)
    return kept, left_out


def _is_repeat(result: Result, other: Result) -> bool:
    ours, theirs = result.model, other.model
    if ours.run and theirs.run and (ours.run.recipe != theirs.run.recipe or result.seed != other.seed):
        return False  # A setting that turned out to change nothing is a finding.
    if ours.digest and theirs.digest:
        return ours.digest == theirs.digest and _agree(result, other, OTHER_DEVICE)
    if ours.run and theirs.run and ours.step is not None and ours.step == theirs.step:
        return not distinctions(ours, theirs) and _agree(result, other, OTHER_DEVICE)
    same_kind = result.record["evaluated"]["kind"] == other.record["evaluated"]["kind"]
    return same_kind and bool(_shared_metrics(result, other)) and _agree(result, other, OTHER_BATCHES)


def _shared_metrics(result: Result, other: Result) -> set[str]:
    return set(result.record["intervals"]) & set(other.record["intervals"])


def _agree(result: Result, other: Result, tolerance: float) -> bool:
    ours, theirs = result.record["metrics"], other.record["metrics"]
    names = _shared_metrics(result, other)
    return all(math.isclose(ours[name], theirs[name], rel_tol=tolerance, abs_tol=tolerance) for name in names)


def _add_missing(kept: dict[str, Any], other: dict[str, Any]) -> None:
    for key, value in other.items():
        if isinstance(kept.setdefault(key, value), dict) and kept[key] is not value:
            _add_missing(kept[key], value)


def _align_mask_sets(results: Sequence[Result]) -> None:
    """The same masks may be `large` in one result and `given` in another. All take the first result's name."""
    names: dict[str, str] = {}
    for result in results:
        sets, scores, renamed = result.record["mask_sets"], result.per_image, {}
        for name in sets:
            contents = "all" if len(sets) == 1 else name
            if len(sets) > 1 and scores and scores.cases.ids is not None:
                contents = digest(scores.cases.ids[scores.cases.members(name, by_id=True)].tobytes())
            renamed[name] = names.setdefault(contents, name)
        if len(set(renamed.values())) == len(sets):
            result.record["mask_sets"] = {renamed[name]: group for name, group in sets.items()}
            if scores:
                scores.own_names = {new: own for own, new in renamed.items()}
