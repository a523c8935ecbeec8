"""What comes between planning and running."""

import logging
from collections.abc import Sequence
from typing import Any

from inpaintlab.api.resuming import require_same_settings
from inpaintlab.config.builders import build, mask_sampler, open_dataset
from inpaintlab.launch.jobs import Job
from inpaintlab.launch.placement import is_one_of_many
from inpaintlab.launch.ranks import Start
from inpaintlab.launch.restart import restart
from inpaintlab.launch.task import run_here
from inpaintlab.progress import importing
from inpaintlab.storage.run_folder import RunFolder
from inpaintlab.tracking.options import require_usable
from inpaintlab.training.schedules import require_learning

log = logging.getLogger(__name__)


def unfinished(jobs: Sequence[Job]) -> list[Job]:
    return [job for job in jobs if job.settings["restart"] or not job.is_finished()]


def prepare(jobs: Sequence[Job]) -> None:
    runs = [job for job in jobs if job.keeps_a_run]
    for job in unfinished([job for job in jobs if not job.is_dev_run]):
        require_usable(job.settings["logger"])
    restart(runs)


def run_single(job: Job, start: Start, callbacks: Sequence[Any] = ()) -> None:
    """In this process, or in one for each device."""
    if not unfinished([job]):
        log.info(f"{job.folder} is finished. Raise steps to go on.")
        return
    if job.command == "train" and not is_one_of_many():  # The other ranks would not hear of a failure here.
        _fail_fast(job)
    prepare([job])
    run_here(job, start, callbacks)


def _fail_fast(job: Job) -> None:
    """The commonest mistakes, found before the seconds that Lightning takes to import."""
    folder = RunFolder(job.folder)
    if job.keeps_a_run and folder.has_progress() and not job.settings["restart"]:
        require_same_settings(folder, job.settings)
    if job.settings["schedule"]:
        require_learning(build(job.settings["schedule"], "schedule"), range(job.settings["steps"]))
    open_dataset(job.settings)
    mask_sampler(job.settings["mask"])
    # Ranks may be forked from this process, and torch's threads do not survive that.
    if job.settings["devices"] == 1:
        with importing():
            from inpaintlab.inference.weights import require_size
        require_size(build(job.settings["model"], "model"), job.settings["image_size"])
