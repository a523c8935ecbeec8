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


def set_up_rank(accelerator: str) -> None:
    """On the node that does the work, which need not be the one that took the command."""
    set_up_process(accelerator)
    # Triton replaces files that other processes have open, which on NFS gives them stale handles.
    with suppress(OSError):
        own = Path(tempfile.gettempdir(), f"inpaintlab-triton-{os.getuid()}")
        os.environ.setdefault("TRITON_CACHE_DIR", str(own))
