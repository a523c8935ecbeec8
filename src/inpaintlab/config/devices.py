"""This rank's device and loader workers."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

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


@contextmanager
def fast_kernels(deterministic: bool) -> Iterator[None]:
    """TF32, and either tuned kernels or repeatable ones."""
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    before, mode = (matmul.allow_tf32, cudnn.allow_tf32, cudnn.benchmark), torch.get_deterministic_debug_mode()
    matmul.allow_tf32, cudnn.allow_tf32, cudnn.benchmark = True, True, not deterministic
    if deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.set_deterministic_debug_mode("error")
    try:
        yield
    except RuntimeError as error:
        if "does not have a deterministic implementation" not in str(error):
            raise
        raise InpaintlabError(f"deterministic=true cannot hold: {str(error).partition(', but')[0]}") from error
    finally:
        matmul.allow_tf32, cudnn.allow_tf32, cudnn.benchmark = before
        torch.set_deterministic_debug_mode(mode)
