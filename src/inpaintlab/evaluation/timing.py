"""Timing candidates against each other on a noisy machine."""

import os
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import Any

import torch
import torch.nn.functional as F

from inpaintlab.layers.precision import DTYPES

Work = Callable[[], Any]
SHORTEST_SAMPLE = 0.3  # seconds


def _seconds(work: Work, device: torch.device, calls: int = 1) -> float:
    wait = torch.get_device_module(device).synchronize
    wait()
    start = time.perf_counter()
    for _ in range(calls):
        work()
    wait()
    return (time.perf_counter() - start) / calls


def _spread(values: Sequence[float]) -> dict[str, float]:
    return {"median": statistics.median(values), "min": min(values), "max": max(values)}


def time_in_turn(works: Mapping[str, Work], repeats: int, device: torch.device) -> dict[str, dict[str, Any]]:
    """After four warm-up calls, each round times every candidate. Speed-ups are over the first, round by round."""
    first_calls = {name: _seconds(work, device) for name, work in works.items()}
    for work in works.values():  # A training step's CUDA graphs are recorded in its second and third call.
        work()
        work()
    calls = {name: max(1, round(SHORTEST_SAMPLE / _seconds(work, device))) for name, work in works.items()}
    rounds = [{name: _seconds(work, device, calls[name]) for name, work in works.items()} for _ in range(repeats)]
    reference = next(iter(works))
    return {
        name: {
            "seconds": _spread([times[name] for times in rounds]),
            "speedup": _spread([times[reference] / times[name] for times in rounds]),
            "first_call_seconds": first_calls[name],
        }
        for name in works
    }


def peak_memory(work: Work, device: torch.device) -> int:
    """The most bytes of tensors that one call holds at once, beyond the weights and optimiser state."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # The profiler would chatter on stderr.
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        work()
    assert profile.kineto_results is not None
    changes = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    return max(accumulate(event.nbytes() for event in sorted(changes, key=lambda event: event.start_ns())), default=0)


def arithmetic_limit(device: torch.device, precision: str) -> float:
    """GFLOP/s of the faster of a large matrix product and a wide convolution."""
    side = 8192 if device.type == "cuda" else 2048
    matrix = torch.randn(side, side, device=device, dtype=DTYPES[precision])
    maps = matrix.view(-1, 64, 64, 256).permute(0, 3, 1, 2)
    kernel = matrix.flatten()[: 256 * 256 * 9].view(256, 3, 3, 256).permute(0, 3, 1, 2)
    works = {
        2 * side**3: lambda: matrix @ matrix,
        2 * maps.numel() * 256 * 9: lambda: F.conv2d(maps, kernel, padding=1),
    }
    return max(flops / _seconds(work, device) / 1e9 for flops, work in works.items() for _ in range(5))
