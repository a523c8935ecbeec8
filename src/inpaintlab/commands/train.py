"""`inpaintlab train`"""

import argparse
from collections.abc import Sequence

from inpaintlab.commands.inputs import look_again
from inpaintlab.commands.jobs import Job, plan_from
from inpaintlab.commands.placement import is_one_of_many
from inpaintlab.commands.restart import restart
from inpaintlab.commands.resuming import require_same_settings
from inpaintlab.commands.sweep import run_jobs
from inpaintlab.config import loggers
from inpaintlab.config.builders import build, mask_sampler, open_dataset
from inpaintlab.storage.run_folder import RunFolder
from inpaintlab.training.schedules import require_learning


def require_logins(jobs: Sequence[Job]) -> None:
    for job in jobs:
        loggers.require_logins(job.settings["logger"])


def _fail_fast(job: Job) -> None:
    """The commonest mistakes, found before the seconds that Lightning takes to import."""
    folder = RunFolder(job.folder)
    if folder.has_progress() and not job.settings["restart"]:
        require_same_settings(folder, job.settings)
    if job.settings["schedule"]:
        require_learning(build(job.settings["schedule"], "schedule"), range(job.settings["steps"]))
    open_dataset(job.settings)
    mask_sampler(job.settings["mask"])
    # Ranks may be forked from this process, and torch's threads do not survive that.
    if job.settings["devices"] == 1 and not is_one_of_many():
        from inpaintlab.inference.weights import require_size

        require_size(build(job.settings["model"], "model"), job.settings["image_size"])


def main(arguments: argparse.Namespace) -> int:
    look_again()
    jobs, problems = plan_from("train", arguments)
    unfinished = [job for job in jobs if job.settings["restart"] or not job.is_finished()]
    require_logins(unfinished)
    if unfinished and not arguments.multirun and unfinished[0].launcher == "basic":
        _fail_fast(unfinished[0])
    restart(jobs)
    return run_jobs(jobs, problems, arguments.multirun)
