"""For layers whose images depend on each other, when the batch is split over ranks.

Such a layer has a method `group_size(batch_size)`: how many neighbouring images of a batch depend on each other, which
is `batch_size` if all do. Training then keeps each group in one pass. Where a group spans ranks it turns on
`spanning`, and every rank must make the same calls below in the same order. At all other times they do nothing.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

_is_spanning = False  # No context variable: a GPU's backward pass runs in another thread, and may recompute layers.


@contextmanager
def spanning(is_on: bool = True) -> Iterator[None]:
    global _is_spanning
    before, _is_spanning = _is_spanning, is_on
    try:
        yield
    finally:
        _is_spanning = before


def is_spanning() -> bool:
    return _is_spanning


def total(x: Tensor) -> Tensor:
    """The sum of all ranks' `x`. It can be differentiated any number of times."""
    return _Sum.apply(x) if _is_spanning else x


def gather(x: Tensor) -> Tensor:
    """All ranks' `x` in the batch's order. It can be differentiated any number of times. Meant for small tensors."""
    if not _is_spanning:
        return x
    own, zeros = dist.get_rank(), torch.zeros_like(x)
    return total(torch.cat([x if rank == own else zeros for rank in range(dist.get_world_size())]))


def own_share(x: Tensor) -> Tensor:
    """This rank's rows of a tensor that has one for each gathered image."""
    return x.chunk(dist.get_world_size())[dist.get_rank()] if _is_spanning else x


class _Sum(torch.autograd.Function):
    """Each rank's loss depends on each rank's input, so the gradient is such a sum too."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        x = x.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(x)  # The compiler turns it into a functional collective, so the graph stays whole.
        return x

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _Sum.apply(gradient)
