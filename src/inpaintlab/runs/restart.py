"""`restart=true`: setting a run aside once, however often its command is repeated on the way.

The command only marks the run. Its job sets it aside after the pre-flight checks, so a mistake costs nothing.
"""

import logging
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from inpaintlab.errors import InpaintlabError
from inpaintlab.runs.folder import RunFolder, Status
from inpaintlab.runs.identity import RunIdentity
from inpaintlab.runs.record import Run, settings_of
from inpaintlab.runs.resume import can_continue, require_same_settings

log = logging.getLogger(__name__)


def ask_for_restarts(jobs: Sequence[RunIdentity]) -> None:
    """Mark all cells before any starts, so that a repeated command can tell that it has been here."""
    asked = {RunFolder(job.settings.folder): job for job in jobs if job.settings.restart}
    for folder, job in asked.items():
        if Path(job.settings.init_from or "/").is_relative_to(folder.path):
            raise InpaintlabError(f"restart=true would move init_from away with {folder.path}. Use another run_dir.")
    any_under_way = any(_is_under_way(folder.status()) for folder in asked)
    for folder, job in asked.items():
        with folder.changing():
            status = folder.status()
            repeats = status.restarted and (any_under_way or _is_under_way(status)) and _can_go_on(folder, job)
            if not repeats and not _is_requeued(status):
                ask_for_restart(folder)
            elif folder.has_progress() and not status.restart_due:
                log.info(f"restart=true has already begun {folder.path} again, so its work is kept.")


def ask_for_restart(folder: RunFolder) -> None:
    folder.update_status(restart_due=True)


def set_aside(folder: RunFolder) -> None:
    """Move the run into a subfolder, and leave its folder waiting for the new one."""
    with folder.changing():
        if folder.has_progress() or folder.results.exists() or folder.weights.exists():
            callbacks: list[str] = []
            with suppress(InpaintlabError):  # A damaged run can be set aside too.
                callbacks = list(settings_of(folder).callbacks)
            target = folder.set_aside([*folder.run_files(callbacks), folder.path / "status.json"])
            if folder.config.exists():  # It is never absent, because a command without run_dir finds the folder by it.
                shutil.copy(folder.config, target)
            RunFolder(target).update_status(restart_due=False)
            log.info(f"Set aside in {target}")
        restarted = {"slurm_job": os.environ.get("SLURM_JOB_ID")}
        folder.update_status(state="waiting", error=None, restart_due=False, restarted=restarted)


def _is_under_way(status: Status) -> bool:
    return status.restart_due or (bool(status.restarted) and status.state != "finished")


def _is_requeued(status: Status) -> bool:
    """SLURM runs a pre-empted job's script again from its first line."""
    is_same_job = status.restarted is not None and status.restarted["slurm_job"] == os.environ.get("SLURM_JOB_ID")
    return is_same_job and os.environ.get("SLURM_RESTART_COUNT", "0") != "0"


def _can_go_on(folder: RunFolder, job: RunIdentity) -> bool:
    if not folder.has_progress():
        return True
    from inpaintlab.inference.weights import read_checkpoint
    from inpaintlab.runs.inputs import has_same_inputs

    with suppress(InpaintlabError):
        run: Run = require_same_settings(folder, job)
        if folder.status().state == "failed":
            read_checkpoint(folder.last_checkpoint)
        return can_continue(run, job, folder.status()) and has_same_inputs(folder, run, job)
    return False
