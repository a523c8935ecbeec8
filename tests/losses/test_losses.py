from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from scipy import ndimage

from inpaintlab import losses
from inpaintlab.contracts import Comparison
from inpaintlab.discriminators import PatchGAN, Pix2PixHD, StyleGAN2, stylegan2
from inpaintlab.evaluation.cost import count_flops
from inpaintlab.features.classifiers import LayerFeatures
from inpaintlab.features.pretrained import weights_file
from inpaintlab.losses.objective import Objective
from inpaintlab.losses.r1 import r1_penalty
from inpaintlab.outputs import Generated


def test_r1_of_a_discriminator_with_a_known_gradient():
    weight, image = torch.randn(3, 5, 5, requires_grad=True), torch.rand(4, 3, 5, 5)
    penalty = r1_penalty(lambda x, *_: (weight * x * x).sum((1, 2, 3)) / 2, image, image, image[:, :1])
    torch.testing.assert_close(penalty, (weight * image).square().sum() / 4)
    penalty.backward()
    torch.testing.assert_close(weight.grad, 2 * weight * image.square().mean(0))


def plain_r1(discriminator, image, *conditions):
    image = image.clone().requires_grad_()
    scores = discriminator(image, *conditions).flatten(1).mean(1)
    return torch.autograd.grad(scores.sum(), image, create_graph=True)[0].square().sum((1, 2, 3)).mean()


def assert_r1_equals_autograds(discriminator, parameters, size):
    image, mask = torch.rand(4, 3, *size, dtype=torch.float64), torch.ones(4, 1, *size, dtype=torch.float64).tril()
    penalties = [penalty(discriminator, image, image * (1 - mask), mask) for penalty in (r1_penalty, plain_r1)]
    torch.testing.assert_close(*([p, *torch.autograd.grad(p, parameters, materialize_grads=True)] for p in penalties))


pairs = partial(st.lists, min_size=2, max_size=2)


@given(
    size=pairs(st.integers(9, 14)),
    kernel=pairs(st.integers(1, 4)),
    stride=pairs(st.integers(1, 3)),
    padding=pairs(st.integers(0, 2)) | st.just("valid"),
    dilation=st.integers(1, 2),
    groups=st.sampled_from([1, 3]),
    bias=st.booleans(),
)
def test_r1_equals_autograds_through_any_convolution(size, kernel, stride, padding, dilation, groups, bias):
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(3, 6, kernel, stride, padding, dilation, groups, bias).double()
    assert_r1_equals_autograds(lambda x, *_: layer(x).tanh(), list(layer.parameters()), size)


@pytest.mark.parametrize("make", [partial(PatchGAN, 2), partial(StyleGAN2, 32, 2)])
def test_r1_of_our_discriminators_equals_autograds_and_uses_no_large_kernel(make):
    torch.manual_seed(0)
    discriminator = make().double()
    assert_r1_equals_autograds(discriminator, list(discriminator.parameters()), (32, 32))
    image = torch.rand(4, 3, 32, 32, dtype=torch.float64)
    with torch.profiler.profile(record_shapes=True) as profile:
        r1_penalty(discriminator, image, image, image[:, :1]).backward()
    assert max(event.input_shapes[1][-1] for event in profile.events() if event.name == "aten::convolution") == 4


def test_adversarial_losses_follow_their_formulas():
    real, fake = torch.tensor([2.0, -1.0]), torch.tensor([0.5, -3.0])
    log = losses.NonSaturating()
    torch.testing.assert_close(log.generator(fake), -fake.sigmoid().log().mean())
    torch.testing.assert_close(
        log.discriminator(real, fake), -(real.sigmoid().log() + (1 - fake.sigmoid()).log()).mean()
    )
    assert (losses.Hinge().generator(fake), losses.Hinge().discriminator(real, fake)) == (1.25, 1.75)


def test_pixel_terms_equal_numpy_and_scipy():
    coarse, output, target = torch.rand(3, 2, 3, 9, 9)
    pair, error = (Comparison((coarse, output), target, target[:, :1], {}, {}), (output - target).numpy())
    sobel = [ndimage.sobel(plane, axis, mode="nearest") for plane in error.reshape(-1, 9, 9) for axis in (0, 1)]
    assert losses.Edge()(pair).item() == pytest.approx(np.abs(sobel).mean(), rel=1e-5)
    assert losses.L1(True)(pair).item() == pytest.approx(
        abs(error).mean() + (coarse - target).abs().mean().item(), rel=1e-5
    )
    assert losses.RootMeanSquare()(pair).item() == pytest.approx(
        np.mean([np.sqrt((e**2).mean()) for e in error]), rel=1e-5
    )


def test_vgg_terms_equal_torchvisions_network_and_share_one_pass():
    vgg = torchvision.models.vgg16().features
    vgg.load_state_dict(
        {k[9:]: v for k, v in load_file(weights_file("vgg16", {})).items() if k.startswith("features.")}
    )
    terms = {"perceptual": (1.0, losses.Perceptual({"conv4_3": 0.25})), "style": (1.0, losses.Style({"relu2_2": 2.0}))}
    objective, passes = Objective(terms, "vgg16", {}), []
    objective.features["vgg16"].register_forward_hook(lambda *_: passes.append(1))
    images = torch.rand(2, 1, 3, 32, 32)
    values = objective(Generated((images[0],), {}), images[1], images[1, :, :1])

    normalised = torchvision.transforms.functional.normalize(images[:, 0], (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    grams = [torch.einsum("chw,dhw->cd", x, x) / x.numel() for x in vgg[:9](normalised)]
    torch.testing.assert_close(values["perceptual"], 0.25 * F.l1_loss(*vgg[:22](normalised)), rtol=1e-4, atol=0)
    torch.testing.assert_close(values["style"], 2 * F.l1_loss(*grams), rtol=1e-4, atol=0)
    assert len(passes) == 2


def test_vgg19_loads_from_a_torchvision_file(tmp_path):
    features = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["E"])
    torch.save(features.state_dict(prefix="features."), tmp_path / "vgg19.pth")
    ours, image = (
        LayerFeatures("vgg19", ["relu5_1"], {"vgg19": str(tmp_path / "vgg19.pth")}),
        torch.rand(1, 3, 32, 32),
    )
    torch.testing.assert_close(ours(image)["relu5_1"], features[:30](ours.normalise(image)))


@pytest.mark.parametrize("padding", [1, 2])
def test_blur_has_right_first_and_second_derivatives(padding):
    x = torch.randn(1, 2, 5, 6, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(stylegan2._Blur.apply, (x, padding))
    assert torch.autograd.gradgradcheck(stylegan2._Blur.apply, (x, padding))


@pytest.mark.parametrize("size", [16, 48, 80])
def test_stylegan2_takes_any_size_and_batch(size):
    image = torch.rand(3, 3, size, size)
    assert StyleGAN2(size, width=2)(image, image, image[:, :1]).shape == (3, 1)


def test_patchgan_has_pix2pix_shape():
    image, network = torch.rand(1, 3, 256, 256), PatchGAN()
    assert network(image, image, image[:, :1]).shape == (1, 1, 30, 30)
    assert round(sum(p.numel() for p in network.parameters()) / 1e6, 2) == 2.77


@pytest.mark.parametrize("padding", [1, 2])
def test_the_gpus_blur_equals_the_convolution(padding):
    x = torch.randn(2, 3, 9, 6)
    torch.testing.assert_close(stylegan2._blur_by_sums(x, padding), stylegan2._Blur.apply(x, padding))


def test_benchmark_can_count_r1s_operations():
    discriminator, image, mask = Pix2PixHD(width=4, halvings=2), torch.rand(2, 3, 32, 32), torch.zeros(2, 1, 32, 32)
    forward = count_flops(lambda: discriminator(image, image, mask))
    assert count_flops(lambda: r1_penalty(discriminator, image, image, mask)) > forward
