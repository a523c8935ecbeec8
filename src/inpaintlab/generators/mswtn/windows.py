"""Cutting a map of tokens into attention windows and putting it together again."""

import torch
import torch.nn.functional as F
from torch import Tensor


class Windows:
    """Windows of one size over an H×W map.

    A window shrinks to a smaller map. A map that the window does not divide is padded. Shifted windows
    wrap around as in Swin; `same_region` keeps apart the tokens that the wrap or the padding brought together.
    """

    def __init__(self, height: int, width: int, size: int, shifted: bool) -> None:
        self.height, self.width = height, width
        self.rows, self.columns = min(size, height), min(size, width)
        self.shift = tuple(size // 2 if shifted and size < side else 0 for side in (height, width))
        self.padding = (-height % self.rows, -width % self.columns)
        self.down = (height + self.padding[0]) // self.rows
        self.across = (width + self.padding[1]) // self.columns

    def split(self, x: Tensor) -> Tensor:
        """(B, H, W, C) -> (B, windows, tokens, C)"""
        if any(self.padding):
            x = F.pad(x, (0, 0, 0, self.padding[1], 0, self.padding[0]))
        if any(self.shift):
            x = x.roll((-self.shift[0], -self.shift[1]), (1, 2))
        x = x.reshape(-1, self.down, self.rows, self.across, self.columns, x.shape[-1])
        return x.transpose(2, 3).flatten(3, 4).flatten(1, 2)

    def join(self, x: Tensor) -> Tensor:
        """(B, windows, tokens, C) -> (B, H, W, C)"""
        x = x.reshape(-1, self.down, self.across, self.rows, self.columns, x.shape[-1])
        x = x.transpose(2, 3).flatten(3, 4).flatten(1, 2)
        if any(self.shift):
            x = x.roll(self.shift, (1, 2))
        return x[:, : self.height, : self.width] if any(self.padding) else x

    def same_region(self, device: torch.device) -> Tensor | None:
        """(1, windows, tokens, tokens), or None where every window is whole."""
        if not any(self.shift) and not any(self.padding):
            return None
        wrapped_row = (torch.arange(self.height, device=device) < self.shift[0]).int()
        wrapped_column = (torch.arange(self.width, device=device) < self.shift[1]).int()
        region = self.split((1 + 2 * wrapped_row[:, None] + wrapped_column)[None, :, :, None])
        return region == region.mT
