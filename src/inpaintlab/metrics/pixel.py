"""Metrics on the pixels of each pair. Inputs are (B, 3, H, W) in [0, 1]; outputs are (B,)."""

import math
from collections.abc import Collection

import torch
import torch.nn.functional as F
from torch import Tensor

from inpaintlab.errors import InpaintlabError
from inpaintlab.metrics.tiles import tiles

MAX_PSNR = 100.0  # For an identical pair, so that means stay finite.
SSIM_WINDOW, SSIM_SIGMA = 11, 1.5


def psnr(squared_error: Tensor) -> Tensor:
    return (-10 * squared_error.log10()).clamp_max(MAX_PSNR)


def _summed(maps: Tensor) -> Tensor:
    return maps.sum((1, 2, 3), dtype=torch.float64)


def ssim(output: Tensor, target: Tensor) -> Tensor:
    """scikit-image's Gaussian variant. The window is applied as two 1-D filters, without padding."""
    if min(output.shape[2:]) < SSIM_WINDOW:
        raise InpaintlabError(f"SSIM needs images of at least {SSIM_WINDOW}×{SSIM_WINDOW} pixels")
    sums = [_summed(tile.trim(_ssim_map(tile.cut(output), tile.cut(target)))) for tile in tiles(output, SSIM_WINDOW)]
    return torch.stack(sums).sum(0) / (3 * math.prod(side - SSIM_WINDOW + 1 for side in output.shape[2:]))


def _ssim_map(output: Tensor, target: Tensor) -> Tensor:
    """For each window, at its top left corner."""
    # Centring keeps E[x²] - E[x]² accurate in fp32.
    x, y = output - 0.5, target - 0.5
    moments = torch.cat([x, y, x * x + y * y, x * y], 1).contiguous(memory_format=torch.channels_last)
    offsets = torch.arange(SSIM_WINDOW, device=x.device) - SSIM_WINDOW // 2
    window = (-0.5 * (offsets / SSIM_SIGMA) ** 2).softmax(0).expand(12, 1, 1, -1)
    mean_x, mean_y, squares, products = F.conv2d(F.conv2d(moments, window, groups=12), window.mT, groups=12).chunk(4, 1)
    structure = (2 * (products - mean_x * mean_y) + 0.03**2) / (squares - mean_x**2 - mean_y**2 + 0.03**2)
    mean_x, mean_y = mean_x + 0.5, mean_y + 0.5
    luminance = (2 * mean_x * mean_y + 0.01**2) / (mean_x**2 + mean_y**2 + 0.01**2)
    return luminance * structure


def mean_errors(output: Tensor, target: Tensor, mask: Tensor) -> dict[str, Tensor]:
    """Absolute and squared, over the image and over the hole. Those of an empty hole are NaN."""
    sums = []
    for tile in tiles(output, margin=0):
        error, hole = tile.cut(output) - tile.cut(target), tile.cut(mask)
        maps = error.abs().mean(1, keepdim=True), error.square().mean(1, keepdim=True)
        sums.append(torch.stack([_summed(each) for each in (*maps, maps[0] * hole, maps[1] * hole, hole)]))
    l1, l2, hole_l1, hole_l2, area = torch.stack(sums).sum(0)
    pixels = math.prod(output.shape[2:])
    return {"l1": l1 / pixels, "l2": l2 / pixels, "hole_l1": hole_l1 / area, "hole_l2": hole_l2 / area}


def pixel_metrics(output: Tensor, target: Tensor, mask: Tensor, names: Collection[str]) -> dict[str, Tensor]:
    values = mean_errors(output, target, mask)
    values |= {"psnr": psnr(values.pop("l2")), "hole_psnr": psnr(values.pop("hole_l2"))}
    if "ssim" in names:
        values["ssim"] = ssim(output, target)
    return {name: values[name] for name in names if name in values}
