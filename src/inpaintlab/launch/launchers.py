"""What Hydra's launchers are asked for, where the user has not said."""

from collections.abc import Callable
from typing import Any

from omegaconf import DictConfig, OmegaConf

from inpaintlab.components import find_class, target_of
from inpaintlab.config.composer import resolve_hydra_against
from inpaintlab.config.schema import Common, GpuCluster
from inpaintlab.errors import InpaintlabError
from inpaintlab.layers.gpu import has_nvidia_device
from inpaintlab.spec import Launcher, LauncherKind

# By their full names, because Hydra imports its plug-ins anew when it scans them. A subclass is of its parent's kind.
KINDS: dict[str, LauncherKind] = {
    "hydra._internal.core_plugins.basic_launcher.BasicLauncher": "basic",
    "hydra_plugins.hydra_submitit_launcher.submitit_launcher.LocalLauncher": "submitit_local",
    "hydra_plugins.hydra_submitit_launcher.submitit_launcher.SlurmLauncher": "slurm",
}
CPUS_PER_DEVICE = 8
REQUEUES = 1000
NO_TIME_LIMIT = 60 * 24 * 365  # minutes
SUBMITIT_FOLDER = "${hydra.sweep.dir}/.submitit/%j"


def launcher_of(config: DictConfig, settings: Common, chosen_keys: Callable[[], set[str]]) -> Launcher:
    """The job's launcher, with resources that follow the job. `chosen_keys` tells a choice from an equal default."""
    resolve_hydra_against(config)
    launcher: Any = OmegaConf.to_container(config.hydra.launcher, resolve=True, throw_on_missing=True)
    unresolved: Any = OmegaConf.to_container(config.hydra.launcher)
    if unresolved.get("submitit_folder") == SUBMITIT_FOLDER:
        launcher["submitit_folder"] = None  # The folder of the launch.

    def is_default(key: str, default: object) -> bool:
        return launcher[key] == default and f"hydra.launcher.{key}" not in chosen_keys()

    def is_unset(*keys: str) -> bool:
        return all(launcher.get(key) is None for key in keys)

    name, devices = config.hydra.runtime.choices["hydra/launcher"], settings.devices
    bases = [f"{base.__module__}.{base.__name__}" for base in getattr(find_class(target_of(launcher)), "__mro__", ())]
    kind: LauncherKind = next((KINDS[base] for base in bases if base in KINDS), "other")
    gpus = None if settings.accelerator == "cpu" else max(devices, launcher.get("tasks_per_node", 1))
    if isinstance(settings.cluster, GpuCluster):
        if kind != "basic" or settings.nodes > 1:
            raise InpaintlabError("cluster=gpus starts the cells on this machine, so it takes no launcher and no nodes")
        kind, launcher = "gpus", launcher | {"cells_per_gpu": settings.cluster.cells_per_gpu, "uses_gpus": bool(gpus)}
    elif kind == "slurm":
        if launcher["gpus_per_task"] == 1 and is_default("tasks_per_node", 1):
            launcher["tasks_per_node"] = devices
        if devices > 1 and launcher["tasks_per_node"] not in (1, devices):
            raise InpaintlabError(
                f"hydra.launcher.tasks_per_node={launcher['tasks_per_node']} does not fit devices={devices}: "
                "a job has one task for each node, or one for each device"
            )
        if launcher["nodes"] == 1:
            launcher["nodes"] = settings.nodes
        if is_unset("cpus_per_task", "cpus_per_gpu"):
            launcher["cpus_per_task"] = CPUS_PER_DEVICE * max(1, devices // launcher["tasks_per_node"])
        if gpus and is_unset("gres", "gpus_per_task") and is_default("gpus_per_node", None):
            launcher["gpus_per_node"] = gpus
        if is_default("max_num_timeout", 0):
            launcher["max_num_timeout"] = REQUEUES
    elif kind == "submitit_local":
        if is_unset("gpus_per_node"):
            launcher["gpus_per_node"] = gpus if gpus and has_nvidia_device() else 0
        if is_default("timeout_min", 60):
            launcher["timeout_min"] = NO_TIME_LIMIT
    return Launcher(kind, name, launcher, launcher.get("signal_delay_s"))
