"""The metrics' names and directions, without their heavy imports."""

from collections.abc import Mapping
from typing import Any

PIXEL = ("psnr", "ssim", "l1", "hole_psnr", "hole_l1")
LPIPS = {"lpips_vgg": "vgg16", "lpips_alex": "alexnet"}
DISTRIBUTION = {
    "fid": "inception",
    "kid": "inception",
    "p_ids": "inception",
    "u_ids": "inception",
    "fd_dinov2": "dinov2",
}
ALL = (*PIXEL, *LPIPS, *DISTRIBUTION, "texture")
COLUMNS = ("image", "mask_set", "hole_ratio")  # Those that per_image.csv has before the metrics.
HIGHER_IS_BETTER = frozenset({"psnr", "ssim", "hole_psnr", "p_ids", "u_ids"})


def higher_is_better(metric: str, protocol: Mapping[str, Any]) -> bool:
    """`protocol` is that of a job's settings or of a result, which gives the directions of the user's metrics."""
    extra = (protocol.get("extra_metrics") or {}).get(metric)
    return extra["higher_is_better"] if extra else metric in HIGHER_IS_BETTER


def metric_of(column: str) -> str:
    """The metric that is reported under this name. DINOv2's name goes on with its network's size."""
    return "fd_dinov2" if column.startswith("fd_dinov2") else column


def value_of(metric: str, values: Mapping[str, Any], prefix: str = "") -> Any:
    """A metric's value among those that were reported with `prefix` before their names, or None."""
    reported = (key for key in values if key.startswith(prefix) and metric_of(key.removeprefix(prefix)) == metric)
    return values.get(next(reported, ""))
