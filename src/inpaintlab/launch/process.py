"""Process-wide settings. Commands apply them; the Python interface leaves its caller's process alone."""

import ctypes
import os
import platform
from contextlib import suppress

from inpaintlab.errors import InpaintlabError
from inpaintlab.storage.records import cache_folder

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def set_up_process() -> None:
    # torch's own default is in /tmp, which each node of a sweep would fill anew.
    with suppress(InpaintlabError):  # A read-only home must not stop a command that needs no cache.
        os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(cache_folder("compiled")))
    if platform.libc_ver()[0] == "glibc":
        # glibc hands freed tensors back to the kernel, and faulting them in again can double a CPU step.
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, -1)
