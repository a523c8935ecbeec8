"""Grouping results: by protocol, then into labelled rows over seeds."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from inpaintlab.reporting.gather import Result
from inpaintlab.storage.records import digest
from inpaintlab.storage.run_folder import differences


@dataclass(frozen=True)
class Row:
    label: str
    results: list[Result]


def by_protocol(results: Sequence[Result]) -> dict[str, list[Row]]:
    grouped: dict[str, dict[str, dict[Any, Result]]] = defaultdict(lambda: defaultdict(dict))
    for result in results:
        # A run that was scored twice is still one seed.
        repeat = result.settings["seed"] if result.settings else result.record["evaluated"]["source"]
        grouped[result.record["protocol_id"]][digest(result.treatment)].setdefault(repeat, result)
    tables = {}
    for protocol_id, treatments in grouped.items():
        members = [list(seeds.values()) for seeds in treatments.values()]
        tables[protocol_id] = [
            Row(label, seeds) for label, seeds in zip(_labels([seeds[0] for seeds in members]), members)
        ]
    return tables


def _labels(firsts: list[Result]) -> list[str]:
    """The model, the choices that vary, and then any settings that still tell two rows apart."""
    choices = [result.settings["labels"] for result in firsts if result.settings and "name" not in result.treatment]
    varying = [group for group in (choices[0] if choices else ()) if len({labels[group] for labels in choices}) > 1]

    def short(result: Result) -> str:
        if "name" in result.treatment or not result.settings:
            return result.record["evaluated"].get("name") or Path(result.treatment["name"]).name
        labels = result.settings["labels"]
        named = [f"{group}={labels[group]}" for group in varying if group != "model" and labels[group] != "none"]
        return " ".join([labels["model"], *named])

    shorts = [short(result) for result in firsts]
    labels = []
    for result, name in zip(firsts, shorts):
        twins = [other for other, same in zip(firsts, shorts) if same == name]
        keys = sorted({key for other in twins for key in differences(twins[0].treatment, other.treatment)})
        labels.append(" ".join([name, *(f"{key}={result.treatment.get(key)}" for key in keys)]))
    return labels
