"""The commands that take Hydra's overrides. Each returns its exit code."""

import logging
from pathlib import Path

from inpaintlab.config.schema import Benchmark, validate
from inpaintlab.errors import InpaintlabError
from inpaintlab.launch.jobs import Job
from inpaintlab.launch.plan import Plan, Planner, Sweep
from inpaintlab.launch.process import set_up_process
from inpaintlab.progress import importing
from inpaintlab.storage.atomic import write_json
from inpaintlab.storage.records import FORMAT_VERSION
from inpaintlab.tracking.options import require_usable

log = logging.getLogger(__name__)


def run(planner: Planner, sweep: Sweep) -> int:
    """`train` and `evaluate`. What they import is slow, so they plan first."""
    if sweep.multirun and not sweep.is_grid:
        from inpaintlab.launch.search import search

        return search(planner, sweep)
    plan = planner.plan(sweep)
    _log_problems(plan.problems)

    with importing():
        from inpaintlab.launch.ranks import Start
        from inpaintlab.launch.starting import run_single

    if not plan.multirun and plan.jobs[0].launcher == "BasicLauncher":
        run_single(plan.jobs[0], Start.HERE)
        return 0
    return int(not _run_grid(plan, sweep) or bool(plan.problems))


def _run_grid(plan: Plan, sweep: Sweep) -> bool:
    from inpaintlab.launch.starting import prepare
    from inpaintlab.launch.sweep import print_states, run_jobs
    from inpaintlab.launch.task import hydra_callbacks

    prepare(plan.jobs)
    hooks, name = hydra_callbacks(sweep.outline), sweep.outline.hydra.job.config_name
    hooks.on_multirun_start(config=sweep.outline, config_name=name)
    failed = run_jobs(plan.jobs, sweep.outline.hydra.sweeper.max_batch_size)
    hooks.on_multirun_end(config=sweep.outline, config_name=name)
    print_states([job for job in plan.jobs if job.keeps_a_run])
    return not failed


def check(planner: Planner, sweep: Sweep) -> int:
    plan = planner.plan(sweep)
    problems = list(plan.problems)
    for job in plan.jobs:
        require_usable(job.settings["logger"])
    if plan.jobs:
        with importing():
            from inpaintlab.api.check import Preflight
        preflight = Preflight(thorough=True)
        for job in plan.jobs:
            problems += preflight.check(job.settings)
    _log_problems(problems)
    if not problems:
        print("Nothing would fail.")
    return int(bool(problems))


def benchmark(planner: Planner, sweep: Sweep) -> int:
    plan = planner.plan(sweep)
    if plan.problems:
        raise InpaintlabError("\n".join(plan.problems))
    for job in plan.jobs:
        if job.launcher != "BasicLauncher" or {"hydra.run.dir", "hydra.sweep.dir"} & set(job.overrides):
            raise InpaintlabError("benchmark times this machine, and writes only output=FILE. It takes no launcher.")
    outputs: dict[str, list[object]] = {}
    for job in plan.jobs:
        settings = validate(Benchmark, job.settings)
        models = [_peer(planner, job, "model", name) for name in settings.against]
        masks = [_peer(planner, job, "mask", name) for name in settings.against_masks]

        with importing():
            from inpaintlab.benchmarking.measure import measure
        set_up_process(settings.accelerator)
        record = measure(settings, models, masks)
        if settings.output:
            records = outputs.setdefault(settings.output, [])
            records.append(record)
            write_json(Path(settings.output), {"format_version": FORMAT_VERSION, "benchmarks": records})
    return 0


def _peer(planner: Planner, job: Job, group: str, name: str) -> Benchmark:
    """The job with another model or mask, under the same recipe."""
    kept = {key: override for key, override in job.overrides.items() if not key.startswith(f"{group}.")}
    kept |= {"recipe": f"recipe={job.settings['labels']['recipe']}", group: f"{group}={name}"}
    if group == "model":
        kept["ablation"] = "ablation=none"
    return validate(Benchmark, planner.job(kept).settings)


def _log_problems(problems: list[str]) -> None:
    for problem in dict.fromkeys(problems):
        log.error(problem)
