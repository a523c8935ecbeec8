"""LaMa against the paper's equations, and its authors' file layout."""

import collections
import os
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf
from safetensors.torch import load_file
from stand_in_hub import python
from steps import build_module, photo_batch
from support import box_mask, cli, picture, pixels, save

import inpaintlab
from inpaintlab import InpaintlabError
from inpaintlab.cli import convert as command
from inpaintlab.features import feature_network
from inpaintlab.features.pretrained import ImageNetInput, weights_file
from inpaintlab.generators.lama.spectrum import Fourier
from inpaintlab.inference.onnx_export import export

WIDTH, BLOCKS = 2, 2


@pytest.mark.parametrize(("blocks", "count"), [(9, 27_048_835), (18, 50_975_875)])
def test_the_papers_parameter_counts(blocks, count):
    with torch.device("meta"):
        generator = inpaintlab.build_generator("lama", f"model.blocks={blocks}")
    assert sum(parameter.numel() for parameter in generator.parameters()) == count


@given(st.integers(1, 40), st.integers(2, 40))
def test_the_transforms_are_torchs_ffts(height, width):
    torch.manual_seed(0)
    fourier = Fourier.of(height, width, torch.device("cpu"))
    x, spectrum = torch.randn(2, 3, height, width), torch.randn(2, 6, height, width // 2 + 1)
    expected = torch.fft.rfft2(x, norm="ortho")
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(fourier.forward(x), torch.cat([expected.real, expected.imag], 1), atol=1e-5, rtol=0)
        expected = torch.fft.irfft2(torch.complex(*spectrum.chunk(2, 1)), (height, width), norm="ortho")
        torch.testing.assert_close(fourier.inverse(spectrum), expected, atol=1e-5, rtol=0)


class Published:
    """The paper's network, one operation at a time, over random tensors that it makes under the authors' names."""

    def __init__(self):
        self.tensors = collections.OrderedDict()

    def tensor(self, name, make):
        return self.tensors.setdefault(f"generator.model.{name}", make)

    def conv(self, name, x, outputs, kernel=1, stride=1):
        weight = self.tensor(
            f"{name}.weight", torch.randn(outputs, x.shape[1], kernel, kernel) * x.shape[1] ** -0.5 / kernel
        )
        return F.conv2d(F.pad(x, [kernel // 2] * 4, "reflect"), weight, stride=stride)

    def bias(self, name, x):
        return x + self.tensor(f"{name}.bias", torch.randn(x.shape[1]))[:, None, None]

    def activated(self, name, x):
        self.tensor(f"{name}.num_batches_tracked", torch.tensor(5))
        lows = {"running_mean": -0.5, "running_var": 0.5, "weight": 0.5, "bias": -0.2}
        return F.batch_norm(
            x, *(self.tensor(f"{name}.{key}", torch.rand(x.shape[1]) + low) for key, low in lows.items())
        ).relu()

    def spectral(self, name, x):
        width = x.shape[1]
        x = self.activated(f"{name}.conv1.1", self.conv(f"{name}.conv1.0", x, width // 2))
        spectrum = torch.view_as_real(torch.fft.rfft2(x, norm="ortho")).movedim(-1, 2).flatten(1, 2)
        spectrum = self.activated(f"{name}.fu.bn", self.conv(f"{name}.fu.conv_layer", spectrum, width))
        mixed = torch.fft.irfft2(torch.complex(spectrum[:, ::2], spectrum[:, 1::2]), x.shape[2:], norm="ortho")
        return self.conv(f"{name}.conv2", x + mixed, width)

    def ffc(self, name, near, far):
        to_near = self.conv(f"{name}.ffc.convl2l", near, 2 * WIDTH, 3) + self.conv(
            f"{name}.ffc.convg2l", far, 2 * WIDTH, 3
        )
        to_far = self.conv(f"{name}.ffc.convl2g", near, 6 * WIDTH, 3) + self.spectral(f"{name}.ffc.convg2g", far)
        return self.activated(f"{name}.bn_l", to_near), self.activated(f"{name}.bn_g", to_far)

    def __call__(self, image, mask):
        x = torch.cat([image * (1 - mask), mask], 1)
        for layer, geometry in enumerate([(WIDTH, 7), (2 * WIDTH, 3, 2), (4 * WIDTH, 3, 2)], start=1):
            x = self.activated(f"{layer}.bn_l", self.conv(f"{layer}.ffc.convl2l", x, *geometry))
        branches = [
            self.activated(f"4.bn_{b}", self.conv(f"4.ffc.convl2{b}", x, n * WIDTH, 3, 2))
            for b, n in (("l", 2), ("g", 6))
        ]
        for layer in range(5, 5 + BLOCKS):
            branches = [
                a + b for a, b in zip(branches, self.ffc(f"{layer}.conv2", *self.ffc(f"{layer}.conv1", *branches)))
            ]
        x = torch.cat(branches, 1)
        for layer in range(6 + BLOCKS, 15 + BLOCKS, 3):
            weight = self.tensor(f"{layer}.weight", torch.randn(x.shape[1], x.shape[1] // 2, 3, 3) / x.shape[1] ** 0.5)
            x = self.activated(layer + 1, self.bias(layer, F.conv_transpose2d(x, weight, None, 2, 1, 1)))
        return self.bias(16 + BLOCKS, self.conv(16 + BLOCKS, x, 3, 7)).sigmoid()


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


def convert(source, output):
    command.convert("lama", source, [], None, output)


@pytest.fixture
def published():
    """Unpacked in big-lama/."""
    torch.manual_seed(0)
    network, config = Published(), {"data": {"train": {"out_size": 32}}, "generator": {"add_out_act": "sigmoid"}}
    network(*photo_batch(1, 32)[:2])
    Path("big-lama/models").mkdir(parents=True)
    OmegaConf.save(config, "big-lama/config.yaml")
    objects = {"hyper_parameters": OmegaConf.create(config), "callbacks": {Published: [MakesAFolder(), np.float64(1)]}}
    state = network.tensors | {"discriminator.model0.0.weight": torch.ones(2, dtype=torch.uint8)}
    torch.save({"state_dict": state, **objects}, "big-lama/models/best.ckpt")
    return network


def test_the_zip_its_folder_and_the_checkpoint_convert_without_running_their_code(published):
    with pytest.raises(pickle.UnpicklingError):
        torch.load("big-lama/models/best.ckpt")
    shutil.make_archive("big-lama", "zip", ".", "big-lama")
    with zipfile.ZipFile("big-lama.zip", "a") as archive:
        archive.writestr("__MACOSX/big-lama/models/._best.ckpt", "")
    assert "model.blocks=2" in cli("convert", "lama", "big-lama.zip", "-o", "w.safetensors").succeeded().output
    for source in ("big-lama", "big-lama/models/best.ckpt"):
        convert(Path(source), Path("again.safetensors"))
        assert Path("again.safetensors").read_bytes() == Path("w.safetensors").read_bytes()
    assert not Path("made").exists()

    inpainter, (image, mask, _) = (
        inpaintlab.load("w.safetensors"),
        (x[..., :40, :] if x.ndim > 1 else x for x in photo_batch(2, 56)),
    )
    expected = published(image, mask)
    assert inpainter.image_size == 32 and expected.std() > 0.1
    torch.testing.assert_close(inpainter.generator(image, mask)[0], expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("source", ["big-lama", "big-lama.zip", "big-lama/models/best.ckpt"])
def test_torchs_older_format_converts_without_running_its_code(published, source):
    convert(Path("big-lama"), Path("new.safetensors"))
    others = {"flags": torch.ones(3, dtype=torch.bool), "counts": torch.ones(5, dtype=torch.int32)}
    checkpoint = {"callbacks": [MakesAFolder(), others], "state_dict": published.tensors}
    torch.save(checkpoint, "big-lama/models/best.ckpt", _use_new_zipfile_serialization=False)
    shutil.make_archive("big-lama", "zip", ".", "big-lama")
    convert(Path(source), Path("old.safetensors"))
    assert Path("old.safetensors").read_bytes() == Path("new.safetensors").read_bytes() and not Path("made").exists()
    os.truncate("big-lama/models/best.ckpt", Path("big-lama/models/best.ckpt").stat().st_size - 2)
    with pytest.raises(InpaintlabError, match="truncated"):
        convert(Path("big-lama"), Path("cut.safetensors"))


def test_converted_weights_evaluate_fine_tune_and_export(published, photos):
    convert(Path("big-lama"), Path("w.safetensors"))
    scores = inpaintlab.evaluate("checkpoint=w.safetensors", f"images={photos}/val")
    options = "model=lama", f"model.width={WIDTH}", f"model.blocks={BLOCKS}", "recipe=reconstruction", "image_size=32"
    run = inpaintlab.train(*options, "init_from=w.safetensors", "dataset=folder", f"dataset.root={photos}", "steps=1")
    assert f"0,{scores['metrics']['psnr']}" in (run.folder / "metrics.csv").read_text()
    assert export(inpaintlab.load("w.safetensors").generator, [24, 40]).difference < 0.01


BY_NAME = """
import sys, inpaintlab
from inpaintlab.cli import main
assert main("predict big-lama a.png m.png -o by_name.png".split()) == 0
results = inpaintlab.evaluate("checkpoint=big-lama", "images=a", "output=scores")
print(results["n"], inpaintlab.load("big-lama").image_size)
inpaintlab.build_module(*sys.argv[1:], "init_from=big-lama", "recipe=reconstruction")
"""


def test_big_lama_is_downloaded_and_converted_once_and_its_licence_is_named(published, hub, tmp_path):
    hub.files["smartywu/big-lama", "big-lama.zip"] = Path(shutil.make_archive("z", "zip", ".", "big-lama")).read_bytes()
    convert(Path("big-lama"), Path("w.safetensors"))
    shutil.rmtree("big-lama")
    photo, mask = save(picture(), Path("a.png")), save(box_mask(), Path("m.png"))
    save(picture(), Path("a/a.png"))
    hub.environment["INPAINTLAB_CACHE"] = str(tmp_path / "cache")
    done = python(hub, BY_NAME, "model=lama", f"model.width={WIDTH}", f"model.blocks={BLOCKS}", "image_size=32")
    assert "1 32" in done.stdout and (done.stdout + done.stderr).count("Apache License 2.0") == 1
    assert np.array_equal(pixels("by_name.png"), inpaintlab.load("w.safetensors")(pixels(photo), mask))


def resave(change):
    network = Published()
    network(*photo_batch(1, 32)[:2])
    state = network.tensors
    change(state)
    torch.save({"state_dict": state}, "big-lama/models/best.ckpt")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: os.truncate("big-lama/models/best.ckpt", 9000), "is damaged"),
        (lambda: Path("big-lama/models/best.ckpt").unlink(), "no .ckpt file"),
        (lambda: Path("big-lama/config.yaml").write_text("generator: {add_out_act: tanh}"), "add_out_act=tanh"),
        (lambda: resave(lambda state: state.pop("generator.model.5.conv1.ffc.convg2l.weight")), "no LaMa with Fourier"),
        (lambda: resave(lambda state: state.update({"generator.model.5.lfu.weight": torch.ones(1)})), "variant.*5.lfu"),
    ],
)
def test_other_files_are_refused(published, spoil, message):
    spoil()
    with pytest.raises(InpaintlabError, match=message):
        convert(Path("big-lama"), Path("w.safetensors"))
    assert not Path("w.safetensors").exists()


@pytest.mark.parametrize(("max_size", "shape"), [(None, (104, 120)), (32, (32, 32)), (64, (56, 64))])
def test_a_large_hole_is_filled_above_the_training_size(published, max_size, shape):
    convert(Path("big-lama"), Path("w.safetensors"))
    inpainter, shapes = inpaintlab.load("w.safetensors", max_size=max_size), []
    inpainter.generator.register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape[2:]))
    image, mask = torch.rand(1, 3, 104, 120), torch.zeros(1, 1, 104, 120)
    mask[..., 20:90, 20:100] = 1
    filled = inpainter(image, mask)
    assert shapes == [shape]
    assert torch.allclose(filled, torch.where(mask > 0, published(image, mask), image), atol=1e-4) == (max_size is None)


def test_each_term_of_the_recipe_follows_its_equation():
    module, batch = build_module("model=lama", "optimizer.lr=0", "discriminator_optimizer.lr=0"), photo_batch(4, 32)
    found = module.update(batch, step=5)[0]
    image, mask = batch.image.clone().requires_grad_(), batch.mask
    (output,) = module.generator(image.detach(), mask)
    (real, real_features), (fake, fake_features) = (module.discriminator(x, None, None) for x in (image, output))
    resnet = torchvision.models.resnet50(replace_stride_with_dilation=[False, True, True]).eval()
    resnet.load_state_dict(load_file(weights_file("resnet50", {})))
    x, perceptual = resnet.maxpool(resnet.bn1(resnet.conv1(ImageNetInput()(torch.cat([output, image])))).relu()), 0
    for stage, share in module.settings.losses["perceptual"].layers.items():
        perceptual += share * F.mse_loss(*(x := resnet.get_submodule(stage)(x)).chunk(2))
    is_hole = F.interpolate(mask, fake.shape[2:])
    expected = {
        "l1": ((output - image).abs() * (1 - mask)).mean(),
        "adversarial": -fake.sigmoid().log().mean(),
        "feature_matching": sum(map(F.mse_loss, fake_features, real_features)) / 5,
        "perceptual": perceptual,
        "discriminator": -real.sigmoid().log().mean() + F.binary_cross_entropy_with_logits(fake, 1 - is_hole),
        "r1": torch.autograd.grad(real.sum(), image)[0].square().sum() / 4,
    }
    weights = {"l1": 10, "adversarial": 10, "feature_matching": 100, "perceptual": 30}
    expected["generator"] = sum(weight * expected[name] for name, weight in weights.items())
    torch.testing.assert_close({name: found[f"loss/{name}"] for name in expected}, expected, rtol=1e-3, atol=0)


def test_the_papers_segmentation_network_is_never_replaced_in_silence():
    with pytest.raises(InpaintlabError, match=r"pretrained\.resnet50_ade20k=FILE"):
        feature_network("resnet50_ade20k", ["layer1"])
    with pytest.raises(InpaintlabError, match="does not hold resnet50_ade20k weights"):
        feature_network("resnet50_ade20k", ["layer1"], {"resnet50_ade20k": weights_file("resnet50", {})})
