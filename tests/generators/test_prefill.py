"""The pre-fill's grain and its learned prior."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import skimage.data
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from steps import build_module, photo_batch
from support import PLUGINS, box_mask, picture

import inpaintlab
from inpaintlab import InpaintlabError
from inpaintlab.features.mae import MaskedAutoencoder
from inpaintlab.generators.prefill import Prefilled
from inpaintlab.generators.prefill.colours import push_pull
from inpaintlab.generators.prefill.grain import Grain
from inpaintlab.generators.prefill.prior import Prior
from inpaintlab.inference.onnx_export import export

HUB = "facebook/vit-mae-base"
GRAIN = Grain()


def grain_in(image, box=(30, 98, 40, 120)):
    mask = torch.zeros(1, 1, *image.shape[2:])
    mask[..., box[0] : box[1], box[2] : box[3]] = 1
    return GRAIN(push_pull(image.expand(1, 3, -1, -1), mask), mask)[0, 0]


def test_grain_keeps_its_contrast_and_stays_with_its_own_colour():
    torch.manual_seed(0)
    image = torch.cat([torch.full((1, 1, 64, 160), 0.8), 0.3 + 0.05 * torch.randn(1, 1, 64, 160)], 2)
    grain = grain_in(image)
    assert grain[80:94, 48:112].std() == pytest.approx(0.05, rel=0.2) and grain[32:42, 48:112].std() < 0.005


def test_grain_does_not_repeat_and_shows_no_grid():
    torch.manual_seed(0)
    grain = grain_in(0.5 + 0.05 * torch.randn(1, 1, 256, 256), (64, 192, 64, 192))[72:184, 72:184]
    likeness = torch.fft.irfft2(torch.fft.rfft2(grain).abs().square()) / grain.square().sum()
    assert likeness.flatten()[1:].abs().max() < 0.1
    by_phase = grain.reshape(14, 8, 14, 8).square().mean((0, 2)).sqrt()
    assert by_phase.max() < 1.5 * by_phase.min()


def test_an_object_beside_the_hole_is_taken_out_of_the_grain():
    image = torch.full((1, 1, 128, 160), 0.7)
    image[..., 20:110, 30:36] = 0.2
    assert grain_in(image).abs().max() < 0.1  # The object stands out by 0.5.


@given(st.integers(1, 70), st.integers(1, 70), st.floats(0, 1), st.integers(0, 99))
def test_grain_takes_any_size_and_each_image_by_itself(height, width, share, seed):
    torch.manual_seed(seed)
    mask = (torch.rand(2, 1, height, width) < share).float()
    filled = push_pull(torch.rand(2, 3, height, width), mask)
    grain = GRAIN(filled, mask)
    assert grain.shape == filled.shape and grain.isfinite().all() and not (grain * (1 - mask)).any()
    torch.testing.assert_close(GRAIN(filled[1:], mask[1:]), grain[1:], rtol=0, atol=2e-3)


@pytest.mark.parametrize("source", ["tiny", HUB])
def test_the_autoencoder_predicts_what_transformers_does(tiny_mae, source):
    from transformers import ViTMAEForPreTraining

    source = str(tiny_mae) if source == "tiny" else source
    ours, theirs = MaskedAutoencoder(source), ViTMAEForPreTraining.from_pretrained(source).eval()
    torch.manual_seed(0)
    side, image = ours.size // ours.patch, torch.rand(2, 3, ours.size, ours.size)
    with torch.no_grad():
        answer = theirs(ours.normalise(image))
        expected = theirs.unpatchify(answer.logits) * ours.normalise.std + ours.normalise.mean
        torch.testing.assert_close(ours(image, answer.mask.view(2, 1, side, side) > 0)[0], expected, atol=1e-4, rtol=0)


def test_the_prior_draws_a_real_photo_better_than_diffusion_does():
    photo = Image.fromarray(skimage.data.astronaut()).resize((256, 256))
    image, mask = torch.from_numpy(np.array(photo)).permute(2, 0, 1)[None] / 255, torch.zeros(1, 1, 256, 256)
    mask[..., 37:73, :] = mask[..., :, 146:182] = 1
    smooth = push_pull(image, mask)
    assert (Prior(HUB)(smooth, mask)[0] - image).square().mean() < 0.85 * (smooth - image).square().mean()


@pytest.mark.parametrize("size", [(32, 32), (16, 80)])
def test_the_prior_sees_no_hidden_pixel(tiny_mae, size):
    generator = build_module("model=net", "prefill=mae", f"prefill.prior={tiny_mae}").generator
    image, mask = (each[..., : size[0], : size[1]] for each in photo_batch(2, 80)[:2])
    filled = generator.first_fill(image.masked_fill(mask > 0, torch.nan), mask)
    assert torch.equal(filled, generator.first_fill(image, mask))
    torch.testing.assert_close(filled * (1 - mask), image * (1 - mask))


def test_the_prior_is_frozen_and_not_stored_and_works_in_predict_and_export(tiny_mae, photos):
    shutil.copytree(tiny_mae, "prior")
    options = "model=net", "recipe=fast", "prefill=mae", "prefill.prior=prior", "image_size=32", "steps=2"
    run = inpaintlab.train(*options, "dataset=folder", f"dataset.root={photos}", config_dir=PLUGINS)
    assert not [key for key in torch.load(run.folder / "checkpoints/last.ckpt")["state_dict"] if "prior" in key]
    assert inpaintlab.evaluate(f"checkpoint={run.folder}", "allow_class=parts.Net")["metrics"] == run.results["metrics"]
    inpainter = inpaintlab.load(run.folder, allow_class="parts.Net")
    assert inpainter(picture(), box_mask()) != picture() and export(inpainter.generator, [48, 64]).difference < 0.1

    config = json.loads(Path("prior/config.json").read_text())
    Path("prior/config.json").write_text(json.dumps(config | {"norm_pix_loss": True}))
    with pytest.raises(InpaintlabError, match="prior does not hold a masked autoencoder that predicts pixels"):
        inpaintlab.load(run.folder, allow_class="parts.Net")


class Unchanged(torch.nn.Module):
    def __init__(self, output):
        super().__init__()
        self.output = output

    def forward(self, shown, mask):
        self.shown = shown
        return self.output


def test_emphasis_scales_fine_detail_against_colour_both_ways():
    checkers = ((torch.arange(64)[:, None] + torch.arange(64)) % 2 - 0.5).expand(1, 3, 64, 64)
    image, network = 0.4 + 0.02 * checkers, Unchanged(0.5 + 0.5 + 0.1 * checkers)
    (output,) = Prefilled(network, gain=0.4, emphasis=4)(image, torch.zeros(1, 1, 64, 64))
    for found, expected in ((network.shown, 0.4 + 0.1 * checkers), (output, image + 0.4 * (0.1 + 0.1 * checkers))):
        torch.testing.assert_close(found[..., 20:44, 20:44], expected[..., 20:44, 20:44], atol=1e-4, rtol=0)
