"""The process groups through which a job's ranks talk."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from inpaintlab.config.schema import Evaluate, Train
from inpaintlab.distributed import watchdog


class HostGroup:
    """Collectives on the CPU, which stall no GPU and notice at once that a rank has gone. Alone, they do nothing."""

    def __init__(self, group: Any = None) -> None:
        self.group = group

    def barrier(self) -> None:
        if self.group is not None:
            dist.barrier(self.group)

    def maximum(self, *values: int) -> list[int]:
        """The largest of each value over the ranks."""
        tensor = torch.tensor(values)
        if self.group is not None:
            dist.all_reduce(tensor, dist.ReduceOp.MAX, self.group)
        return tensor.tolist()


@contextmanager
def rendezvous(settings: Train | Evaluate, device: torch.device) -> Iterator[HostGroup]:
    """Meet the other ranks, before any slow work, so that one that never starts is noticed within `hang_minutes`.

    Lightning would do this too, but would register NCCL's collective shutdown at exit, where a failed rank then waits
    for the others. A group that the caller has made is used instead, and left open.
    """
    if settings.world_size == 1:
        yield HostGroup()
        return
    timeout = timedelta(minutes=settings.hang_minutes) if settings.hang_minutes else watchdog.LONGEST_WAIT
    if is_own := not dist.is_initialized():
        gpu = device if device.type == "cuda" else None
        os.environ.setdefault("TORCH_FR_DUMP_TEMP_FILE", str(settings.folder / "nccl_trace_rank_"))
        dist.init_process_group("nccl" if gpu else "gloo", timeout=timeout, device_id=gpu)
        watchdog.watch(dist.group.WORLD)
    host = dist.new_group(backend="gloo", timeout=timeout)
    watchdog.watch(host)
    yield HostGroup(host)
    dist.destroy_process_group(None if is_own else host)
