"""`inpaintlab study`: checking a study's cells, running its stages in order, and writing its report."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from inpaintlab.config.schema import Evaluate
from inpaintlab.errors import InpaintlabError
from inpaintlab.launch.study_plan import StudyPlan, plan_study
from inpaintlab.launch.submit import is_finished, prepare, print_states, submit
from inpaintlab.progress import importing
from inpaintlab.runs.folder import RunFolder
from inpaintlab.runs.record import Run
from inpaintlab.runs.restart import ask_for_restart
from inpaintlab.spec import JobSpec
from inpaintlab.storage.atomic import write_json
from inpaintlab.storage.ownership import holds, matching, require_replaceable
from inpaintlab.storage.records import FORMAT_VERSION, read_record

EXAMPLE_FILES = ("example/photo.png", "example/mask.png")

log = logging.getLogger(__name__)


def run_study(source: Path, overrides: Sequence[str], config_dir: Path | None, dry_run: bool) -> int:
    """Run what is missing of a study, and return the exit code."""
    plan = plan_study(source, overrides, config_dir)
    cells = plan.first + plan.fine_tuned
    if any(spec.is_dev_run for spec in cells):
        raise InpaintlabError(
            "trainer.fast_dev_run leaves a study nothing to report. Try steps=2 with another run_dir."
        )
    if dry_run:
        print_states(cells)
        return 0

    with importing():
        from inpaintlab.reporting.gather import CELLS
        from inpaintlab.reporting.report import require_usable_report, write_report
        from inpaintlab.reporting.tables import reported_tables

    list(reported_tables(plan.study.paper))
    listing, output = plan.folder / CELLS, plan.folder / "report"
    require_usable_report(output)
    own_files = matching(plan.folder, [CELLS, *(EXAMPLE_FILES if plan.study.example else ())])
    require_replaceable(own_files, holds(listing, b'"format_version"', b'"cells"'), "run_dir")
    _check([spec for spec in cells if spec.settings.restart or not is_finished(spec)], plan)
    prepare(cells + plan.baselines + plan.rescored)
    names = [spec.folder.name for spec in plan.baselines + cells + plan.rescored]  # The report compares with the first.
    write_json(listing, {"format_version": FORMAT_VERSION, "cells": names})

    failed = submit(plan.first)
    print_states(plan.first, failed)
    ready = {str(spec.folder) for spec in plan.first if spec.folder not in failed and is_finished(spec)}
    fine_tuned = [_renewed_if_outdated(spec) for spec in plan.fine_tuned if spec.training.init_from in ready]
    failed |= submit(fine_tuned)
    print_states(fine_tuned, failed)
    failed |= submit([spec for spec in plan.baselines + plan.rescored if _needs_scoring(spec, ready)])

    print(write_report([listing], output, None, plan.study.paper, plan.study.question))
    print(f"Report: {output / 'report.html'}")
    if plan.study.example and (finished := [spec for spec in cells if spec.folder not in failed and is_finished(spec)]):
        from inpaintlab.launch.example import example_command

        print(f"To fill a photo:\n  {example_command(finished[-1].training, plan.folder / 'example')}")
    return int(bool(failed))


def _check(specs: list[JobSpec], plan: StudyPlan) -> None:
    if not specs:
        return
    log.info(f"Checking {len(specs)} cells")
    with importing():
        from inpaintlab.training.check import Checker
    checker = Checker(is_thorough=False, awaited=frozenset(str(spec.folder) for spec in plan.first))
    if problems := {problem: spec.folder.name for spec in specs for problem in checker.problems(spec)}:
        lines = [f"{cell}: {problem}" for problem, cell in problems.items()]
        raise InpaintlabError("\n  ".join(["Nothing was launched, because cells would fail:", *lines]))


def _renewed_if_outdated(spec: JobSpec) -> JobSpec:
    """Restart a fine-tuned cell whose first stage has been trained further, or again."""
    from inpaintlab.runs.inputs import changed_start

    folder = RunFolder(spec.folder)
    with suppress(InpaintlabError):  # The cell will fail on a damaged run by itself.
        if folder.has_progress() and changed_start(folder, Run.read(folder), spec.training):
            with folder.locked(wait=True):  # A study that runs beside this one may have seen to it.
                if reason := changed_start(folder, Run.read(folder), spec.training):
                    log.info(f"{spec.folder.name} is outdated. {reason}")
                    ask_for_restart(folder)
                    return spec.with_settings(restart=True)
    return spec


def _needs_scoring(spec: JobSpec, ready: set[str]) -> bool:
    """Whether an evaluation's run is there, and its results are missing or are those of other weights or images."""
    from inpaintlab.runs import inputs

    folder, settings = RunFolder(spec.folder), spec.settings
    assert isinstance(settings, Evaluate)
    if settings.checkpoint and settings.checkpoint not in ready:
        return False
    try:
        evaluated = read_record(folder.results)["evaluated"]
        weights = settings.checkpoint and inputs.weights_digest(settings.checkpoint)
        if not folder.per_image.exists() or evaluated.get("weights") != weights:
            return True
        root = inputs.root_of(settings.dataset or {})
        is_here = root is None or root.exists()  # It may lie on the nodes alone.
        return is_here and evaluated.get("inputs") != inputs.scored_inputs(settings)
    except InpaintlabError:
        return True
