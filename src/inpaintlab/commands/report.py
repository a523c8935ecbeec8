"""`inpaintlab report`"""

import argparse

from inpaintlab.reporting.report import write_report


def main(arguments: argparse.Namespace) -> int:
    print(write_report(arguments.runs, arguments.output, arguments.baseline, arguments.paper))
    print(f"Report: {arguments.output / 'report.html'}")
    return 0
