"""The commands that take Hydra's overrides. Each returns its exit code."""

import logging
from pathlib import Path

from inpaintlab.config.overrides import read_overrides
from inpaintlab.config.schema import Benchmark
from inpaintlab.distributed.process import set_up_process
from inpaintlab.errors import InpaintlabError
from inpaintlab.launch.hydra_job import hydra_callbacks
from inpaintlab.launch.plan import Planner, Sweep
from inpaintlab.launch.submit import prepare, print_states, run_single, submit
from inpaintlab.progress import importing
from inpaintlab.spec import JobSpec
from inpaintlab.storage.atomic import write_json
from inpaintlab.storage.ownership import holds, require_replaceable
from inpaintlab.storage.records import FORMAT_VERSION
from inpaintlab.tracking.options import require_usable

log = logging.getLogger(__name__)


def run(planner: Planner, sweep: Sweep) -> int:
    """`inpaintlab train` and `inpaintlab evaluate`."""
    if sweep.multirun and not sweep.is_grid:
        from inpaintlab.launch.search import search

        return search(planner, sweep)
    plan = planner.plan(sweep)
    _log_problems(plan.problems)
    if not plan.multirun and plan.jobs[0].launcher.kind == "basic":
        run_single(plan.jobs[0])
        return 0
    prepare(plan.jobs)
    hooks, name = hydra_callbacks(sweep.outline), sweep.outline.hydra.job.config_name
    hooks.on_multirun_start(config=sweep.outline, config_name=name)
    failed = submit(plan.jobs, sweep.outline.hydra.sweeper.max_batch_size)
    hooks.on_multirun_end(config=sweep.outline, config_name=name)
    print_states(plan.jobs, failed)
    return int(bool(failed or plan.problems))


def check(planner: Planner, sweep: Sweep) -> int:
    """`inpaintlab check`."""
    plan = planner.plan(sweep)
    problems = list(plan.problems)
    for spec in plan.jobs:
        require_usable(spec.settings.logger)
    with importing():
        from inpaintlab.training.check import Checker
    checker = Checker(is_thorough=True)
    for spec in plan.jobs:
        problems += checker.problems(spec)
    _log_problems(problems)
    if not problems:
        print("Nothing would fail.")
    return int(bool(problems))


def benchmark(planner: Planner, sweep: Sweep) -> int:
    """`inpaintlab benchmark`."""
    plan = planner.plan(sweep)
    if plan.problems:
        raise InpaintlabError("\n".join(plan.problems))
    for spec in plan.jobs:
        if spec.launcher.kind != "basic" or "hydra.run.dir" in spec.overrides or "hydra.sweep.dir" in spec.overrides:
            raise InpaintlabError("benchmark times this machine, and writes only output=FILE. It takes no launcher.")
        if output := _settings(spec).output:
            require_replaceable([Path(output)], holds(Path(output), b'"format_version"', b'"benchmarks"'))
    outputs: dict[str, list[object]] = {}
    for spec in plan.jobs:
        settings = _settings(spec)
        models = [_peer(planner, spec, "model", name) for name in settings.against]
        masks = [_peer(planner, spec, "mask", name) for name in settings.against_masks]

        with importing():
            from inpaintlab.benchmarking.measure import measure
        set_up_process(settings.accelerator)
        record = measure(settings, models, masks)
        if settings.output:
            records = outputs.setdefault(settings.output, [])
            records.append(record)
            write_json(Path(settings.output), {"format_version": FORMAT_VERSION, "benchmarks": records})
    return 0


def _settings(spec: JobSpec) -> Benchmark:
    assert isinstance(spec.settings, Benchmark)
    return spec.settings


def _peer(planner: Planner, spec: JobSpec, group: str, name: str) -> Benchmark:
    """The job's settings with another model or mask, under the same recipe."""
    words = [f"recipe={spec.training.recipe_name}", f"{group}={name}", *["ablation=none"] * (group == "model")]
    kept = spec.overrides.where(lambda key: not key.startswith(f"{group}."))
    return _settings(planner.compose(kept + read_overrides(words, multirun=False)))


def _log_problems(problems: list[str]) -> None:
    for problem in dict.fromkeys(problems):
        log.error(problem)
