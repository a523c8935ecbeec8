"""`inpaintlab prepare`"""

import argparse
import sys

from inpaintlab.data.prepare import prepare
from inpaintlab.errors import InpaintlabError
from inpaintlab.storage.records import abridge


def main(arguments: argparse.Namespace) -> int:
    if not 16 <= arguments.size <= 4096:
        raise InpaintlabError(f"--size must lie between 16 and 4096, not {arguments.size}")
    problems, duplicates, are_kept = prepare(
        arguments.source, arguments.output, arguments.size, arguments.split, arguments.val_list, arguments.workers or -1
    )
    for problem in problems:
        print(f"error: {problem}", file=sys.stderr)
    if duplicates:
        fate = "stay in this official split" if are_kept else "are left out"
        print(
            f"{len(duplicates):,} training images are duplicates of validation images and {fate}: {abridge(duplicates)}"
        )
    print(f"Prepared {arguments.output}" + (f", without {len(problems):,} unreadable images" if problems else ""))
    return int(bool(problems))
