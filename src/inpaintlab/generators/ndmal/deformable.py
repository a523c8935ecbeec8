"""The 3×3 deformable convolution of Eq. 6, as bilinear sampling and one matrix product."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from inpaintlab.layers.compiling import is_exporting
from inpaintlab.layers.layout import to_maps, to_tokens
from inpaintlab.layers.linear import linear
from inpaintlab.layers.precision import full_precision

BORDER = 2  # Zeros around the map: a sample clamped to this border reads only zeros.


def deformable_conv(x: Tensor, offsets: Tensor, weight: Tensor) -> Tensor:
    """x (B, C, H, W), offsets (B, 18, H, W) as (dy, dx) for each tap, weight (O, C, 3, 3) -> (B, O, H, W)."""
    # grid_sample suits GPUs and ONNX. On a CPU it is serial for one image and several times slower.
    # Its backward pass on a GPU is not repeatable.
    prefers_lookup = x.device.type == "cpu" or torch.are_deterministic_algorithms_enabled()
    sample = sample_by_lookup if prefers_lookup and not is_exporting() else sample_by_grid
    with full_precision(x.device):
        taps = sample(x, *tap_positions(offsets))
    return to_maps(linear(taps.flatten(0, 2), to_tokens(weight).flatten(1)).unflatten(0, taps.shape[:3]))


def tap_positions(offsets: Tensor) -> tuple[Tensor, Tensor]:
    """The rows and the columns at which to sample, each (B, H, W, 9) and always fp32."""
    height, width = offsets.shape[2:]
    offsets = to_tokens(offsets).float()
    tap = torch.arange(9, device=offsets.device)
    rows = torch.arange(height, device=offsets.device)[:, None, None] + (tap // 3 - 1)
    columns = torch.arange(width, device=offsets.device)[:, None] + (tap % 3 - 1)
    return offsets[..., 0::2] + rows.float(), offsets[..., 1::2] + columns.float()


def sample_by_grid(x: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """-> (B, H, W, 9·C)"""
    height, width = x.shape[2:]
    grid = torch.stack([(2 * columns + 1) / width - 1, (2 * rows + 1) / height - 1], dim=-1)
    taps = F.grid_sample(x.float(), grid.flatten(1, 2), align_corners=False)
    return to_tokens(taps).to(x.dtype).flatten(2).unflatten(1, (height, width))


def sample_by_lookup(x: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """-> (B, H, W, 9·C). Each sample is a weighted sum of four rows in a table of pixels."""
    batch, channels, height, width = x.shape
    table = F.pad(to_tokens(x), (0, 0, BORDER, BORDER, BORDER, BORDER))
    pitch = width + 2 * BORDER
    rows, columns = rows.clamp(-BORDER, height), columns.clamp(-BORDER, width)
    top, left = rows.detach().floor(), columns.detach().floor()
    image = torch.arange(batch, dtype=torch.int32, device=x.device)[:, None, None, None] * (height + 2 * BORDER)
    # A NaN offset must give a NaN loss, not an index out of range.
    corner = (image + top.nan_to_num().int() + BORDER) * pitch + left.nan_to_num().int() + BORDER
    down, right = (rows - top).flatten(), (columns - left).flatten()
    taps = _BilinearLookup.apply(table.reshape(-1, channels), corner.flatten(), down, right, pitch)
    return taps.view(batch, height, width, 9 * channels)


def _four_rows(corner: Tensor, pitch: int) -> Tensor:
    return torch.stack([corner, corner + 1, corner + pitch, corner + pitch + 1], dim=1)


def _corner_weights(down: Tensor, right: Tensor) -> list[Tensor]:
    return [(1 - down) * (1 - right), (1 - down) * right, down * (1 - right), down * right]


def _blend(table: Tensor, rows: Tensor, weights: list[Tensor]) -> Tensor:
    # The 16-bit kernel is several times slower on rows shorter than a vector register.
    dtype = torch.promote_types(table.dtype, torch.float32) if table.shape[1] < 16 else table.dtype
    stacked = torch.stack(weights, dim=1).to(dtype)
    return F.embedding_bag(rows, table.detach().to(dtype), per_sample_weights=stacked, mode="sum").to(table.dtype)


class _BilinearLookup(torch.autograd.Function):
    """embedding_bag has a fast forward and a slow backward, so the backward is written as forwards too."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, corner: Tensor, down: Tensor, right: Tensor, pitch: int) -> Tensor:
        ctx.save_for_backward(table, corner, down, right)
        ctx.pitch = pitch
        return _blend(table, _four_rows(corner, pitch), _corner_weights(down, right))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, Tensor, Tensor, None]:
        table, corner, down, right = ctx.saved_tensors
        gradient = gradient.contiguous()
        rows = _four_rows(corner, ctx.pitch)
        slope_down = _blend(table, rows, [right - 1, -right, 1 - right, right])
        slope_right = _blend(table, rows, [down - 1, 1 - down, -down, down])

        # Sorted by corner, the samples that touch one pixel form one bag: no atomics, so it is repeatable.
        sorted_corner, order = corner.sort(stable=True)
        starts = torch.searchsorted(sorted_corner, torch.arange(len(table), dtype=torch.int32, device=table.device))
        table_gradient = torch.zeros_like(table)
        weights = _corner_weights(down.index_select(0, order), right.index_select(0, order))
        for shift, weight in zip((0, 1, ctx.pitch, ctx.pitch + 1), weights):
            part = F.embedding_bag(order, gradient, starts, per_sample_weights=weight.to(gradient.dtype), mode="sum")
            table_gradient = table_gradient + F.pad(part, (0, 0, shift, -shift))

        down_gradient = (gradient * slope_down).sum(1, dtype=down.dtype)
        right_gradient = (gradient * slope_right).sum(1, dtype=down.dtype)
        return table_gradient, None, down_gradient, right_gradient, None
