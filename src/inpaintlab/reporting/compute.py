"""What a result's weights cost to train."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from inpaintlab.errors import InpaintlabError
from inpaintlab.reporting.gather import Result
from inpaintlab.runs.record import Model, run_at
from inpaintlab.storage.records import read_record
from inpaintlab.storage.tables import read_table


class Compute(NamedTuple):
    minutes: float
    unit: str


def compute_of(result: Result) -> Compute | None:
    """None unless every step was timed, those of earlier stages too, and on one kind of device."""
    source = str(result.folder) if result.is_of_its_run else result.model.source
    with suppress(InpaintlabError, LookupError, TypeError, ValueError, ZeroDivisionError):  # It may be damaged or gone.
        return _compute(result.model, source, result.folder)
    return None


def _compute(model: Model, source: str, beside: Path) -> Compute | None:
    if not (model.run and (folder := run_at(source, beside))):
        return None
    settings, starts = model.run.settings, read_record(folder.path / "provenance.json")["starts"]
    last, done, seconds, units = model.step or settings.steps, 0, 0.0, set()
    for row in read_table(folder.path / "timing.csv"):
        if done < last:
            start = [start for start in starts if start["step"] < int(row["step"])][-1]
            hardware, steps = start["hardware"], min(last, int(row["step"])) - done
            ranks = start.get("ranks") or settings.world_size
            at_work = ranks * (1 if hardware["gpu"] else hardware["threads"])
            seconds += at_work * steps * settings.batch_size / float(row["images_per_second"])
            units.add("GPU-minutes" if hardware["gpu"] else "core-minutes")
            done += steps
    if done < last or len(units) != 1:
        return None
    own = Compute(seconds / 60, units.pop())
    if not model.run.start:
        return own
    earlier = _compute(model.run.start, model.run.start.source, folder.path)
    return Compute(own.minutes + earlier.minutes, own.unit) if earlier and earlier.unit == own.unit else None
