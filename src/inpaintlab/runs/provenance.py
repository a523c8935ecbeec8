"""The code, packages and hardware behind a run or a benchmark."""

import json
import os
import platform
import shutil
import subprocess
from datetime import UTC, datetime
from importlib.metadata import distribution, packages_distributions, version
from pathlib import Path
from typing import Any

import torch

from inpaintlab.components import targets_in
from inpaintlab.config.schema import Train
from inpaintlab.runs.code import is_installed, module_file
from inpaintlab.runs.identity import code_components

PACKAGES = ("inpaintlab", "torch", "lightning", "hydra-core", "numpy", "pillow", "albumentations", "kornia")


def _describe(folder: Path) -> str | None:
    """The commit of the checkout that `folder` lies in."""
    if not shutil.which("git"):
        return None
    command = ["git", "-C", str(folder), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None


def plug_ins(settings: Train) -> dict[str, dict[str, Any]]:
    """The file and the commit of each component that is neither ours nor torch's."""
    found = {}
    for target in sorted(targets_in([settings.dataset, code_components(settings)])):
        package, path = target.partition(".")[0], module_file(target.rpartition(".")[0])
        if package in ("inpaintlab", "torch") or path is None:
            continue
        if is_installed(path):  # The checkout around a venv is not the package's.
            names = packages_distributions().get(package, [])
            found[target] = {"file": str(path), "commit": _installed_commit(names[0]) if names else None}
            found[target]["version"] = version(names[0]) if names else None
        else:
            found[target] = {"file": str(path), "commit": _describe(path.parent)}
    return found


def _commit() -> str | None:
    checkout = Path(__file__).parents[3]
    return _describe(checkout) if (checkout / ".git").exists() else _installed_commit("inpaintlab")


def _installed_commit(name: str) -> str | None:
    origin = json.loads(distribution(name).read_text("direct_url.json") or "{}")
    return origin.get("vcs_info", {}).get("commit_id")


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if "model name" in line), platform.machine())


def provenance(device: torch.device) -> dict[str, Any]:
    return {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "commit": _commit(),
        "python": platform.python_version(),
        "packages": {name: version(name) for name in PACKAGES},
        "hardware": {
            "cpu": _processor(),
            "cores": os.cpu_count(),
            "threads": torch.get_num_threads(),
            "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
            "cuda": torch.version.cuda if device.type == "cuda" else None,
        },
    }
