"""The coarse and the fine U-shaped stage."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from inpaintlab.contracts import Generator, composite
from inpaintlab.errors import InpaintlabError
from inpaintlab.generators.ndmal.attention import WIRINGS, DeformableKeysValues, NestedAttentionLayer
from inpaintlab.generators.ndmal.gated import GatedConv, UpGatedConv
from inpaintlab.layers.layout import stack_channels

GREY = 0.45  # about the mean of photos
# The paper's rate. Faster, the offsets soon point outside the map, where no gradient brings them back.
OFFSET_RATE_LIMIT = 2e-4
CORRECTION_SHARE = 0.1  # Small, because an untrained coarse stage would drown the pre-fill.


class Concatenate(nn.Module):
    def forward(self, decoder: Tensor, encoder: Tensor) -> Tensor:
        return stack_channels(decoder, encoder)


class DecoderLevel(nn.Module):
    def __init__(self, inputs: int, width: int, join: nn.Module | None) -> None:
        super().__init__()
        self.up = UpGatedConv(inputs, width)
        self.join = join
        self.merge = GatedConv(width if join is None else 2 * width, width)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        x = self.up(x)
        return self.merge(x if self.join is None else self.join(x, skip))


class Stage(nn.Module):
    """`joins` holds one module for each level's skip, full resolution first; None leaves the skip out."""

    def __init__(self, widths: Sequence[int], bottleneck: int, joins: Sequence[nn.Module | None]) -> None:
        super().__init__()
        self.encoder = nn.ModuleList([GatedConv(4, widths[0])])
        self.encoder.extend(GatedConv(narrow, wide, stride=2) for narrow, wide in pairwise(widths))
        self.bottleneck = nn.Sequential(*(GatedConv(widths[-1], widths[-1]) for _ in range(bottleneck)))
        levels = [DecoderLevel(wide, narrow, join) for (narrow, wide), join in zip(pairwise(widths), joins)]
        self.decoder = nn.ModuleList(reversed(levels))
        self.to_rgb = nn.Conv2d(widths[0], 3, 1)
        self._start_from_grey()

    @torch.no_grad()
    def _start_from_grey(self) -> None:
        """Centres the input and the output, so that the first steps do not go on learning a constant."""
        first = self.encoder[0].get_parameter("conv.weight")
        self.encoder[0].get_parameter("conv.bias").copy_(-GREY * first[:, :3].sum((1, 2, 3)))
        self.to_rgb.weight.mul_(0.3)
        self.to_rgb.get_parameter("bias").fill_(GREY)

    def forward(self, image: Tensor, mask: Tensor) -> Tensor:
        x = stack_channels(image, mask)
        skips = []
        for layer in self.encoder:
            x = layer(x)
            skips.append(x)
        x = self.bottleneck(skips.pop())
        for level in self.decoder:
            x = level(x, skips.pop())
        return self.to_rgb(x).float()


class NDMAL(Generator):
    recomputable = (DecoderLevel,)

    def __init__(
        self,
        widths: Sequence[int] = (8, 16, 32, 64, 128),
        bottleneck: int = 4,
        heads: int = 8,
        deformable: bool = True,
        nested: bool = True,
        attention: str = "cross",
    ) -> None:
        super().__init__()
        if len(widths) < 2 or heads < 1 or any(width < 1 or width % heads for width in widths[:-1]):
            raise InpaintlabError(f"NDMAL needs two or more widths that {heads} heads divide, not {widths}")
        if attention not in WIRINGS:
            raise InpaintlabError(f"NDMAL's attention is one of {', '.join(WIRINGS)}, not {attention!r}")
        self.size_multiple = 2 ** (len(widths) - 1)
        self.coarse = Stage(widths, bottleneck, [None, *(Concatenate() for _ in widths[2:])])
        layers = [NestedAttentionLayer(width, heads, deformable, nested, attention) for width in widths[:-1]]
        self.fine = Stage(widths, bottleneck, layers)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def rate_limits(self) -> dict[nn.Parameter, float]:
        layers = (module.offsets for module in self.modules() if isinstance(module, DeformableKeysValues))
        return {parameter: OFFSET_RATE_LIMIT for layer in layers for parameter in layer.parameters()}

    def forward(self, masked: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        coarse = self.coarse(self.shown(masked, mask), mask)
        # Over a pre-fill the coarse output is only a correction, and the fine stage has no other view of the hole.
        guess = masked + CORRECTION_SHARE * (coarse - GREY) if self.is_prefilled else coarse
        return coarse, self.fine(composite(guess, masked, mask), mask)
