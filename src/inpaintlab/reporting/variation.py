"""The settings in which runs differ, as overrides would name them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from inpaintlab.config.schema import Train
from inpaintlab.storage.records import flatten

# Where a run lies, and what only one of its starts was told.
INCIDENTAL = ("labels", "size", "run_dir", "runs", "restart", "study", "allow_changed", "name", "notes")

Settings = Mapping[str, Any]


def varied(runs: Sequence[Train]) -> list[dict[str, Any]]:
    """For each run, its value of each choice or key that varies. What only follows from a choice is left out."""
    flats = [{key: value for key, value in flatten(run.model_dump()) if not key.startswith(INCIDENTAL)} for run in runs]
    labels = [run.labels for run in runs]
    alike = defaultdict(list)
    for flat, label in zip(flats, labels):
        alike[str(label)].append(flat)
    groups = _differing(labels)
    keys = dict.fromkeys(_differing([{"seed": run.seed} for run in runs]))
    for members in alike.values():
        differing = _differing(members)
        keys |= {key: None for key in differing if not _follows_from_a_choice(key, differing)}
    return [
        {group: label.get(group) for group in groups} | {key: flat[key] for key in keys if key in flat}
        for flat, label in zip(flats, labels)
    ]


def _differing(flats: Sequence[Settings]) -> list[str]:
    keys = dict.fromkeys(key for flat in flats for key in flat)
    return [key for key in keys if any(flat.get(key) != flats[0].get(key) for flat in flats)]


def _follows_from_a_choice(key: str, differing: Sequence[str]) -> bool:
    """Another protocol or another class brings other keys."""
    choices = [other for other in differing if other.endswith("._target_") or other == "protocol.name"]
    return any(key != choice and key.startswith(choice.rpartition(".")[0] + ".") for choice in choices)


def as_overrides(values: Mapping[str, Any]) -> str:
    return " ".join(f"{key.removesuffix('._target_')}={_shown(key, value)}" for key, value in values.items())


def _shown(key: str, value: Any) -> str:
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, float):
        return f"{value:.6g}"
    return str(value).rpartition(".")[2] if key.endswith("._target_") else str(value).replace(", ", ",")
