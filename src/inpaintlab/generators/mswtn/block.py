"""The MSWT block, Eq. 1, and a stage of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from inpaintlab.generators.mswtn.attention import ContextualAttention
from inpaintlab.generators.mswtn.fusion import FUSIONS
from inpaintlab.generators.mswtn.mask_update import selective_update
from inpaintlab.layers.equalised import EqualisedLinear
from inpaintlab.layers.layout import to_maps, to_tokens


@dataclass(frozen=True)
class BlockDesign:
    windows: Sequence[int]
    head_width: int
    mlp_ratio: int
    fusion: str
    selective: bool
    updates: int  # Selective updates after which every token is valid.


class Block(nn.Module):
    def __init__(self, channels: int, design: BlockDesign, shifted: bool) -> None:
        super().__init__()
        self.selective, self.updates = design.selective, design.updates
        groups = len(design.windows)
        self.widths = [channels // groups + (group < channels % groups) for group in range(groups)]
        self.attentions = nn.ModuleList(
            ContextualAttention(width, design.head_width, window, shifted)
            for width, window in zip(self.widths, design.windows)
        )
        self.fuse = FUSIONS[design.fusion](self.widths)
        self.feed_forward = nn.Sequential(
            EqualisedLinear(2 * channels, channels, activate=True),
            EqualisedLinear(channels, design.mlp_ratio * channels, activate=True),
            EqualisedLinear(design.mlp_ratio * channels, channels),
        )

    def forward(self, x: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        """x (B, H, W, C), valid (B, H, W, 1) -> the same two, updated."""
        results = [attend(group, valid) for attend, group in zip(self.attentions, x.split(self.widths, -1))]
        parts = [output for output, _ in results]
        if self.selective:
            valid = selective_update(parts, valid, self.updates)
        else:
            for _, reached in results:
                valid = valid | reached
        return self.feed_forward(torch.cat([self.fuse(parts), x], -1)), valid


class Stage(nn.Module):
    def __init__(self, channels: int, depth: int, design: BlockDesign) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(Block(channels, design, shifted=index % 2 == 1) for index in range(depth))

    def forward(self, x: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        """x (B, C, H, W), valid (B, H, W, 1) -> the same two, updated."""
        tokens = to_tokens(x)
        for block in self.blocks:
            tokens, valid = block(tokens, valid)
        return x + to_maps(tokens), valid
