"""`inpaintlab prepare`"""

import argparse
import sys

from inpaintlab.data.prepare import prepare
from inpaintlab.errors import InpaintlabError


def main(arguments: argparse.Namespace) -> int:
    if not 16 <= arguments.size <= 4096:
        raise InpaintlabError(f"--size must lie between 16 and 4096, not {arguments.size}")
    problems = prepare(
        arguments.source, arguments.output, arguments.size, arguments.split, arguments.val_list, arguments.workers or -1
    )
    for problem in problems:
        print(f"error: {problem}", file=sys.stderr)
    print(f"Prepared {arguments.output}" + (f", without {len(problems):,} unreadable images" if problems else ""))
    return int(bool(problems))
