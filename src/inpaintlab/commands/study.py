"""`inpaintlab study`"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress

from inpaintlab.commands import inputs
from inpaintlab.commands.jobs import Job
from inpaintlab.commands.ranks import prepare_children
from inpaintlab.commands.restart import restart, set_aside
from inpaintlab.commands.study_plan import plan_study
from inpaintlab.commands.sweep import print_states, run_jobs
from inpaintlab.commands.train import require_logins
from inpaintlab.config.identity import Run
from inpaintlab.errors import InpaintlabError
from inpaintlab.storage.atomic import write_json
from inpaintlab.storage.records import FORMAT_VERSION, read_record
from inpaintlab.storage.run_folder import RunFolder


def main(arguments: argparse.Namespace) -> int:
    inputs.look_again()
    plan = plan_study(arguments.study, arguments.overrides, arguments.config_dir)
    cells = plan.first + plan.fine_tuned
    if arguments.dry_run:
        print_states(cells)
        return 0

    from inpaintlab.reporting.gather import CELLS
    from inpaintlab.reporting.tables import reported_tables

    list(reported_tables(plan.study.paper))
    if unfinished := [job for job in cells if job.settings["restart"] or not job.is_finished()]:
        require_logins(unfinished)
        _check(unfinished, frozenset(str(job.folder) for job in plan.first))
    restart(cells)
    names = [job.folder.name for job in plan.baselines + cells + plan.rescored]  # The report compares with the first.
    write_json(plan.folder / CELLS, {"format_version": FORMAT_VERSION, "cells": names})

    failed = run_jobs(plan.first, [], multirun=True)
    ready = {str(job.folder) for job in plan.first if job.is_finished()}
    fine_tuned = [job for job in plan.fine_tuned if job.settings["init_from"] in ready]
    for job in fine_tuned:
        _set_aside_if_outdated(job)
    failed |= run_jobs(fine_tuned, [], multirun=True)
    evaluations = plan.baselines + [job for job in plan.rescored if job.settings["checkpoint"] in ready]
    failed |= run_jobs([job for job in evaluations if _needs_scoring(job)], [], multirun=True)

    from inpaintlab.reporting.report import write_report

    output = plan.folder / "report"
    print(write_report([plan.folder / CELLS], output, None, plan.study.paper, plan.study.question))
    print(f"Report: {output / 'report.html'}")
    return failed


def _set_aside_if_outdated(job: Job) -> None:
    """A cell whose first stage has been trained further, or again, is no longer part of the study."""
    folder = RunFolder(job.folder)

    def change() -> str | None:
        with suppress(InpaintlabError):  # The cell will fail on it by itself.
            return inputs.changed_start(folder, Run.read(folder), job.settings) if folder.has_progress() else None
        return None

    if change():
        with folder.in_turn():
            if reason := change():  # Unless a study that runs beside this one has seen to it.
                print(f"{job.folder.name} is outdated. {reason}", flush=True)
                set_aside(folder, job.settings)


def _needs_scoring(job: Job) -> bool:
    folder, source = RunFolder(job.folder), job.settings["checkpoint"]
    try:
        evaluated = read_record(folder.results)["evaluated"]
        if not folder.per_image.exists() or (source and evaluated.get("weights") != inputs.weights_digest(source)):
            return True
        root = inputs.root_of(job.settings["dataset"])
        is_here = root is None or root.exists()  # It may lie on the nodes alone.
        return is_here and evaluated.get("inputs") != inputs.scored_inputs(job.settings)
    except InpaintlabError:
        return True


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
