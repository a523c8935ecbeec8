"""Features whose size says nothing."""

from torch import Tensor


def unit_channels(x: Tensor) -> Tensor:
    """Each position's vector, scaled to a mean square of 1."""
    return x * (x.float().square().mean(1, keepdim=True) + 1e-6).rsqrt().to(x.dtype)
