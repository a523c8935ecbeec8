"""`inpaintlab train`"""

import argparse
from collections.abc import Sequence

from inpaintlab.commands.jobs import Job, plan_from
from inpaintlab.commands.sweep import run_jobs


def require_logins(jobs: Sequence[Job]) -> None:
    for mode in {job.settings["logger"]["mode"] for job in jobs if job.settings["logger"]["name"] == "wandb"}:
        from inpaintlab.training.tracking import require_login

        require_login(mode)


def main(arguments: argparse.Namespace) -> int:
    jobs, problems = plan_from("train", arguments)
    require_logins(jobs)
    return run_jobs(jobs, problems, arguments.multirun)
