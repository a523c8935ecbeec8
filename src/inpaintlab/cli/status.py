"""`inpaintlab status`"""

import json
import sys
import time
from pathlib import Path

from inpaintlab.progress import waiting
from inpaintlab.reporting.status import as_records, read_cells, status_text

SECONDS_BETWEEN_LOOKS = 2
CLEAR_SCREEN = "\033[H\033[J"


def status(runs: list[Path], *, sort: str | None, follow: bool, as_json: bool) -> None:
    """Print where each cell stands. With `follow`, print it again at each change, until no cell runs or waits."""
    shown = None
    while True:
        with waiting("reading runs", in_logs=False):
            cells = read_cells(runs, sort)
        text = json.dumps(as_records(cells), indent=None if follow else 2) if as_json else status_text(cells)
        if text != shown:
            print(CLEAR_SCREEN * (follow and sys.stdout.isatty() and not as_json) + text, flush=True)
        if not follow or not any(cell.state in ("running", "waiting") for cell in cells):
            return
        shown = text
        time.sleep(SECONDS_BETWEEN_LOOKS)
