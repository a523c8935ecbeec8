"""Multi-head contextual attention (MCA), Eq. 2."""

from contextlib import AbstractContextManager, nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from inpaintlab.generators.mswtn.windows import Windows
from inpaintlab.layers.equalised import EqualisedLinear
from inpaintlab.layers.precision import full_precision


def _kernels_for(tokens: Tensor) -> AbstractContextManager:
    """cuDNN pads a window to 128 tokens. That is slow, and for 64 its gradient can be NaN (pytorch#196678)."""
    if tokens.is_cuda and tokens.shape[2] % 128:
        return sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])
    return nullcontext()


class ContextualAttention(nn.Module):
    """Window attention in which every token is a query and only valid tokens are keys."""

    def __init__(self, channels: int, head_width: int, window: int, shifted: bool) -> None:
        super().__init__()
        most_heads = max(1, round(channels / head_width))
        self.heads = max(heads for heads in range(1, most_heads + 1) if channels % heads == 0)
        self.window, self.shifted = window, shifted
        self.query_key = EqualisedLinear(channels, 2 * channels)
        self.value = EqualisedLinear(channels, channels)
        self.project = EqualisedLinear(channels, channels)

    def forward(self, x: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        """x (B, H, W, C), valid (B, H, W, 1) -> the output, and which tokens saw a valid key."""
        windows = Windows(x.shape[1], x.shape[2], self.window, self.shifted)
        tokens = windows.split(x)
        inverse_length = tokens.float().square().sum(-1, keepdim=True).clamp_min(1e-12).rsqrt()
        query, key = self.query_key((tokens * inverse_length).to(x.dtype)).chunk(2, dim=-1)

        allowed = windows.split(valid).mT
        region = windows.same_region(x.device)
        if region is not None:
            allowed = allowed & region
        reached = allowed.any(-1, keepdim=True)
        # With no valid key the paper's -3000 cancels in the softmax, so all keys count.
        allowed = allowed | (~reached if region is None else ~reached & region)

        heads = [self._by_head(part) for part in (query, key, self.value(tokens))]
        # The CPU's 16-bit kernel is slower than its fp32 one on windows this small: fivefold in backward.
        dtype = torch.promote_types(query.dtype, torch.float32) if x.device.type == "cpu" else query.dtype
        with full_precision(x.device), _kernels_for(tokens):
            attended = F.scaled_dot_product_attention(
                heads[0].to(dtype), heads[1].to(dtype), heads[2].to(dtype), allowed.flatten(0, 1)[:, None]
            ).to(query.dtype)
        output = self.project(attended.transpose(1, 2).flatten(2))
        return windows.join(output), windows.join(reached.expand(-1, -1, tokens.shape[2], -1))

    def _by_head(self, x: Tensor) -> Tensor:
        """(B, windows, tokens, C) -> (B·windows, heads, tokens, C / heads)"""
        return torch.unflatten(x.flatten(0, 1), -1, (self.heads, -1)).transpose(1, 2)
