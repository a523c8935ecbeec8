"""This rank's device and loader workers."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from inpaintlab.config.schema import Common
from inpaintlab.distributed.environment import rank
from inpaintlab.distributed.process import usable_cpus
from inpaintlab.errors import InpaintlabError
from inpaintlab.layers.gpu import has_nvidia_device, require_working, why_no_gpu
from inpaintlab.layers.precision import matmul_precision

SLURMS_GPUS = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS")  # Set only where some were granted.

log = logging.getLogger(__name__)


def own_device(settings: Common) -> torch.device:
    gpus = 0 if settings.accelerator == "cpu" else torch.cuda.device_count()
    if not gpus and settings.accelerator != "cuda":
        if settings.accelerator == "auto":
            _require_no_gpu_was_meant()
        return torch.device("cpu")
    sees_only_its_own = gpus == 1 and _is_a_task()  # --gpus-per-task=1
    if gpus < settings.devices and not sees_only_its_own:
        reason = "" if gpus else f". {why_no_gpu()}"
        raise InpaintlabError(f"devices={settings.devices} needs as many GPUs, and this node shows {gpus}{reason}")
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) if min(gpus, settings.devices) > 1 else 0)
    require_working(device)
    torch.cuda.set_device(device)
    return device


def _is_a_task() -> bool:
    """Whether srun has started one task for each rank."""
    return "INPAINTLAB_TASK_PER_RANK" in os.environ


def _require_no_gpu_was_meant() -> None:
    is_in_slurm = "SLURM_JOB_ID" in os.environ
    was_granted = any(os.environ.get(name) for name in SLURMS_GPUS)
    was_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") and not is_in_slurm
    if was_granted or (has_nvidia_device() and not was_hidden):
        raise InpaintlabError(f"There is a GPU, but torch finds none. {why_no_gpu()} For CPUs, set accelerator=cpu.")
    if is_in_slurm and rank() == 0:
        log.warning("This SLURM job has no GPU, so it runs on CPUs. Ask for GPUs, or set accelerator=cpu.")


def loader_workers(settings: Common, device: torch.device) -> int:
    if settings.workers is not None:
        return settings.workers
    return min(8, _own_cpus(settings.devices)) if device.type == "cuda" else 0


def _own_cpus(devices: int) -> int:
    cpus = len(usable_cpus())
    if not _is_a_task():
        return cpus // devices
    # A task is bound to its own CPUs at some sites, and to the whole job's or none at others.
    share = int(os.environ.get("SLURM_CPUS_ON_NODE", cpus * devices)) // devices
    return min(cpus, int(os.environ.get("SLURM_CPUS_PER_TASK", share)))


@contextmanager
def fast_kernels(deterministic: bool) -> Iterator[None]:
    """Within the block, use TF32, and either tuned kernels or repeatable ones."""
    was_tuned, mode = torch.backends.cudnn.benchmark, torch.get_deterministic_debug_mode()
    torch.backends.cudnn.benchmark = not deterministic
    if deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.set_deterministic_debug_mode("error")
    try:
        with matmul_precision("tf32"):
            yield
    finally:
        torch.backends.cudnn.benchmark = was_tuned
        torch.set_deterministic_debug_mode(mode)
