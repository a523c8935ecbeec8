"""A run's one number."""

from contextlib import suppress

from inpaintlab.errors import InpaintlabError
from inpaintlab.metrics.names import value_of
from inpaintlab.runs.folder import RunFolder
from inpaintlab.storage.records import read_record
from inpaintlab.storage.tables import read_table


def final_score(folder: RunFolder, metric: str) -> float | None:
    """A run's score in the test at its end or, if the test has none, in its latest validation."""
    with suppress(InpaintlabError, KeyError):
        if (score := value_of(metric, read_record(folder.results)["metrics"])) is not None:
            return score
    with suppress(InpaintlabError, ValueError):
        scores = (value_of(metric, row, "val/") for row in reversed(read_table(folder.path / "metrics.csv")))
        return next((float(score) for score in scores if score), None)
    return None
