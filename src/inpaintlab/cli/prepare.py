"""`inpaintlab prepare`"""

import logging
from pathlib import Path

from inpaintlab.data.prepare import prepare as prepare_dataset
from inpaintlab.errors import InpaintlabError
from inpaintlab.storage.records import abridge

log = logging.getLogger(__name__)


def prepare(
    source: Path,
    output: Path,
    *,
    size: int,
    split: str,
    val_list: str | None,
    workers: int,
    value_range: list[int] | None,
) -> int:
    """Prepare the dataset, and return the exit code. The arguments are the command's."""
    if not 16 <= size <= 4096:
        raise InpaintlabError(f"--size must lie between 16 and 4096, not {size}")
    problems, duplicates, are_kept = prepare_dataset(source, output, size, split, val_list, workers or -1, value_range)
    for problem in problems:
        log.error(problem)
    if duplicates:
        fate = "stay in this official split" if are_kept else "are left out"
        print(
            f"{len(duplicates):,} training images are duplicates of validation images and {fate}: {abridge(duplicates)}"
        )
    print(f"Prepared {output}" + (f", without {len(problems):,} unreadable images" if problems else ""))
    return int(bool(problems))
