"""`inpaintlab study`"""

import logging
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

from inpaintlab.api import inputs
from inpaintlab.config.identity import Run
from inpaintlab.errors import InpaintlabError
from inpaintlab.launch.jobs import Job
from inpaintlab.launch.ranks import child_context
from inpaintlab.launch.restart import restart, set_aside
from inpaintlab.launch.starting import unfinished
from inpaintlab.launch.study_plan import plan_study
from inpaintlab.launch.sweep import print_states, run_jobs
from inpaintlab.progress import importing
from inpaintlab.storage.atomic import write_json
from inpaintlab.storage.records import FORMAT_VERSION, read_record
from inpaintlab.storage.run_folder import RunFolder
from inpaintlab.tracking.options import require_usable

log = logging.getLogger(__name__)


def run_study(source: Path, overrides: Sequence[str], config_dir: Path | None, dry_run: bool) -> int:
    """Returns the exit code."""
    plan = plan_study(source, overrides, config_dir)
    cells = plan.first + plan.fine_tuned
    if dry_run:
        print_states(cells)
        return 0

    from inpaintlab.reporting.gather import CELLS
    from inpaintlab.reporting.tables import reported_tables

    list(reported_tables(plan.study.paper))
    if any(job.is_dev_run for job in cells):
        raise InpaintlabError(
            "trainer.fast_dev_run leaves a study nothing to report. Try steps=2 with another run_dir."
        )
    if pending := unfinished(cells):
        for job in pending:
            require_usable(job.settings["logger"])
        _check(pending, frozenset(str(job.folder) for job in plan.first))
    restart(cells)
    names = [job.folder.name for job in plan.baselines + cells + plan.rescored]  # The report compares with the first.
    write_json(plan.folder / CELLS, {"format_version": FORMAT_VERSION, "cells": names})

    failed = run_jobs(plan.first)
    print_states(plan.first)
    ready = {str(job.folder) for job in plan.first if job.is_finished()}
    fine_tuned = [job for job in plan.fine_tuned if job.settings["init_from"] in ready]
    for job in fine_tuned:
        _set_aside_if_outdated(job)
    failed |= run_jobs(fine_tuned)
    print_states(fine_tuned)
    evaluations = plan.baselines + [job for job in plan.rescored if job.settings["checkpoint"] in ready]
    failed |= run_jobs([job for job in evaluations if _needs_scoring(job)])

    from inpaintlab.reporting.report import write_report

    output = plan.folder / "report"
    print(write_report([plan.folder / CELLS], output, None, plan.study.paper, plan.study.question))
    print(f"Report: {output / 'report.html'}")
    if plan.study.example and (finished := [job for job in cells if job.folder not in failed and job.is_finished()]):
        from inpaintlab.launch.example import example_command

        print(f"To fill a photo:\n  {example_command(finished[-1], plan.folder / 'example')}")
    return int(bool(failed))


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
                log.info(f"{job.folder.name} is outdated. {reason}")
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


def _check(jobs: list[Job], awaited: frozenset[str]) -> None:
    log.info(f"Checking {len(jobs)} cells")
    with importing():
        from inpaintlab.api.check import first_problems
    cells = {job.folder.name: job.settings for job in jobs}
    # In a child, because cells are forked from this process, and torch's threads do not survive a fork.
    with ProcessPoolExecutor(1, child_context()) as child:
        problems = child.submit(first_problems, cells, awaited).result()
    if problems:
        lines = [f"{cell}: {problem}" for problem, cell in problems.items()]
        raise InpaintlabError("\n  ".join(["Nothing was launched, because cells would fail:", *lines]))
