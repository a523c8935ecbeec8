"""MSWTN's layers against loops written from the equations."""

import math
from itertools import product
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import inpaintlab
from inpaintlab.generators.mswtn.attention import ContextualAttention, _kernels_for
from inpaintlab.generators.mswtn.block import Block
from inpaintlab.generators.mswtn.fusion import PolarisedFusion
from inpaintlab.generators.mswtn.mask_update import selective_update
from inpaintlab.layers.equalised import EqualisedConv


def linear(layer, x):
    return x @ layer.weight.T / math.sqrt(x.shape[-1]) + layer.bias


@pytest.mark.parametrize("side", [2, 16])
def test_equalised_layer_scales_by_fan_in_with_gain(side):
    layer, x = EqualisedConv(4, 6), torch.randn(1, 4, side, side)
    torch.nn.init.normal_(layer.bias)
    expected = F.leaky_relu(F.conv2d(x, layer.weight / 6, layer.bias, padding=1), 0.2) * math.sqrt(2)
    torch.testing.assert_close(layer(x), expected)


@given(
    height=st.integers(1, 9),
    width=st.integers(1, 9),
    window=st.sampled_from([2, 3, 4, 16]),
    shifted=st.booleans(),
    share=st.sampled_from([0.0, 0.15, 0.6, 1.0]),
)
def test_contextual_attention_equals_equation_2(height, width, window, shifted, share):
    torch.manual_seed(height * width)
    layer = ContextualAttention(8, 4, window, shifted).double()
    layer.query_key.weight.data *= 6  # Far from uniform attention.
    x, valid = torch.randn(2, height, width, 8).double(), torch.rand(2, height, width, 1) < share
    output, reached = layer(x, valid)

    def cell(position, side):
        return (position - (window // 2 if shifted and window < side else 0)) // window

    queries, keys = linear(layer.query_key, F.normalize(x, dim=-1)).chunk(2, -1)
    values, tokens = linear(layer.value, x), list(product(range(height), range(width)))
    for image, (y, z) in product(range(2), tokens):
        mates = [(v, w) for v, w in tokens if (cell(v, height), cell(w, width)) == (cell(y, height), cell(z, width))]
        rows, columns = zip(*mates)
        known = valid[image, rows, columns, 0]
        heads = []
        for head in (slice(0, 4), slice(4, 8)):
            scores = (keys[image, rows, columns, head] @ queries[image, y, z, head] - 3000 * ~known) / 2
            heads.append(scores.softmax(0) @ values[image, rows, columns, head])
        torch.testing.assert_close(output[image, y, z], linear(layer.project, torch.cat(heads)), atol=1e-5, rtol=1e-5)
        assert reached[image, y, z, 0] == known.any()


def test_polarised_fusion_equals_equations_3_and_4():
    torch.manual_seed(0)
    widths = [3, 3, 2]
    layer, parts = PolarisedFusion(widths), [3 * torch.randn(2, 4, 5, width) for width in widths]
    output = layer(parts)
    for image in range(2):
        maps = [part[image] for part in parts]
        by_channel = [linear(score, x).mean((0, 1)).exp() for score, x in zip(layer.channel_scores, maps)]
        by_pixel = [linear(score, x).exp() for score, x in zip(layer.pixel_scores, maps)]
        channel_total, pixel_total = sum(w.sum() for w in by_channel), sum(w.sum() for w in by_pixel)
        first, second = [], []
        for x, channels, pixels in zip(maps, by_channel, by_pixel):
            plane = sum(x[..., c] * channels[c] / channel_total for c in range(x.shape[-1]))
            vector = sum(x[y, z] * pixels[y, z] / pixel_total for y, z in product(range(4), range(5)))
            first.append(x * plane.sigmoid()[..., None])
            second.append(x * vector.sigmoid())
        torch.testing.assert_close(output[image], torch.cat(first, -1) + torch.cat(second, -1))


@given(share=st.sampled_from([0.0, 0.5, 0.9, 1.0]), updates=st.integers(1, 13), seed=st.integers(0, 20))
def test_mask_update_equals_equations_5_and_6(share, updates, seed):
    torch.manual_seed(seed)
    parts, valid = list(8 * torch.randn(3, 2, 4, 5, 3)), torch.rand(2, 4, 5, 1) < share
    expected = valid.clone().flatten(1)
    for image in range(2):
        score = sum(part[image].mean(-1).flatten().softmax(0) for part in parts)
        invalid = [token for token in range(20) if not expected[image, token]]
        for token in sorted(invalid, key=lambda token: -score[token])[: math.ceil(20 / updates)]:
            expected[image, token] = True
    assert torch.equal(selective_update(parts, valid, updates).flatten(1), expected)


def test_rounding_noise_does_not_choose_among_equal_tokens():
    parts = [1 + 1e-7 * torch.randn(1, 4, 4, 2)]
    assert (
        selective_update(parts, torch.zeros(1, 4, 4, 1, dtype=torch.bool), 4).flatten().tolist() == [1] * 4 + [0] * 12
    )


def test_every_token_is_valid_by_the_last_block():
    generator, shares = inpaintlab.build_generator("mswtn", "size=tiny", "model.depths=[2,3,4,3,2]"), []
    for block in generator.modules():
        if isinstance(block, Block):
            block.register_forward_pre_hook(lambda _, inputs: shares.append(inputs[1].float().mean().item()))
    generator(torch.zeros(1, 3, 64, 64), torch.ones(1, 1, 64, 64))
    assert shares[0] == 0 and shares[-1] == 1 and shares == sorted(shares)


@pytest.mark.parametrize("windows", ["[7]", "[2,32]", "[3,5,6,9,64]"])
def test_any_list_of_windows_works(windows):
    generator = inpaintlab.build_generator("mswtn", "size=tiny", f"model.windows={windows}")
    final = generator(torch.rand(1, 3, 48, 80), torch.ones(1, 1, 48, 80).tril())[-1]
    assert final.shape == (1, 3, 48, 80) and final.isfinite().all()


@pytest.mark.slow
def test_compiled_fusion_has_the_eager_gradients():
    torch.manual_seed(0)
    layer, parts = PolarisedFusion([4] * 3), [(3 * torch.randn(4, 8, 8, 4)).requires_grad_() for _ in range(3)]
    upstream = torch.randn(4, 8, 8, 12)
    gradients = [torch.autograd.grad(call(parts), parts, upstream) for call in (torch.compile(layer), layer)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("tokens", [16, 64, 256])
def test_cudnns_attention_is_kept_from_windows_that_it_would_pad(tokens):
    with _kernels_for(SimpleNamespace(is_cuda=True, shape=(1, 4, tokens, 8))):
        assert torch.backends.cuda.cudnn_sdp_enabled() == (tokens == 256)
