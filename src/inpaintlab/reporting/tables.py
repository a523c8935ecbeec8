"""The report's tables, as plain cells that each format only has to escape."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
import yaml
from numpy.typing import NDArray

from inpaintlab.components import target_of
from inpaintlab.config.schema import Train, is_operational
from inpaintlab.errors import InpaintlabError
from inpaintlab.evaluation.cautions import cautions
from inpaintlab.images.sizes import size_label
from inpaintlab.metrics.names import higher_is_better
from inpaintlab.reporting.compute import compute_of
from inpaintlab.reporting.gather import Problem, Result
from inpaintlab.reporting.rows import Row
from inpaintlab.reporting.statistics import compare
from inpaintlab.reporting.variation import as_overrides, varied
from inpaintlab.storage.records import differences

PERCENT = ("p_ids", "u_ids")
TITLES = {"hole_psnr": "hole PSNR", "hole_l1": "hole L1", "p_ids": "P-IDS %", "u_ids": "U-IDS %"}

Section = tuple[str, str | None]  # A mask set, and one of its bands or None for all of it.


@dataclass
class Table:
    title: str
    note: str
    header: list[str]
    rows: list[list[str]] = field(default_factory=list)
    best: set[tuple[int, int]] = field(default_factory=set)


def _rises(metric: str, rows: Sequence[Row]) -> bool:
    """Whether higher is better. The rows share their protocol."""
    return higher_is_better(metric, rows[0].results[0].record["protocol"])


def title_of(metric: str, rows: Sequence[Row]) -> str:
    return f"{TITLES.get(metric, metric.upper().replace('_', '-'))} {'↑' if _rises(metric, rows) else '↓'}"


def _number(metric: str, value: float, sign: str = "") -> str:
    decimals = 2 if "psnr" in metric or metric in ("fid", "texture", *PERCENT) or metric.startswith("fd_") else 4
    return f"{value * (100 if metric in PERCENT else 1):{sign}.{decimals}f}"


def sections(rows: Sequence[Row]) -> dict[str, Section]:
    found: dict[str, Section] = {}
    for result in (result for row in rows for result in row.results):
        for name, mask_set in result.record["mask_sets"].items():
            found |= {f"{name} {band}": (name, band) for band in mask_set["bands"]} | {name: (name, None)}
    return found


def metrics_of(rows: Sequence[Row]) -> list[str]:
    return list({metric: None for row in rows for result in row.results for metric in result.record["metrics"]})


def group_of(result: Result, section: Section) -> dict[str, Any]:
    mask_set = result.record["mask_sets"].get(section[0], {"bands": {}})
    return {"n": 0, "metrics": {}} | (mask_set["bands"].get(section[1], {}) if section[1] else mask_set)


def seed_values(row: Row, section: Section, metric: str) -> NDArray:
    values = [group_of(result, section)["metrics"].get(metric) for result in row.results]
    return np.array([value for value in values if value is not None])


def images_in(row: Row, section: Section) -> int:
    return max(group_of(result, section)["n"] for result in row.results)


def _cautions(row: Row) -> list[str]:
    found = [caution for result in row.results for caution in cautions(result.record)]
    for scores in (result.per_image for result in row.results if result.per_image):
        if empty := np.count_nonzero((scores.cases.hole_ratios == 0) & ~np.isnan(scores.values.get("psnr", np.nan))):
            found.append(f"{empty:,} empty masks lift its means, so evaluate it again")
    return list(dict.fromkeys(found))


def summary_table(title: str, rows: Sequence[Row]) -> Table:
    metrics = metrics_of(rows)
    reasons = {name: why for row in rows for name, why in row.results[0].record["unavailable"].items()}
    notes = ["Mean ± standard deviation over seeds; n is the number of images."]
    notes += [f"{name} is not available: {why}." for name, why in reasons.items()]
    notes += [f"Flagged, {row.label}: {caution}." for row in rows for caution in _cautions(row)]
    table = Table(title, " ".join(notes), ["masks", "row", "seeds", "n", *(title_of(name, rows) for name in metrics)])
    for name, section in sections(rows).items():
        first = len(table.rows)
        table.rows += [[name, row.label, str(len(row.results)), str(images_in(row, section))] for row in rows]
        for metric in metrics:
            means = {}
            for position, row in enumerate(rows, start=first):
                values = seed_values(row, section, metric)
                spread = f" ± {_number(metric, values.std(ddof=1))}" if len(values) > 1 else ""
                spread += f" (of {len(values)})" if len(values) < len(row.results) else ""
                table.rows[position].append(_number(metric, values.mean()) + spread if len(values) else "n/a")
                if len(values):
                    means[position] = values.mean()
            if len(means) > 1:
                winner = (max if _rises(metric, rows) else min)(means, key=lambda position: means[position])
                table.best.add((winner, len(table.rows[winner]) - 1))
    return table


def settings_table(rows: Sequence[Row]) -> Table:
    """Of the rows that are networks."""
    networks = [row.results[0] for row in rows if row.results[0].record["evaluated"].get("parameters")]
    settings = [result.model.run.settings for result in networks if result.model.run]
    own = iter(varied([each.model_copy(update={"seed": 0}) for each in settings]))
    row_of = {id(row.results[0]): row for row in rows}
    note = (
        "Parameters and arithmetic are the generator's. Compute is the time of the training steps, with those of the "
        "run that it started from, averaged over the seeds. Each run's config.yaml has all its settings."
    )
    header = ["row", "parameters", "GMAC", "compute", "choices", "steps", "batch", "px", "optimizer", "losses"]
    header += ["also differs in", *(["notes"] if any(each.notes for each in settings) else [])]
    table = Table("Settings", note, header)
    for result in networks:
        cost = result.record["evaluated"]
        cells = _settings_cells(result.model.run.settings, next(own)) if result.model.run else []
        row = row_of[id(result)]
        notes = (each.model.run.settings.notes for each in row.results if each.model.run)
        cells += [" / ".join(dict.fromkeys(filter(None, notes)))] if "notes" in header and cells else []
        cells = [row.label, f"{cost['parameters']:,}", f"{cost['gmac']:.3g}", _compute_text(row), *cells]
        table.rows.append(cells + [""] * (len(header) - len(cells)))
    return table


def _compute_text(row: Row) -> str:
    spent = [compute for result in row.results if (compute := compute_of(result))]
    if len({compute.unit for compute in spent}) != 1:
        return ""
    return f"{np.mean([compute.minutes for compute in spent]):,.1f} {spent[0].unit}"


def _settings_cells(settings: Train, varying: dict[str, Any]) -> list[str]:
    choices, optimizer = {group: name for group, name in settings.labels.items() if name != "none"}, settings.optimizer
    weights = {name: term.weight for name, term in settings.losses.items()}
    weights["adversarial"] = settings.adversarial.weight if settings.adversarial else 0
    shown = (*settings.labels, "steps", "batch_size", "image_size", "optimizer.lr", "adversarial.weight")
    others = {key: value for key, value in varying.items() if key not in shown and not is_operational(key)}
    return [
        as_overrides(choices),
        f"{settings.steps:,}",
        f"{settings.batch_size:,}",
        size_label(settings.image_size),
        f"{target_of(optimizer).rpartition('.')[2]} {as_overrides({'lr': optimizer.get('lr')})}",
        as_overrides({name: weight for name, weight in weights.items() if weight}),
        as_overrides(others),
    ]


class Samples(NamedTuple):
    values: NDArray  # (seeds, cases), or (seeds, 1) for a metric of whole sets.
    cases: NDArray = np.zeros(0)


def _samples(row: Row, section: Section, metric: str, by_id: bool) -> Samples:
    """A row's values of one metric. Cases are paired by their pixels and mask, or else by name."""
    if not any(metric in each.record["intervals"] for result in row.results for each in (result, *result.repeats)):
        return Samples(seed_values(row, section, metric)[:, None])
    low, high = map(float, section[1].split("-")) if section[1] else (0.0, 1.0)
    cases: NDArray | None = None
    seeds: list[NDArray] = []
    for result in row.results:
        tables = (each.per_image for each in (result, *result.repeats) if each.per_image)
        if scores := next((table for table in tables if metric in table.values), None):
            keys, values = scores.scored(metric, section[0], (low, high), by_id)
            if len(keys):
                if cases is not None and not np.array_equal(keys, cases):
                    return Samples(np.zeros(0))
                cases, seeds = keys, [*seeds, values]
    return Samples(np.zeros(0)) if cases is None else Samples(np.array(seeds), cases)


def comparison_table(rows: Sequence[Row], baseline: Row) -> Table:
    metrics = metrics_of(rows)
    note = (
        "Row minus baseline, with the 95% interval from paired images and from seeds. With one seed a side, "
        "the interval leaves out the luck of training. No correction is made for the number of comparisons."
    )
    tables = [each.per_image for row in rows for result in row.results for each in (result, *result.repeats)]
    by_id = all(scores.cases.ids is not None for scores in tables if scores)
    table = Table(
        f"Compared with {baseline.label}", note, ["masks", "row", *(title_of(name, rows) for name in metrics)]
    )
    for name, section in sections(rows).items():
        reference = {metric: _samples(baseline, section, metric, by_id) for metric in metrics}
        for row in rows:
            if row is not baseline:
                cells = [
                    _verdict(metric, _samples(row, section, metric, by_id), reference[metric], _rises(metric, rows))
                    for metric in metrics
                ]
                table.rows.append([name, row.label, *cells])
    return table


def _verdict(metric: str, row: Samples, baseline: Samples, rises: bool) -> str:
    if not row.values.size or not baseline.values.size or not np.array_equal(row.cases, baseline.cases):
        return "n/a"
    difference = compare(row.values, baseline.values)
    if difference.margin is None:
        return f"{_number(metric, difference.mean, '+')} untested"
    word = "within noise" if difference.is_noise else "better" if (difference.mean > 0) == rises else "worse"
    return f"{_number(metric, difference.mean, '+')} ± {_number(metric, difference.margin)} {word}"


def protocol_table(protocols: dict[str, list[Row]]) -> Table:
    described = {key: rows[0].results[0].record["protocol"] for key, rows in protocols.items()}
    first = next(iter(described.values()))
    keys = sorted({key for protocol in described.values() for key in differences(first, protocol)})
    note = "Results under different protocols are not comparable, so each has its own tables. These differ:"
    return Table("Protocols", note, ["id", *keys], [[key, *(str(p[k]) for k in keys)] for key, p in described.items()])


def problem_table(problems: Sequence[Problem]) -> Table:
    rows = [[problem.folder.name, problem.state] for problem in problems]
    return Table("Failed or missing runs", "These are in no table.", ["run", "state"], rows)


def left_out_table(problems: Sequence[Problem]) -> Table:
    rows = [[str(problem.folder), problem.state] for problem in problems]
    return Table("Left out", "All else that was found is in the tables above.", ["folder", "what is left out"], rows)


def reported_tables(names: Sequence[str]) -> Iterator[Table]:
    known = yaml.safe_load((files(__package__) / "reported.yaml").read_bytes())
    for name in names:
        if name not in known:
            raise InpaintlabError(f"There is no paper's table named {name}. Choose from {', '.join(known)}.")
        table = known[name]
        note = "As reported by the paper: not reproduced here, and not under any protocol above."
        rows = [[masks, f"{row} (reported)", *map(str, values)] for masks, row, *values in table["rows"]]
        yield Table(table["title"], note, ["masks", "row", *table["metrics"]], rows)


def numbers(protocols: dict[str, list[Row]]) -> Iterator[list[Any]]:
    """Unrounded, one value a line."""
    yield ["protocol_id", "masks", "row", "metric", "mean", "deviation", "seeds", "n", "trained_on"]
    for key, rows in protocols.items():
        for name, section in sections(rows).items():
            for row in rows:
                for metric in metrics_of(rows):
                    values = seed_values(row, section, metric)
                    mean = float(values.mean()) if len(values) else None
                    deviation = float(values.std(ddof=1)) if len(values) > 1 else None
                    yield [
                        key,
                        name,
                        row.label,
                        metric,
                        mean,
                        deviation,
                        len(values),
                        images_in(row, section),
                        _trained_on(row),
                    ]


def _trained_on(row: Row) -> int | None:
    """Return the most among a row's seeds, or None unless each one's count is known."""
    records = [result.record for result in row.results]
    is_known = all(record.get("trained_on_is_complete") for record in records)
    return max((record["trained_on"] for record in records), default=None) if is_known else None
