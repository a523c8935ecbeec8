"""`recipe=fast`: the pre-fill, the projected discriminator and the relativistic loss."""

import shlex
import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from steps import build_module, gradients_of, photo_batch
from support import PLUGINS, cli, pixels

import inpaintlab
from inpaintlab.contracts import Comparison
from inpaintlab.discriminators.projected import _SpectralConv
from inpaintlab.features.pretrained import weights_file
from inpaintlab.features.resnets import ResNetFeatures
from inpaintlab.generators.prefill.colours import push_pull
from inpaintlab.generators.prefill.detail import _mirror_rows, mirrored_detail
from inpaintlab.generators.prefill.lines import with_lines
from inpaintlab.inference.onnx_export import export
from inpaintlab.losses import HoleStyle, Relativistic
from inpaintlab.training.networks import Adversary


@given(st.integers(1, 70), st.integers(1, 70), st.floats(0, 1), st.integers(0, 99))
def test_the_first_fill_keeps_known_pixels_stays_in_their_range_and_sees_no_others(height, width, share, seed):
    torch.manual_seed(seed)
    image, mask = 0.2 + 0.1 * torch.rand(2, 3, height, width), (torch.rand(2, 1, height, width) < share).float()
    mask[0, :, 0, 0], mask[1] = 0, 1
    filled = push_pull(image.masked_fill(mask > 0, torch.nan), mask)
    assert filled[0].min() >= 0.2 - 1e-5 and filled[0].max() <= 0.3 + 1e-5 and (filled[1] - 0.5).abs().max() < 1e-5
    torch.testing.assert_close(filled * (1 - mask), image * (1 - mask))
    for added in (mirrored_detail(filled, mask), with_lines(filled, mask) - filled):
        assert added.abs().max() < 0.3 and not (added * (1 - mask)).any()


@given(st.lists(st.booleans(), min_size=1, max_size=30))
def test_a_row_is_mirrored_as_a_loop_would(is_known):
    width, values = len(is_known), torch.arange(1.0, len(is_known) + 1) * torch.tensor(is_known)
    total, _ = _mirror_rows(values.view(1, 1, 1, -1), torch.tensor(is_known).float().view(1, 1, 1, -1))
    for column in (column for column in range(width) if not is_known[column]):
        expected = 0
        for way in (-1, 1):
            border = next((other for other in range(column, -1 if way < 0 else width, way) if is_known[other]), None)
            if border is not None and 0 <= (source := 2 * border - column - way) < width:
                expected += values[source] / (abs(source - column) + 2) ** 2
        assert total[0, 0, 0, column] == pytest.approx(float(expected), rel=1e-5)


def test_mirrored_detail_is_carried_across_a_large_hole():
    torch.manual_seed(0)
    image, mask = 0.5 + 0.05 * torch.randn(1, 1, 96, 128).expand(1, 3, -1, -1), torch.zeros(1, 1, 96, 128)
    mask[..., 10:86, 20:108] = 1
    assert mirrored_detail(push_pull(image, mask), mask)[..., 40:56, 56:72].std() == pytest.approx(0.05, rel=0.3)


@pytest.mark.parametrize(("down", "right"), [(0, 1), (1, 0), (1, 1), (1, -1)])
def test_a_line_runs_on_across_a_hole(down, right):
    rows, columns = torch.meshgrid(torch.arange(-16, 16), torch.arange(-20, 20), indexing="ij")
    image = ((rows * right - columns * down).abs() <= 1).float().expand(1, 3, -1, -1)
    mask = ((rows.abs() < 7) & (columns.abs() < 7)).float()[None, None]
    smooth = push_pull(image, mask)
    filled = with_lines(smooth, mask)
    assert filled[0, 0, 16, 20] > smooth[0, 0, 16, 20] + 0.3
    assert (filled - image).square().mean() < 0.6 * (smooth - image).square().mean()


def test_the_spectral_convolution_stretches_nothing_and_little_less():
    torch.manual_seed(0)
    layer = _SpectralConv(64, 32, 1, bias=False)
    layer.weight.data *= 1e4
    assert 0.8 < torch.linalg.matrix_norm(layer(torch.eye(64)[..., None, None]).flatten(1), 2) <= 1


def test_the_relativistic_loss_counts_the_hole_and_only_differences():
    torch.manual_seed(0)
    (real, fake), mask, loss = torch.randn(2, 1, 1, 4, 4), torch.zeros(1, 1, 16, 16), Relativistic()
    mask[..., :8, :] = 1
    lead = (real - fake)[..., :2, :]
    torch.testing.assert_close(loss.generator(fake + 3, real + 3, mask), -F.logsigmoid(-lead).mean())
    torch.testing.assert_close(loss.discriminator(real + 3, fake + 3, mask), -F.logsigmoid(lead).mean())


def test_the_style_of_the_hole_is_the_sum_of_its_unit_vectors_products():
    torch.manual_seed(0)
    (output, target), mask = torch.randn(2, 1, 5, 4, 4), torch.zeros(1, 1, 8, 8)
    mask[..., :2, :] = 1
    vectors = [5**0.5 * F.normalize(maps[0, :, 0], dim=0) for maps in (output, target)]
    expected = (vectors[0] @ vectors[0].T - vectors[1] @ vectors[1].T).abs().mean() / 16
    pair = Comparison((mask,), mask, mask, {"stem": 7 * output}, {"stem": target})
    torch.testing.assert_close(HoleStyle({"stem": 2.0})(pair), 2 * expected)


def test_the_adversarial_weight_grows_with_the_root_of_the_step():
    module = build_module("model=net", "recipe=fast", "adversarial.weight=2", "adversarial.ramp=100")
    for step, weight in ((24, 1), (99, 2), (5000, 2)):
        losses = {name[5:]: value for name, value in module.update(photo_batch(2, 32), step)[0].items()}
        others = sum(share * losses[name] for name, share in module.objective.weights.items())
        assert (losses["generator"] - others) / losses["adversarial"] == pytest.approx(weight, rel=1e-4)


@pytest.mark.parametrize("model", ["mswtn", "ndmal", "lama"])
def test_each_model_is_shown_the_fill_and_never_the_hidden_pixels(model):
    generator, (image, mask, _) = build_module(f"model={model}", "recipe=fast").generator.eval(), photo_batch(2, 32)
    torch.testing.assert_close(generator(image, mask), generator(image * (1 - mask), mask), rtol=0, atol=0)
    assert not torch.equal(generator.network(image, mask)[-1], generator.network(image * (1 - mask), mask)[-1])
    assert bool(generator.rate_limits()) == (model == "ndmal")


def test_ndmals_fine_stage_sees_the_fill_too():
    generator, (image, mask, _), seen = build_module("model=ndmal", "prefill=smooth").generator, photo_batch(2, 32), []
    generator.network.fine.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    generator(image * (1 - mask), mask)
    assert ((seen[0] - generator.first_fill(image, mask)).abs() * mask).sum() / (3 * mask.sum()) < 0.03


def test_the_prefill_travels_with_the_weights_and_the_backbone_stays_behind(photos):
    options = (
        "model=net",
        "model.answer=half",
        "prefill=smooth",
        "recipe=fast",
        "image_size=32",
        "dataset=folder",
        f"dataset.root={photos}",
    )
    run = inpaintlab.train(*options, "steps=2", config_dir=PLUGINS)
    assert inpaintlab.evaluate(f"checkpoint={run.folder}", "allow_class=parts.Net")["metrics"] == run.results["metrics"]
    assert not [key for key in torch.load(run.folder / "checkpoints/last.ckpt")["state_dict"] if "features" in key]
    generator = inpaintlab.load(run.folder, allow_class="parts.Net").generator
    assert type(generator).__name__ == "Prefilled" and export(generator, [32, 48]).difference < 0.01

    shutil.copy(weights_file("resnet18", {}), "copy.safetensors")
    again = inpaintlab.train(*options, "steps=2", "pretrained.resnet18=copy.safetensors", config_dir=PLUGINS)
    assert again.folder == run.folder
    with pytest.raises(inpaintlab.InpaintlabError, match=r"gone\.safetensors does not exist"):
        build_module("recipe=fast", "ablation=no_style", "pretrained.resnet18=gone.safetensors")


def test_the_recipes_gradients_do_not_depend_on_the_parts():
    options = "model=net", "recipe=fast"
    whole, parts = (gradients_of(build_module(*options, f"micro_batch_size={n}"), photo_batch(4, 32)) for n in (4, 3))
    for name in whole:
        assert (parts[name] - whole[name]).norm() < 1e-3 * whole[name].norm(), name


def test_the_demo_needs_no_pretrained_network_and_ends_with_a_command_that_works():
    short = "model=ndmal", "size=tiny", "steps=2", "test_images=6", "val_images=2", "run_dir=a b"
    output = cli("study", "demo", *short, "pretrained.resnet18=absent", "pretrained.vgg16=absent").succeeded().output
    words = shlex.split(output.splitlines()[-1])
    cli(*words[words.index("predict") :]).succeeded()
    photo, mask, filled = (pixels(f"a b/example/{name}.png") for name in ("photo", "mask", "filled/photo"))
    assert np.array_equal(photo[~mask], filled[~mask]) and (photo[mask] != filled[mask]).any()


def test_each_frozen_network_passes_once_over_each_picture_and_the_gradients_stay(monkeypatch):
    passes, batch = [], photo_batch(2, 32)
    forward = ResNetFeatures.forward
    monkeypatch.setattr(
        ResNetFeatures, "forward", lambda self, image: passes.append(len(image)) or forward(self, image)
    )
    module = build_module("model=net", "recipe=fast")
    passes.clear()
    shared = gradients_of(module, batch)
    assert passes == [2, 2]
    monkeypatch.setattr(Adversary, "shared_network", None)
    apart = gradients_of(build_module("model=net", "recipe=fast"), batch)
    assert len(passes) > 6
    for name in apart:
        assert (shared[name] - apart[name]).norm() <= 1e-4 * apart[name].norm(), name
