"""The colours around the hole, diffused into it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from inpaintlab.contracts import hide
from inpaintlab.generators.prefill.rows import blurred

SMOOTHINGS = 4  # On each level of the pyramid
TRUST_GROWTH = 3  # A level up, a position with a third as much known under it is taken as known.


def push_pull(masked: Tensor, mask: Tensor) -> Tensor:
    """Averages the known pixels down a pyramid and blends back up (Gortler et al., 1996). Known pixels stay."""
    levels = [torch.cat([hide(masked, mask), 1 - mask], 1)]
    while max(levels[-1].shape[2:]) > 1:
        height, width = levels[-1].shape[2:]
        levels.append(F.avg_pool2d(F.pad(levels[-1], (0, width % 2, 0, height % 2), mode="replicate"), 2))
    filled = torch.full_like(levels[-1][:, :3], 0.5)
    for depth, level in reversed(list(enumerate(levels))):
        known = level[:, 3:]
        trust = (known * TRUST_GROWTH**depth).clamp(max=1) if depth < len(levels) - 1 else (known > 0).to(known.dtype)
        kept, free = trust * level[:, :3] / known.clamp_min(1e-12), 1 - trust
        filled = kept + free * F.interpolate(filled, level.shape[2:], mode="bilinear")
        for _ in range(SMOOTHINGS):
            filled = kept + free * blurred(filled, 3, 3)
    return filled
