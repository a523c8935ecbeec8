"""`inpaintlab evaluate`"""

import argparse

from inpaintlab.commands.jobs import plan_from
from inpaintlab.commands.sweep import run_jobs


def main(arguments: argparse.Namespace) -> int:
    return run_jobs(*plan_from("evaluate", arguments), arguments.multirun)
