"""Why a GPU cannot be used. Commands ask before they have imported torch."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from inpaintlab.errors import InpaintlabError

if TYPE_CHECKING:
    import torch

OTHER_BUILDS = "docs/install.md shows how to install another build of torch."


def has_nvidia_device() -> bool:
    """Whether or not torch can use it."""
    return Path("/dev/nvidiactl").exists()


def why_no_gpu() -> str:
    import torch

    if torch.version.cuda is None:
        return f"torch {torch.__version__} is built without CUDA. {OTHER_BUILDS}"
    if "SLURM_JOB_ID" in os.environ:
        return "Check that srun asks for GPUs, as with --gpus-per-node, and that nvidia-smi works on the node."
    return "Check CUDA_VISIBLE_DEVICES, and that nvidia-smi works."


def require_working(device: torch.device) -> None:
    """torch counts a GPU whose driver is too old, or for which it has no kernels."""
    import torch

    try:
        torch.ones(1, device=device).item()
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
        is_the_build = "driver" in reason or "kernel image" in reason
        advice = f"\nCUDA 13 needs driver 580 and a GPU newer than the V100. {OTHER_BUILDS}" if is_the_build else ""
        raise InpaintlabError(f"torch {torch.__version__} cannot use {device}: {reason}{advice}") from error


@contextmanager
def explaining_memory(advice: str) -> Iterator[None]:
    """Turn running out of a GPU's memory into an error that says what to try."""
    import torch

    try:
        yield
    except torch.OutOfMemoryError as error:
        raise InpaintlabError(f"The GPU is out of memory. {advice}") from error
