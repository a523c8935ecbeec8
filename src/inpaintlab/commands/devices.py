"""This rank's device and loader workers."""

import os

import torch

from inpaintlab.config.schema import Common
from inpaintlab.errors import InpaintlabError


def rank() -> int:
    return int(os.environ.get("RANK", 0)) if "LOCAL_WORLD_SIZE" in os.environ else 0


def own_device(settings: Common) -> torch.device:
    gpus = 0 if settings.accelerator == "cpu" else torch.cuda.device_count()
    if not gpus and settings.accelerator != "cuda":
        return torch.device("cpu")
    if gpus < settings.devices:
        raise InpaintlabError(f"devices={settings.devices} needs as many GPUs, and this node shows {gpus}")
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) if settings.devices > 1 else 0)
    torch.cuda.set_device(device)
    return device


def loader_workers(settings: Common, device: torch.device) -> int:
    if settings.workers is not None:
        return settings.workers
    return min(8, len(os.sched_getaffinity(0)) // settings.devices) if device.type == "cuda" else 0


def use_fast_kernels(deterministic: bool) -> None:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
    torch.backends.cudnn.benchmark = not deterministic
    if deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
