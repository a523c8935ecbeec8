"""The convolutions by matrix products, against torch's own in float64."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from inpaintlab.evaluation.cost import describe_generator
from inpaintlab.generators.lama import LaMa
from inpaintlab.generators.mswtn import MSWTN
from inpaintlab.layers import convolution, winograd
from inpaintlab.layers.convolution import Conv, TransposedConv


@pytest.fixture(autouse=True)
def on_any_cpu_and_at_any_size(monkeypatch):
    for name, value in (("HAS_ONLY_AVX2", True), ("WIDE", 3), ("LEAST_PIXELS", 1)):
        monkeypatch.setattr(convolution, name, value)
    monkeypatch.setattr(winograd, "BAND", 1)
    monkeypatch.setattr(winograd, "LEAST_TILES", 6)


def assert_near(actual, expected, tolerance=1e-4):
    for one, other in zip(actual, expected, strict=True):
        assert (one - other).abs().max() <= tolerance * other.abs().max()


def derivatives(layer, x):
    """The output, all its gradients, and those of a penalty on them."""
    x = x.detach().requires_grad_()
    output = layer(x)
    first = torch.autograd.grad(output.mul_(2).sin().sum(), (x, *layer.parameters()), create_graph=True)
    second = torch.autograd.grad(sum(gradient.square().sum() for gradient in first), (x, layer.weight))
    return output, *first, *second


SHAPES = st.tuples(st.integers(1, 5), st.integers(7, 18), st.integers(7, 18))


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        (Conv, (5, 4, 3, 1, 1)),
        (Conv, (4, 6, 3, 1, 0, 1, 1, False)),
        (Conv, (4, 6, 3, 2, 1)),
        (Conv, (4, 6, 3, 2, 0)),
        (Conv, (6, 2, 7, 1, 3, 1, 1, True, "reflect")),
        (Conv, (6, 4, 1)),
        (Conv, (4, 6, 1, 2)),
        (TransposedConv, (6, 4, 3, 2, 1, 1)),
    ],
)
@given(shape=SHAPES)
def test_outputs_and_two_derivatives_are_torchs(kind, arguments, shape):
    torch.manual_seed(0)
    own, torchs = kind(*arguments), kind.__base__(*arguments).double()
    torchs.load_state_dict(own.state_dict())
    x = torch.randn(*shape, arguments[0]).permute(0, 3, 1, 2)
    assert "ByProducts" in own(x).grad_fn.name()
    assert_near(derivatives(own, x), derivatives(torchs, x.double()))


@pytest.mark.parametrize("make", [lambda: MSWTN([8, 12, 12], [1, 1, 1], [8, 8], head_width=4), lambda: LaMa(4, 1)])
def test_a_generator_keeps_its_output_and_its_cost(make, monkeypatch):
    torch.manual_seed(0)
    generator, mask = make().eval(), F.pad(torch.ones(2, 1, 12, 12), (10,) * 4)
    masked = torch.rand(2, 3, 32, 32) * (1 - mask)
    with convolution.plain_convolutions():
        plain = generator(masked, mask)
    output = generator(masked, mask)
    assert not torch.equal(output[-1], plain[-1])
    assert_near(output, plain)
    cost = describe_generator(generator, 32)
    monkeypatch.setattr(convolution, "HAS_ONLY_AVX2", False)
    assert describe_generator(generator, 32) == cost
