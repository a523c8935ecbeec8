"""The 3×3 convolution as Winograd's F(4×4, 3×3) (Lavin and Gray, 2016), which takes a quarter of the products.

Maps are (B, H, W, C) and kernels (O, C, 3, 3). Each 6×6 tile of the input gives a 4×4 tile of the output.
"""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

STEP, SIDE = 4, 6
BAND = 2**20  # Values of tiles that are worked on at once, so that they stay in the cache.
LEAST_TILES = 256  # A product needs some rows to be quick.

# For the points 0, ±1, ±2 and infinity.
OF_INPUT = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
OF_KERNEL = [
    [1 / 4, 0, 0],
    [-1 / 6, -1 / 6, -1 / 6],
    [-1 / 6, 1 / 6, -1 / 6],
    [1 / 24, 1 / 12, 1 / 6],
    [1 / 24, -1 / 12, 1 / 6],
    [0, 0, 1],
]
TO_OUTPUT = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]


def _both_ways(rows: list) -> Tensor:
    return torch.from_numpy(np.kron(rows, rows).astype(np.float32))


_of_input, _of_kernel, _to_output = _both_ways(OF_INPUT), _both_ways(OF_KERNEL), _both_ways(TO_OUTPUT)


def _tiles(x: Tensor, side: int, padding: int) -> Tensor:
    """-> a view (side, side, B, down, across, C). The last tiles are filled up with zeros."""
    below, right = (padding + -(length + 2 * padding - side) % STEP for length in x.shape[1:3])
    if below or right:
        x = F.pad(x, (0, 0, padding, right, padding, below))
    return x.unfold(1, side, STEP).unfold(2, side, STEP).permute(4, 5, 0, 1, 2, 3)


def bands(grid: torch.Size, values: int) -> Iterator[tuple[slice, slice]]:
    """Cuts a grid of tiles, each of that many values, into runs of images or of rows."""
    images, down, across = grid
    rows = max(1, max(BAND // values, LEAST_TILES) // across)
    together = max(1, rows // down)
    for image in range(0, images, together):
        for row in range(0, down, rows):
            yield slice(image, image + together), slice(row, row + rows)


def _bands_of(tiles: Tensor) -> Iterator[tuple[slice, ...]]:
    for band in bands(tiles.shape[2:5], SIDE * SIDE * tiles.shape[5]):
        yield slice(None), slice(None), *band


def _transformed(matrix: Tensor, tiles: Tensor) -> Tensor:
    """-> (36, tiles, C)"""
    return (matrix @ tiles.reshape(matrix.shape[1], -1)).view(len(matrix), -1, tiles.shape[-1])


def convolve(x: Tensor, kernel: Tensor, padding: int) -> Tensor:
    tiles = _tiles(x, SIDE, padding)
    images, down, across = tiles.shape[2:5]
    kernels = _transformed(_of_kernel, kernel.permute(2, 3, 0, 1)).mT
    output = x.new_empty(images, down, STEP, across, STEP, len(kernel))
    for band in _bands_of(tiles):
        target = output.permute(2, 4, 0, 1, 3, 5)[band]
        target.copy_(_transformed(_to_output, _transformed(_of_input, tiles[band]) @ kernels).view(target.shape))
    height, width = (length + 2 * padding - 2 for length in x.shape[1:3])
    return output.view(images, down * STEP, across * STEP, -1)[:, :height, :width].contiguous()


def kernel_gradient(x: Tensor, gradient: Tensor, padding: int) -> Tensor:
    inputs, outputs = _tiles(x, SIDE, padding), _tiles(gradient, STEP, 0)
    total = None
    for band in _bands_of(inputs):
        factors = _transformed(_to_output.T, outputs[band]).mT, _transformed(_of_input, inputs[band])
        total = torch.bmm(*factors) if total is None else total.baddbmm_(*factors)
    assert total is not None
    return _transformed(_of_kernel.T, total).unflatten(0, (3, 3)).permute(2, 3, 0, 1)
