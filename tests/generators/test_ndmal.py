"""NDMAL's layers against torchvision and against loops written from the equations."""

import copy
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import deform_conv2d

import inpaintlab
from inpaintlab.generators.ndmal import deformable
from inpaintlab.generators.ndmal.attention import ChannelAttention, NestedAttentionLayer
from inpaintlab.generators.ndmal.gated import UpGatedConv
from inpaintlab.training.updater import Updater


@pytest.mark.parametrize(
    ("ablation", "millions"),
    [("ndmal_self_encoder", 3.60), ("ndmal_self_decoder", 3.60), ("ndmal_no_deform", 3.62), ("ndmal_no_nested", 3.83)],
)
def test_ablations_have_the_tables_parameters(ablation, millions):
    generator = inpaintlab.build_generator("ndmal", f"ablation={ablation}")
    assert round(sum(p.numel() for p in generator.parameters()) / 1e6, 2) == millions


def test_parameter_count():
    assert sum(p.numel() for p in inpaintlab.build_generator("ndmal").parameters()) == 4_084_322


@pytest.mark.parametrize("sampler", [deformable.sample_by_lookup, deformable.sample_by_grid])
@given(
    shape=st.tuples(st.integers(1, 3), st.sampled_from([1, 3, 16]), st.integers(1, 9), st.integers(1, 9)),
    reach=st.sampled_from([0.3, 2.0, 20.0]),
    seed=st.integers(0, 99),
)
def test_deformable_convolution_equals_torchvisions(sampler, shape, reach, seed):
    torch.manual_seed(seed)
    x, weight = torch.randn(shape), torch.randn(5, shape[1], 3, 3) / shape[1]
    offsets = reach * torch.randn(shape[0], 18, *shape[2:])
    inputs = [tensor.requires_grad_() for tensor in (x, offsets, weight)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(deformable, "sample_by_lookup", sampler)
        ours = deformable.deformable_conv(*inputs)
    theirs = deform_conv2d(*inputs, padding=1)
    upstream = torch.randn_like(theirs)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    gradients = [torch.autograd.grad(output, inputs, upstream) for output in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_small_offsets_survive_bf16_far_from_the_origin():
    x = (torch.arange(256) % 2).float().expand(1, 1, 4, 256)
    weight = F.pad(torch.ones(1, 1, 1, 1), (1, 1, 1, 1))
    offsets = torch.zeros(1, 18, 4, 256)
    offsets[:, 9] = 0.25
    with torch.autocast("cpu", torch.bfloat16):
        output = deformable.deformable_conv(x.bfloat16(), offsets.bfloat16(), weight)
    assert output[0, 0, 1, 250:252].tolist() == [0.25, 0.75]


def test_going_up_is_doubling_then_a_gated_convolution():
    layer, x = UpGatedConv(5, 3), torch.randn(2, 5, 4, 7)
    torch.nn.init.normal_(layer.conv.bias)
    both = layer.conv(F.interpolate(x, scale_factor=2))
    torch.testing.assert_close(layer(x), F.leaky_relu(both[:, :3], 0.2) * both[:, 3:].sigmoid())


def naive_dmha(layer, source, query):
    part = layer.keys_values
    wide = part.widen(source)
    keys, values = deform_conv2d(wide, part.offsets(wide), part.deformable.weight, padding=1).chunk(2, 1)
    output, width = torch.zeros_like(query), query.shape[1] // layer.heads
    for image in range(len(query)):
        for channel in range(query.shape[1]):
            head = channel // width
            others, q = range(head * width, (head + 1) * width), query[image, channel]
            cosines = torch.stack([(q / q.norm() * keys[image, k] / keys[image, k].norm()).sum() for k in others])
            for weight, k in zip((cosines * layer.temperature[head]).softmax(0), others):
                output[image, channel] += weight * values[image, k]
    return F.conv2d(output, layer.project.weight[..., None, None])


def randomised(layer):
    torch.manual_seed(0)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=0.3 if parameter.ndim > 1 else 2.0)
    return layer


@pytest.mark.parametrize("heads", [1, 3, 6])
def test_channel_attention_equals_a_loop(heads):
    layer = randomised(ChannelAttention(6, heads, deformable=True))
    source, query = torch.randn(2, 2, 6, 5, 7)
    torch.testing.assert_close(layer(source, query), naive_dmha(layer, source, query), atol=1e-4, rtol=1e-4)


def test_nested_layer_follows_equations_7_to_9():
    layer = randomised(NestedAttentionLayer(4, 2, deformable=True, nested=True, attention="cross"))
    decoder, encoder = torch.randn(2, 1, 4, 6, 6)

    def norm(x, module):
        standard = (x - x.mean(1, keepdim=True)) / (x.var(1, correction=0, keepdim=True) + 1e-5).sqrt()
        return standard * module.weight[:, None, None] + module.bias[:, None, None]

    packed = naive_dmha(layer.pack, decoder, encoder)
    decoded = norm(naive_dmha(layer.unpack, packed, encoder) + decoder, layer.decoder_norm)
    hidden = layer.feed_forward.expand(decoded)
    fed = layer.feed_forward.project(F.gelu(hidden[:, :9]) * hidden[:, 9:])
    expected = torch.cat([norm(fed + decoded, layer.output_norm), norm(packed + encoder, layer.encoder_norm)], 1)
    torch.testing.assert_close(layer(decoder, encoder), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("rate", "offset_rate"), [(1e-4, 1e-4), (2e-4, 2e-4), (1e-2, 2e-4)])
def test_offsets_learn_no_faster_than_at_the_papers_rate(rate, offset_rate):
    torch.manual_seed(0)
    ours = inpaintlab.build_generator("ndmal", "size=tiny")
    grouped = copy.deepcopy(ours)
    updater = Updater(ours, partial(torch.optim.AdamW, lr=rate), None, "fp32")
    reference = torch.optim.AdamW(
        {"params": [p], "lr": offset_rate if ".offsets." in name else rate} for name, p in grouped.named_parameters()
    )
    for _ in range(3):
        for one, other in zip(ours.parameters(), grouped.parameters()):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.clone()
        updater.update(updater.optimizer.step)
        reference.step()
    torch.testing.assert_close(ours.state_dict(), grouped.state_dict(), atol=1e-7, rtol=0)


def test_a_new_coarse_stage_answers_grey_with_grey():
    grey = torch.full((1, 3, 128, 128), 0.45)
    coarse, _ = inpaintlab.build_generator("ndmal", "size=tiny")(grey, torch.zeros(1, 1, 128, 128))
    torch.testing.assert_close(coarse[..., 48:80, 48:80], grey[..., :32, :32], atol=1e-3, rtol=0)
