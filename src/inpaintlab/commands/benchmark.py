"""`inpaintlab benchmark`"""

import argparse
from pathlib import Path

from inpaintlab.commands.jobs import Job, plan, plan_from
from inpaintlab.commands.overrides import key_of
from inpaintlab.config.schema import Benchmark, validate
from inpaintlab.errors import InpaintlabError
from inpaintlab.storage.atomic import write_json
from inpaintlab.storage.records import FORMAT_VERSION


def _peer(job: Job, group: str, name: str) -> Benchmark:
    """The job with another model or mask, under the same recipe."""
    own = (f"{group}.", "ablation") if group == "model" else (f"{group}.",)
    kept = [item for item in job.overrides if not key_of(item).startswith(own)]
    overrides = [*kept, f"recipe={job.settings['labels']['recipe']}", f"{group}={name}"]
    (peer,), _ = plan("benchmark", overrides, False, job.config_dir)
    return validate(Benchmark, peer.settings)


def main(arguments: argparse.Namespace) -> int:
    jobs, problems = plan_from("benchmark", arguments)
    if problems:
        raise InpaintlabError("\n".join(problems))
    outputs: dict[str, list[object]] = {}
    for job in jobs:
        settings = validate(Benchmark, job.settings)
        models = [_peer(job, "model", name) for name in settings.against]
        masks = [_peer(job, "mask", name) for name in settings.against_masks]

        from inpaintlab.commands.benchmark_run import measure

        record = measure(settings, models, masks)
        if settings.output:
            outputs.setdefault(settings.output, []).append(record)
            write_json(
                Path(settings.output), {"format_version": FORMAT_VERSION, "benchmarks": outputs[settings.output]}
            )
    return 0
