"""The metrics' names and directions, without their heavy imports."""

PIXEL = ("psnr", "ssim", "l1", "hole_psnr", "hole_l1")
LPIPS = {"lpips_vgg": "vgg16", "lpips_alex": "alexnet"}
DISTRIBUTION = {
    "fid": "inception",
    "kid": "inception",
    "p_ids": "inception",
    "u_ids": "inception",
    "fd_dinov2": "dinov2",
}
ALL = (*PIXEL, *LPIPS, *DISTRIBUTION)
HIGHER_IS_BETTER = frozenset({"psnr", "ssim", "hole_psnr", "p_ids", "u_ids"})


def is_better(metric: str, value: float, than: float) -> bool:
    return value > than if metric in HIGHER_IS_BETTER else value < than
