"""`inpaintlab study`"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from inpaintlab.commands.jobs import Job
from inpaintlab.commands.ranks import prepare_children
from inpaintlab.commands.study_plan import plan_study
from inpaintlab.commands.sweep import print_states, run_jobs
from inpaintlab.commands.train import require_logins
from inpaintlab.errors import InpaintlabError
from inpaintlab.storage.atomic import write_json
from inpaintlab.storage.records import FORMAT_VERSION
from inpaintlab.storage.run_folder import RunFolder


def main(arguments: argparse.Namespace) -> int:
    plan = plan_study(arguments.study, arguments.overrides, arguments.config_dir)
    cells = plan.first + plan.fine_tuned
    if arguments.dry_run:
        print_states(cells)
        return 0

    from inpaintlab.reporting.gather import CELLS
    from inpaintlab.reporting.tables import reported_tables

    list(reported_tables(plan.study.paper))
    if unfinished := [job for job in cells if not job.is_finished()]:
        require_logins(unfinished)
        _check(unfinished, frozenset(str(job.folder) for job in plan.first))
    names = [job.folder.name for job in plan.baselines + cells + plan.rescored]  # The report compares with the first.
    write_json(plan.folder / CELLS, {"format_version": FORMAT_VERSION, "cells": names})

    baselines = [job for job in plan.baselines if not RunFolder(job.folder).results.exists()]
    failed = run_jobs(plan.first, [], multirun=True)
    ready = {str(job.folder) for job in plan.first if job.is_finished()}
    failed |= run_jobs([job for job in plan.fine_tuned if job.settings["init_from"] in ready], [], multirun=True)
    rescored = [job for job in plan.rescored if job.settings["checkpoint"] in ready and _is_outdated(job)]
    failed |= run_jobs(baselines + rescored, [], multirun=True)

    from inpaintlab.reporting.report import write_report

    output = plan.folder / "report"
    print(write_report([plan.folder / CELLS], output, None, plan.study.paper, plan.study.question))
    print(f"Report: {output / 'report.html'}")
    return failed


def _is_outdated(job: Job) -> bool:
    scores, weights = RunFolder(job.folder).results, RunFolder(Path(job.settings["checkpoint"])).weights
    return not scores.exists() or scores.stat().st_mtime < weights.stat().st_mtime


def _problems(jobs: list[Job], awaited: frozenset[str]) -> dict[str, str]:
    from inpaintlab.commands.preflight import Preflight

    preflight = Preflight(thorough=False)
    return {problem: job.folder.name for job in jobs for problem in preflight.check(job, awaited)}


def _check(jobs: list[Job], awaited: frozenset[str]) -> None:
    print(f"Checking {len(jobs)} cells", flush=True)
    # In a child, because cells are forked from this process, and torch's threads do not survive a fork.
    context = multiprocessing.get_context(prepare_children("inpaintlab.commands.preflight"))
    with ProcessPoolExecutor(1, context) as child:
        problems = child.submit(_problems, jobs, awaited).result()
    if problems:
        lines = [f"{cell}: {problem}" for problem, cell in problems.items()]
        raise InpaintlabError("\n  ".join(["Nothing was launched, because cells would fail:", *lines]))
