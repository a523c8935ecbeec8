"""Metrics on the pixels of each pair. Inputs are (B, 3, H, W) in [0, 1]; outputs are (B,)."""

from collections.abc import Collection

import torch
import torch.nn.functional as F
from torch import Tensor

from inpaintlab.errors import InpaintlabError

MAX_PSNR = 100.0  # For an identical pair, so that means stay finite.
SSIM_WINDOW, SSIM_SIGMA = 11, 1.5


def psnr(squared_error: Tensor) -> Tensor:
    return (-10 * squared_error.log10()).clamp_max(MAX_PSNR)


def ssim(output: Tensor, target: Tensor) -> Tensor:
    """scikit-image's Gaussian variant. The window is applied as two 1-D filters, without padding."""
    if min(output.shape[2:]) < SSIM_WINDOW:
        raise InpaintlabError(f"SSIM needs images of at least {SSIM_WINDOW}×{SSIM_WINDOW} pixels")
    # Centring keeps E[x²] - E[x]² accurate in fp32.
    x, y = output - 0.5, target - 0.5
    moments = torch.cat([x, y, x * x + y * y, x * y], 1).contiguous(memory_format=torch.channels_last)
    offsets = torch.arange(SSIM_WINDOW, device=x.device) - SSIM_WINDOW // 2
    window = (-0.5 * (offsets / SSIM_SIGMA) ** 2).softmax(0).expand(12, 1, 1, -1)
    mean_x, mean_y, squares, products = F.conv2d(F.conv2d(moments, window, groups=12), window.mT, groups=12).chunk(4, 1)
    structure = (2 * (products - mean_x * mean_y) + 0.03**2) / (squares - mean_x**2 - mean_y**2 + 0.03**2)
    mean_x, mean_y = mean_x + 0.5, mean_y + 0.5
    luminance = (2 * mean_x * mean_y + 0.01**2) / (mean_x**2 + mean_y**2 + 0.01**2)
    return (luminance * structure).mean((1, 2, 3), dtype=torch.float64)


def pixel_metrics(output: Tensor, target: Tensor, mask: Tensor, names: Collection[str]) -> dict[str, Tensor]:
    """The hole metrics of an empty mask are NaN."""
    error = output - target
    errors = torch.stack([error.abs().mean(1), error.square().mean(1)]).double()
    l1, squared = errors.mean((2, 3))
    hole_l1, hole_squared = (errors * mask[:, 0]).sum((2, 3)) / mask.sum((1, 2, 3), dtype=torch.float64)
    values = {"psnr": psnr(squared), "l1": l1, "hole_psnr": psnr(hole_squared), "hole_l1": hole_l1}
    if "ssim" in names:
        values["ssim"] = ssim(output, target)
    return {name: values[name] for name in names if name in values}
