"""The whole network: head, transformer stages, tail and refinement."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from inpaintlab.contracts import Generator, composite
from inpaintlab.errors import InpaintlabError
from inpaintlab.generators.mswtn.block import Block, BlockDesign, Stage
from inpaintlab.generators.mswtn.convolutional import Decoder, Down, Encoder, Up, UpAndAdd
from inpaintlab.generators.mswtn.fusion import FUSIONS
from inpaintlab.layers.equalised import EqualisedConv
from inpaintlab.layers.layout import stack_channels, to_maps, to_tokens


def any_valid(valid: Tensor, cell: int) -> Tensor:
    """(B, H, W, 1) -> (B, H / cell, W / cell, 1)"""
    return (F.max_pool2d(to_maps(valid).float(), cell)[:, 0] > 0)[..., None]


class Transformer(nn.Module):
    """Stages that halve the map and double the channels, then undo it."""

    def __init__(self, channels: int, depths: Sequence[int], design: BlockDesign) -> None:
        super().__init__()
        widths = [channels * 2**level for level in range(len(depths) // 2 + 1)]
        self.stages = nn.ModuleList(
            Stage(width, depth, design) for width, depth in zip(widths + widths[-2::-1], depths)
        )
        self.merges = nn.ModuleList(EqualisedConv(narrow, wide, stride=2) for narrow, wide in pairwise(widths))
        self.ups = nn.ModuleList(UpAndAdd(wide, narrow) for wide, narrow in pairwise(reversed(widths)))

    def forward(self, x: Tensor, valid: Tensor) -> Tensor:
        x, valid = self.stages[0](x, valid)
        skips = []
        for index, merge in enumerate(self.merges, start=1):
            skips.append(x)
            x, valid = self.stages[index](merge(x), any_valid(valid, 2))
        for index, up in enumerate(self.ups, start=len(self.merges) + 1):
            doubled = valid[:, :, None, :, None].expand(-1, -1, 2, -1, 2, -1).flatten(3, 4).flatten(1, 2)
            x, valid = self.stages[index](up(x, skips.pop()), doubled)
        return x


class MSWTN(Generator):
    recomputable = (Block, Down, Up)
    repeated = (Block,)
    exports_any_size = False

    def __init__(
        self,
        widths: Sequence[int] = (64, 128, 192),
        depths: Sequence[int] = (2, 3, 4, 3, 2),
        refinement_widths: Sequence[int] = (64, 128, 256, 512, 512),
        windows: Sequence[int] = (4, 8, 16),
        head_width: int = 32,
        mlp_ratio: int = 2,
        fusion: str = "psa",
        mask_update: str = "selective",
    ) -> None:
        super().__init__()
        if len(depths) % 2 == 0:
            raise InpaintlabError(f"MSWTN needs an odd number of depths, not {depths}")
        if not 0 < len(windows) <= widths[-1] or min(windows) < 1:
            raise InpaintlabError(f"MSWTN needs 1 to {widths[-1]} positive window sizes, not {windows}")
        if fusion not in FUSIONS:
            raise InpaintlabError(f"MSWTN's fusion is one of {', '.join(FUSIONS)}, not {fusion!r}")
        if mask_update not in ("selective", "window"):
            raise InpaintlabError(f"MSWTN's mask_update is selective or window, not {mask_update!r}")
        self.token_size = 2 ** (len(widths) - 1)
        self.size_multiple = max(self.token_size * 2 ** (len(depths) // 2), 2 ** (len(refinement_widths) - 1))
        design = BlockDesign(
            windows, head_width, mlp_ratio, fusion, mask_update == "selective", max(1, sum(depths) - 1)
        )
        self.head = Encoder(4, widths, depth=1)
        self.transformer = Transformer(widths[-1], depths, design)
        self.tail = Decoder(widths)
        self.refinement = nn.Sequential(Encoder(7, refinement_widths, depth=2), Decoder(refinement_widths))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, masked: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        known = self.shown(2 * masked - 1, mask)
        features = self.head(stack_channels(known, mask - 0.5))
        tokens = self.transformer(features[-1], any_valid(to_tokens(mask) <= 0, self.token_size))
        coarse = self.tail([*features[:-1], tokens])
        pasted = composite(coarse, known, mask)
        final = pasted + self.refinement(stack_channels(pasted, known, mask - 0.5))
        return (coarse + 1) / 2, (final + 1) / 2
