"""`restart=true`: setting a run aside, once, however often its command is repeated on the way."""

import logging
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from inpaintlab.api.resuming import is_same_run
from inpaintlab.errors import InpaintlabError
from inpaintlab.launch.jobs import Job
from inpaintlab.storage.run_folder import RUN_FILES, RunFolder

log = logging.getLogger(__name__)


def restart(jobs: Sequence[Job]) -> None:
    """All cells are set aside before any starts, so that a repeated command can tell that it has been here."""
    asked = {job.folder: job.settings for job in jobs if job.settings["restart"]}
    any_under_way = any(_is_under_way(RunFolder(path)) for path in asked)
    for path, settings in asked.items():
        if Path(settings["init_from"] or "/").is_relative_to(path):
            raise InpaintlabError(f"restart=true would move init_from away with {path}. Use another run_dir.")
        folder = RunFolder(path)
        with folder.deciding():
            restarted = folder.status().get("restarted")
            repeats = restarted and (any_under_way or _is_under_way(folder)) and _can_go_on(folder, settings)
            if not repeats and not _is_requeued(restarted):
                set_aside(folder, settings, restarted={"slurm_job": os.environ.get("SLURM_JOB_ID")})
            elif folder.has_progress():
                log.info(f"restart=true has already begun {path} again, so its work is kept.")


def set_aside(folder: RunFolder, settings: dict[str, Any], **status: Any) -> None:
    with folder.locked():
        if folder.has_progress() or folder.results.exists() or folder.weights.exists():
            # config.yaml is never absent, because a command without run_dir finds the folder by it.
            target = folder.set_aside(tuple(name for name in RUN_FILES if name != folder.config.name))
            if folder.config.exists():
                shutil.copy(folder.config, target)
            log.info(f"Set aside in {target}")
        folder.write_settings(settings)
        folder.update_status(state="waiting", error=None, **status)


def _is_under_way(folder: RunFolder) -> bool:
    status = folder.status()
    return bool(status.get("restarted")) and status["state"] != "finished"


def _is_requeued(restarted: dict[str, Any] | None) -> bool:
    """SLURM runs a pre-empted job's script again from its first line."""
    is_same_job = restarted is not None and restarted["slurm_job"] == os.environ.get("SLURM_JOB_ID")
    return is_same_job and os.environ.get("SLURM_RESTART_COUNT", "0") != "0"


def _can_go_on(folder: RunFolder, settings: dict[str, Any]) -> bool:
    if not folder.has_progress():
        return True
    try:
        folder.require_checkpoint(settings["steps"])
        if folder.status()["state"] == "failed":
            from inpaintlab.inference.weights import read_checkpoint

            read_checkpoint(folder.last_checkpoint)
    except InpaintlabError:
        return False
    return is_same_run(folder, settings)
