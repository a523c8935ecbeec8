"""`inpaintlab check`"""

import argparse
import sys

from inpaintlab.commands.jobs import plan_from
from inpaintlab.commands.train import require_logins


def main(arguments: argparse.Namespace) -> int:
    jobs, problems = plan_from("check", arguments)
    require_logins(jobs)
    if jobs:
        from inpaintlab.commands.preflight import Preflight

        preflight = Preflight(thorough=True)
        for job in jobs:
            problems += preflight.check(job)
    for problem in dict.fromkeys(problems):
        print(f"error: {problem}", file=sys.stderr)
    if jobs and not problems:
        print("Nothing would fail.")
    return int(bool(problems))
