"""The Selective Mask Update, Eq. 5 and 6."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

# Deep inside a hole many tokens score the same but for rounding, which differs with the batch, the device
# and the runtime. Scores within a factor of 1 + 1/SCORE_STEPS count as tied, and the earlier token wins.
SCORE_STEPS = 1024


def selective_update(parts: Sequence[Tensor], valid: Tensor, updates: int) -> Tensor:
    """Makes each image's ⌈tokens / updates⌉ best-scoring invalid tokens valid.

    parts: each window size's output, (B, H, W, C_i). valid: (B, H, W, 1).
    """
    tokens = valid.shape[1] * valid.shape[2]
    means = torch.stack([part.detach().float().mean(-1).flatten(1) for part in parts])
    log_score = (means.log_softmax(-1) + math.log(tokens)).logsumexp(0)
    level = (log_score.clamp_min(-1000) * SCORE_STEPS).round().long()
    rank = level * tokens - torch.arange(tokens, device=valid.device)
    rank = rank.masked_fill(valid.flatten(1), -(2**62))
    cutoff = rank.topk(math.ceil(tokens / updates), dim=1).values[:, -1:]
    return valid | (rank >= cutoff).view_as(valid)
