"""Exports that take any size, outpainting, and what `predict` says and takes."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import PLUGINS, box_mask, cli, picture, pixels, save

import inpaintlab
from inpaintlab import InpaintlabError
from inpaintlab.inference import torchscript
from inpaintlab.inference.onnx_export import export
from inpaintlab.inference.weights import Architecture, save_weights
from inpaintlab.masks import Border

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")
TINY = {"lama": {"width": 4, "blocks": 1}, "ndmal": {"widths": [4, 8], "bottleneck": 1, "heads": 2}}


def weights_of(model):
    torch.manual_seed(0)
    generator = inpaintlab.build_generator(model, *(f"model.{k}={v}".replace(" ", "") for k, v in TINY[model].items()))
    with torch.no_grad():
        for parameter in generator.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    target = f"inpaintlab.generators.{model}.{type(generator).__name__}"
    save_weights(Path("w.safetensors"), generator.eval(), Architecture(target, TINY[model], 32))
    return generator


def expected_of(generator, height, width):
    """Inputs, and the generator's own answer after NumPy's padding."""
    image, mask = torch.rand(1, 3, height, width), torch.zeros(1, 1, height, width)
    mask[..., 5:, 9:-3] = 1
    padding = (0, 0), (0, 0), (0, -height % generator.size_multiple), (0, -width % generator.size_multiple)
    padded = (torch.from_numpy(np.pad(each, padding, mode="symmetric")) for each in (image * (1 - mask), mask))
    with torch.no_grad():
        return image, mask, torch.where(mask > 0, generator(*padded)[-1][..., :height, :width].clamp(0, 1), image)


@pytest.mark.parametrize("model", TINY)
def test_a_graph_of_any_size_runs_at_sizes_that_it_never_saw(model):
    generator = weights_of(model)
    cli("export", "w.safetensors", "--size", "any", "-o", "any.onnx").succeeded()
    session = onnxruntime.InferenceSession("any.onnx")
    for size in ((17, 23), (72, 40), (131, 200)):
        image, mask, expected = expected_of(generator, *size)
        (output,) = session.run(None, {"image": image.numpy(), "mask": mask.numpy()})
        assert np.abs(output - expected.numpy()).max() < 1e-3
    photo, hole = np.array(picture((90, 70))), box_mask((90, 70), (10, 10, 70, 60))
    for runtime, max_size in ((None, None), ("openvino", 96)):
        ours = inpaintlab.load("any.onnx", runtime=runtime, max_size=max_size)(photo, hole).astype(int)
        assert np.abs(ours - inpaintlab.load("w.safetensors", max_size=max_size)(photo, hole)).max() <= 1


@pytest.mark.skipif(torchscript.IS_SUPPORTED, reason="this torch has TorchScript")
def test_torchscript_is_refused_by_a_torch_that_lacks_it():
    weights_of("lama")
    cli("export", "w.safetensors", "-o", "model.pt").refused("can no longer write TorchScript")
    assert not Path("model.pt").exists()


@pytest.mark.skipif(not torchscript.IS_SUPPORTED, reason="needs a torch that has TorchScript")
@pytest.mark.parametrize("model", TINY)
def test_torchscript_runs_as_iopaint_calls_it_and_on_another_device(model):
    generator = weights_of(model)
    for _ in range(2):
        cli("export", "w.safetensors", "-o", "model.pt").succeeded()
    script = torch.jit.load("model.pt", map_location="cpu").eval()
    for size in ((24, 48), (136, 80)):
        image, mask, expected = expected_of(generator, *size)
        torch.testing.assert_close(script(image, mask.long()), expected, atol=1e-3, rtol=0)
    assert 'torch.device("cpu")' not in script.code
    torch.save({}, "theirs.pt")
    cli("export", "w.safetensors", "-o", "theirs.pt").refused("would be replaced")
    cli("export", "w.safetensors", "--size", "64", "-o", "model.pt").refused("takes any size")


class FixesItsSize(torch.nn.Module):
    def forward(self, masked, mask):
        return masked + torch.linspace(0, 1, int(masked.shape[3]))


def test_a_model_that_cannot_is_refused_by_name(trained):
    for output in ("model.onnx", *["model.pt"] * torchscript.IS_SUPPORTED):
        cli("export", trained["mswtn"], "--size", "any", "-o", output).refused("MSWTN cannot be exported for any size")
        assert not Path(output).exists()
    prefilled = inpaintlab.build_generator("net", "prefill=grain", config_dir=PLUGINS)
    for generator, name in ((prefilled, "Net with a pre-fill"), (FixesItsSize(), "FixesItsSize")):
        with pytest.raises(InpaintlabError, match=f"{name} cannot be exported for any size"):
            export(generator, 32, takes_any_size=True)


def test_extending_fills_the_margins_as_a_padded_mask_would(trained):
    photo = np.array(picture().convert("RGBA"))
    predict = "predict", trained["ndmal"], save(photo, Path("a.png"))
    cli(*predict, "--extend", "5,0,7,3", "-o", "wider.png").succeeded()
    cli(*predict, save(box_mask(), Path("m.png")), "--extend", "5,0,7,3", "-o", "both.png").succeeded()
    for name, hole in (("wider", np.zeros((40, 48), bool)), ("both", pixels("m.png") > 0)):
        padded = np.pad(photo, ((0, 3), (5, 7), (0, 0)), constant_values=255)
        expected = inpaintlab.load(trained["ndmal"])(padded, np.pad(hole, ((0, 3), (5, 7)), constant_values=True))
        assert np.array_equal(pixels(f"{name}.png"), expected)
    cli(*predict, "-o", "o.png").refused("Name the masks, or give --extend")
    cli(*predict, "--extend", "1,2,3", "-o", "o.png").refused("four numbers")
    cli(*predict, "--extend", "1,2,3,4", "--dilate", "2", "-o", "o.png").refused("are for masks")
    cli(*predict, "--extend", "99999,99999,0,0", "-o", "o.png").refused("over the limit")


@given(st.integers(16, 90), st.integers(16, 90), st.integers(0, 999))
def test_a_border_mask_leaves_one_rectangle(height, width, seed):
    known = ~Border([0.1, 0.3])(height, width, np.random.default_rng(seed))
    left, top, right, bottom = Image.fromarray(known).getbbox()
    assert known[top:bottom, left:right].all() and not known.all()
    for depth, side in ((left, width), (width - right, width), (top, height), (height - bottom, height)):
        assert not depth or 0.1 * side <= depth <= 0.3 * side + 1


def test_predict_says_when_it_shrank_a_hole(trained):
    photo = save(picture((128, 128)), Path("a.png"))
    for box, is_shrunk in (((50, 50, 60, 60), False), ((32, 32, 96, 96), True)):
        output = cli(
            "predict", trained["ndmal"], photo, save(box_mask((128, 128), box), Path("m.png")), "-o", "o"
        ).output
        assert ("1 region was shrunk up to 4 times" in output) == ("shrunk" in output) == is_shrunk


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("mask_shape", [(2, 40, 48), (2, 40, 48, 1)])
def test_a_channels_last_batch_is_filled_as_its_images_are(trained, convert, mask_shape):
    inpainter, images = inpaintlab.load(trained["ndmal"]), np.stack([picture(seed=seed) for seed in range(2)])
    masks = np.stack([box_mask(), box_mask(box=(3, 3, 20, 30))])
    filled = inpainter(convert(images), convert(masks.reshape(mask_shape)))
    assert type(filled) is type(convert(images)) and np.array_equal(filled, list(map(inpainter, images, masks)))
