"""What Hydra's launchers are asked for, where the user has not said."""

from collections.abc import Callable
from typing import Any

from omegaconf import DictConfig, OmegaConf

from inpaintlab.config.composer import resolve_hydra_against
from inpaintlab.config.resolve import Settings
from inpaintlab.errors import InpaintlabError
from inpaintlab.layers.gpu import has_nvidia_device

CPUS_PER_DEVICE = 8
REQUEUES = 1000
NO_TIME_LIMIT = 60 * 24 * 365  # minutes
SUBMITIT_FOLDER = "${hydra.sweep.dir}/.submitit/%j"


def launcher_settings(config: DictConfig, settings: Settings, chosen_keys: Callable[[], set[str]]) -> dict[str, Any]:
    """Resolved. `chosen_keys` tells a value that the user chose from an equal default; it takes time."""
    resolve_hydra_against(config)
    launcher: Any = OmegaConf.to_container(config.hydra.launcher, resolve=True, throw_on_missing=True)
    unresolved: Any = OmegaConf.to_container(config.hydra.launcher)
    if unresolved.get("submitit_folder") == SUBMITIT_FOLDER:
        launcher["submitit_folder"] = None  # The folder of the launch.

    def is_default(key: str, default: object) -> bool:
        return launcher[key] == default and f"hydra.launcher.{key}" not in chosen_keys()

    def is_unset(*keys: str) -> bool:
        return all(launcher.get(key) is None for key in keys)

    devices = settings["devices"]
    gpus = None if settings["accelerator"] == "cpu" else max(devices, launcher.get("tasks_per_node", 1))
    if launcher["_target_"].endswith(".SlurmLauncher"):
        if launcher["gpus_per_task"] == 1 and is_default("tasks_per_node", 1):
            launcher["tasks_per_node"] = devices
        if devices > 1 and launcher["tasks_per_node"] not in (1, devices):
            raise InpaintlabError(
                f"hydra.launcher.tasks_per_node={launcher['tasks_per_node']} does not fit devices={devices}: "
                "a job has one task for each node, or one for each device"
            )
        if launcher["nodes"] == 1:
            launcher["nodes"] = settings["nodes"]
        if is_unset("cpus_per_task", "cpus_per_gpu"):
            launcher["cpus_per_task"] = CPUS_PER_DEVICE * max(1, devices // launcher["tasks_per_node"])
        if gpus and is_unset("gres", "gpus_per_task") and is_default("gpus_per_node", None):
            launcher["gpus_per_node"] = gpus
        if is_default("max_num_timeout", 0):
            launcher["max_num_timeout"] = REQUEUES
    elif launcher["_target_"].endswith(".LocalLauncher"):
        if is_unset("gpus_per_node"):
            launcher["gpus_per_node"] = gpus if gpus and has_nvidia_device() else 0
        if is_default("timeout_min", 60):
            launcher["timeout_min"] = NO_TIME_LIMIT
    return launcher
