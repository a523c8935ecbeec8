"""Process-wide settings. Commands apply them; the Python interface leaves its caller's process alone."""

import ctypes
import gc
import os
import platform
import tempfile
from contextlib import suppress
from pathlib import Path

from inpaintlab.errors import InpaintlabError
from inpaintlab.layers.gpu import has_nvidia_device
from inpaintlab.storage.records import cache_folder

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
SPINS = 800
YOUNG_COLLECTIONS = 1000  # Between two of the whole heap.


def set_up_process(accelerator: str = "auto") -> None:
    # The libraries are millions of objects, which the collector would walk again and again as they load.
    gc.set_threshold(*gc.get_threshold()[:2], YOUNG_COLLECTIONS)
    # torch's own default is in /tmp, which each node of a sweep would fill anew.
    with suppress(InpaintlabError):  # A read-only home must not stop a command that needs no cache.
        os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(cache_folder("compiled")))
    # OpenMP's threads spin for milliseconds while they wait, so two jobs on the same cores would starve each other.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", str(SPINS))
    # Beside a GPU it would gain nothing, and keep each rank and loader worker at its peak size.
    is_on_cpu = accelerator == "cpu" or (accelerator == "auto" and not has_nvidia_device())
    if is_on_cpu and platform.libc_ver()[0] == "glibc":
        # glibc hands freed tensors back to the kernel, and faulting them in again can double a CPU step.
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, -1)


def set_up_rank(accelerator: str, cpus: set[int], local_ranks: int) -> None:
    """Set up a rank's process, on the node that does the work. The node's ranks share `cpus`."""
    import torch

    set_up_process(accelerator)
    if cpus != usable_cpus():
        os.sched_setaffinity(0, cpus)
    if local_ranks > 1 or len(cpus) < torch.get_num_threads():
        torch.set_num_threads(max(1, min(len(cpus), torch.get_num_threads()) // local_ranks))
    # Triton replaces files that other processes have open, which on NFS gives them stale handles.
    with suppress(OSError, AttributeError):  # Windows has no user ids.
        own = Path(tempfile.gettempdir(), f"inpaintlab-triton-{os.getuid()}")
        os.environ.setdefault("TRITON_CACHE_DIR", str(own))


def usable_cpus() -> set[int]:
    """The CPUs on which this process may run. Only Linux can tell, so elsewhere they are all."""
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
