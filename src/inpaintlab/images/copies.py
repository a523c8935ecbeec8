"""Nodes that share a cache may each hold their own copy of a dataset, at the same path on a local disk."""

import os
import time
from contextlib import suppress
from pathlib import Path

import psutil

from inpaintlab.storage.records import cache_folder, digest

LOCAL_FILE_SYSTEMS = {"ext3", "ext4", "xfs", "btrfs", "zfs", "tmpfs"}
KEPT_SECONDS = 14 * 24 * 3600


def cache_file(folder: Path, name: str) -> Path:
    """Where to keep what is known about `folder`. Each copy has a file of its own, so none outdates another's."""
    cache = cache_folder("index")
    if not (folder.exists() and is_local(folder)):
        return cache / name
    path = cache / f"local-{digest([os.environ.get('SLURMD_NODENAME'), folder.stat().st_ino])}-{name}"
    try:
        os.utime(path)
    except FileNotFoundError:
        if "SLURM_JOB_ID" in os.environ:  # Each job may stage a new copy.
            _remove_unused(cache)
    except OSError:  # Somebody else's cache, which may still be read.
        pass
    return path


def is_local(path: Path) -> bool:
    real = path.resolve()
    mounts = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    return next((mounts[place] for place in (real, *real.parents) if place in mounts), None) in LOCAL_FILE_SYSTEMS


def _remove_unused(cache: Path) -> None:
    for path in cache.glob("local-*"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > KEPT_SECONDS:
                path.unlink()
