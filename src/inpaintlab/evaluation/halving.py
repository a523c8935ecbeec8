"""Scoring a batch that does not fit the device's memory."""

from collections.abc import Callable
from typing import Any

import torch


def in_parts_that_fit(work: Callable[..., list[Any]], items: list[Any], *arguments: Any) -> list[Any]:
    """`work(items, *arguments)`, which gives a result for each item and must keep no state."""
    try:
        return work(items, *arguments)
    except torch.OutOfMemoryError:
        if len(items) == 1:
            raise
    half = (len(items) + 1) // 2  # Out here, because the error holds on to the failed pass's tensors.
    return in_parts_that_fit(work, items[:half], *arguments) + in_parts_that_fit(work, items[half:], *arguments)
