"""Feature maps are channels-last in memory, so these two views of them cost nothing."""

import torch
from torch import Tensor


def to_tokens(x: Tensor) -> Tensor:
    """(B, C, H, W) -> (B, H, W, C)"""
    return x.permute(0, 2, 3, 1)


def to_maps(x: Tensor) -> Tensor:
    """(B, H, W, C) -> (B, C, H, W)"""
    return x.permute(0, 3, 1, 2)


def stack_channels(*maps: Tensor) -> Tensor:
    """Concatenates along channels into a channels-last map, whatever the layout of the parts."""
    return to_maps(torch.cat([to_tokens(part) for part in maps], dim=-1).contiguous())


def halves(x: Tensor) -> list[Tensor]:
    """Of the channels. On a CPU they are copied: its kernels are several times slower on short runs of values."""
    parts = x.chunk(2, dim=1)
    return [part.contiguous(memory_format=torch.channels_last) if x.is_cpu else part for part in parts]
