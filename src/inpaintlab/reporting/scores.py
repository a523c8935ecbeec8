"""A run's one number."""

from contextlib import suppress

from inpaintlab.errors import InpaintlabError
from inpaintlab.storage.records import read_record
from inpaintlab.storage.run_folder import RunFolder
from inpaintlab.storage.tables import read_table


def final_score(folder: RunFolder, metric: str) -> float | None:
    """That of the test at the end or, where the test has none, that of the latest validation."""
    with suppress(InpaintlabError, KeyError):
        if (score := read_record(folder.results)["metrics"][metric]) is not None:
            return score
    with suppress(InpaintlabError, ValueError):
        scores = [row[f"val/{metric}"] for row in read_table(folder.path / "metrics.csv") if row.get(f"val/{metric}")]
        return float(scores[-1]) if scores else None
    return None
