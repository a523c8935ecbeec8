"""The nested deformable multi-head attention layer, Eq. 5 to 9."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from inpaintlab.generators.ndmal.deformable import deformable_conv
from inpaintlab.layers.layout import halves, stack_channels, to_maps, to_tokens
from inpaintlab.layers.precision import full_precision

# For each way of attending: is the source, and is the query, the encoder's features?
WIRINGS = {"cross": (False, True), "encoder": (True, True), "decoder": (False, False)}


class DeformableKeysValues(nn.Module):
    """A 1×1 convolution to 2C, then a deformable one whose offsets are read off that wider map."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.widen = nn.Conv2d(channels, 2 * channels, 1, bias=False)
        self.offsets = nn.Conv2d(2 * channels, 18, 3, padding=1)
        self.deformable = nn.Conv2d(2 * channels, 2 * channels, 3, bias=False)
        for parameter in self.offsets.parameters():
            nn.init.zeros_(parameter)

    def _after_widening(self, weight: Tensor) -> Tensor:
        with full_precision(weight.device):
            return to_maps(to_tokens(weight) @ self.widen.weight.flatten(1))

    def forward(self, x: Tensor) -> Tensor:
        # Widening is linear, so it folds into both kernels and only half as many channels are sampled.
        offsets = F.conv2d(x, self._after_widening(self.offsets.weight), self.offsets.bias, padding=1)
        return deformable_conv(x, offsets, self._after_widening(self.deformable.weight))


def _widen_and_filter(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 1, bias=False), nn.Conv2d(outputs, outputs, 3, padding=1, groups=outputs, bias=False)
    )


class ChannelAttention(nn.Module):
    """DMHA, Eq. 5: attention among the channels of each head."""

    def __init__(self, channels: int, heads: int, deformable: bool) -> None:
        super().__init__()
        self.heads = heads
        self.keys_values = DeformableKeysValues(channels) if deformable else _widen_and_filter(channels, 2 * channels)
        self.temperature = nn.Parameter(torch.ones(heads))
        self.project = nn.Linear(channels, channels, bias=False)

    def forward(self, source: Tensor, query: Tensor) -> Tensor:
        keys, values = to_tokens(self.keys_values(source)).flatten(1, 2).chunk(2, dim=-1)
        with full_precision(source.device):
            mixing = self._mixing(to_tokens(query).flatten(1, 2).float(), keys.float())
        return to_maps((values @ mixing.mT).unflatten(1, source.shape[2:]))

    def _mixing(self, queries: Tensor, keys: Tensor) -> Tensor:
        """Attention and output projection as one (B, C, C) matrix, from two (B, pixels, C) inputs."""
        # Normalising the small Gram matrix equals normalising Q and K over their pixels.
        query_scale, key_scale = (x.square().sum(1).clamp_min(1e-24).rsqrt() for x in (queries, keys))
        cosines = (queries.mT @ keys) * query_scale[:, :, None] * key_scale[:, None]
        channels = keys.shape[-1]
        head = torch.arange(channels, device=keys.device) // (channels // self.heads)
        scores = cosines.unflatten(1, (self.heads, -1)) * self.temperature[:, None, None]
        attention = scores.flatten(1, 2).masked_fill(head[:, None] != head, -torch.inf).softmax(-1)
        return self.project.weight @ attention


class GatedFeedForward(nn.Module):
    """GFFL, Eq. 9, with a product where the paper prints a sum."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = int(2.33 * channels)
        self.expand = _widen_and_filter(channels, 2 * hidden)
        self.project = nn.Conv2d(hidden, channels, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gate, value = halves(self.expand(x))
        return self.project(F.gelu(gate) * value)


class ChannelNorm(nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        return to_maps(super().forward(to_tokens(x)))


class NestedAttentionLayer(nn.Module):
    """Eq. 7 and 8: joins decoder and encoder features of C channels into 2C."""

    def __init__(self, channels: int, heads: int, deformable: bool, nested: bool, attention: str) -> None:
        super().__init__()
        self.wiring = WIRINGS[attention]
        self.pack = ChannelAttention(channels, heads, deformable)
        self.unpack = ChannelAttention(channels, heads, deformable) if nested else None
        self.encoder_norm = ChannelNorm(channels)
        self.decoder_norm = ChannelNorm(channels)
        self.feed_forward = GatedFeedForward(channels)
        self.output_norm = ChannelNorm(channels)

    def forward(self, decoder: Tensor, encoder: Tensor) -> Tensor:
        source, query = (encoder if from_encoder else decoder for from_encoder in self.wiring)
        packed = self.pack(source, query)
        unpacked = packed if self.unpack is None else self.unpack(packed, query)
        decoded = self.decoder_norm(unpacked + decoder)
        refined = self.output_norm(self.feed_forward(decoded) + decoded)
        return stack_channels(refined, self.encoder_norm(packed + encoder))
