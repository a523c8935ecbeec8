"""Grouping results: by protocol, then into labelled rows over seeds."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from inpaintlab.reporting.distinctions import Distinctions, distinctions, stage
from inpaintlab.reporting.gather import Problem, Result
from inpaintlab.reporting.repeats import without_repeats
from inpaintlab.reporting.variation import as_overrides


@dataclass(frozen=True)
class Row:
    label: str
    results: list[Result]


def by_protocol(results: Sequence[Result]) -> tuple[dict[str, list[Row]], list[Problem]]:
    """The rows of each protocol, and the results that repeat one of theirs."""
    grouped = defaultdict(list)
    for result in results:
        grouped[result.record["protocol_id"]].append(result)
    tables, left_out = {}, []
    for protocol_id, members in grouped.items():
        distinct, repeats = without_repeats(members)
        rows = _seeds(distinct)
        tables[protocol_id] = [Row(label, seeds) for label, seeds in zip(_labels(rows), rows)]
        left_out += repeats
    return tables, left_out


def _seeds(results: list[Result]) -> list[list[Result]]:
    rows: list[list[Result]] = []
    # The runs' own results choose first, so that no evaluation takes the place of one.
    for result in sorted(results, key=lambda result: not result.is_of_its_run):
        if row := next((row for row in rows if all(_are_seeds(result, other) for other in row)), None):
            row.append(result)
        else:
            rows.append([result])
    order = {id(result): number for number, result in enumerate(results)}
    return sorted(rows, key=lambda row: order[id(row[0])])


def _are_seeds(result: Result, other: Result) -> bool:
    if result.name != other.name or (result.seed is not None and result.seed == other.seed):
        return False
    if result.name:  # The user says so.
        return True
    ours, theirs = result.model.run, other.model.run
    return bool(ours and theirs and ours.recipe == theirs.recipe and not distinctions(result.model, other.model))


def _labels(rows: list[list[Result]]) -> list[str]:
    """Each row's `name` or else its model and the choices that vary, then whatever still tells two rows apart."""
    firsts = [row[0] for row in rows]
    choices = [result.model.run.settings.labels for result in firsts if result.model.run and not result.name]
    varying = [group for group in (choices[0] if choices else ()) if len({labels.get(group) for labels in choices}) > 1]

    def short(result: Result) -> str:
        if result.name or not result.model.run:
            return result.name or Path(result.model.source).name
        labels = result.model.run.settings.labels
        named = [
            f"{group}={labels.get(group)}" for group in varying if group != "model" and labels.get(group) != "none"
        ]
        return " ".join([result.model.run.settings.model_name, *named])

    def named(row: list[Result]) -> str:
        names = (result.name or (result.model.run.settings.name if result.model.run else None) for result in row)
        return " / ".join(dict.fromkeys(filter(None, names)))

    shorts, labels = [named(row) or short(row[0]) for row in rows], []
    for result, name in zip(firsts, shorts):
        twins = [other for other, same in zip(firsts, shorts) if same == name and other is not result]
        marks = {key: value for key, value in sorted(_marks(result, twins).items()) if value is not None}
        labels.append(f"{name} {as_overrides(marks)}".strip())
    counts = Counter(labels)
    return [label if counts[label] == 1 else f"{label} in {result.folder}" for label, result in zip(labels, firsts)]


def _marks(result: Result, twins: list[Result]) -> Distinctions:
    model, marks = result.model, {}
    if not model.run:
        return {}
    if not result.name and stage(model) != {"steps": model.run.settings.steps}:  # Not the run's final weights
        marks = {"weights": stage(model)["weights"]} if "weights" in stage(model) else stage(model)
    for other in twins:
        if other.model.run:
            marks |= distinctions(model, other.model)
    return marks
