"""Follows docs/methods.md: a subclass of `InpaintingGAN` with further networks, and a Dataset's further fields."""

import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from manual import commands_in, from_this_folder, page, write_files
from support import PLUGINS, QUICK, assert_same_run, cli, read_csv

import inpaintlab
from inpaintlab import InpaintingGAN, InpaintlabError

PAGE = page("methods")
NETWORKS = ("generator", "discriminator", "edge_generator", "edge_discriminator")


@pytest.fixture
def train(photos):
    write_files(PAGE)
    Path("photos").symlink_to(photos)
    return [*commands_in(PAGE)[0], "clip_norm=0.01", "augment=geometric"]


def state_of(run):
    return torch.load(Path(run, "checkpoints/last.ckpt"))["state_dict"]


def test_it_resumes_bit_for_bit_agrees_on_two_ranks_and_exports(train, monkeypatch):
    cli(*train, setup=from_this_folder).succeeded()
    row = read_csv("runs/edges/metrics.csv")[-1]
    assert all(float(row[f"grad_norm/{name}"]) > 0 for name in NETWORKS) and float(row["lr_edge_generator"]) == 1e-3
    assert float(row["loss/edges"]) > 0

    stop = "+callbacks.stop._target_=parts.SignalAt", "+callbacks.stop.step=3"
    assert cli(*train, "run_dir=broken", *stop, setup=from_this_folder).code == 128 + signal.SIGTERM
    halfway = state_of("broken")
    cli(*train, "run_dir=broken", "workers=2", setup=from_this_folder).succeeded()
    assert_same_run("runs/edges", "broken")
    assert not any(value.equal(halfway[name]) for name, value in state_of("broken").items() if value.ndim > 1)

    cli(*train, "run_dir=two", "devices=2", setup=from_this_folder).succeeded()
    torch.testing.assert_close(state_of("two"), state_of("broken"), atol=2e-4, rtol=0)
    cli(*commands_in(PAGE)[1], setup=from_this_folder).succeeded()

    monkeypatch.syspath_prepend(".")
    monkeypatch.delitem(sys.modules, "edge_method", raising=False)
    with pytest.raises(InpaintlabError, match=r"edge_method\.EdgeGAN"):
        InpaintingGAN.load_from_checkpoint("two/checkpoints/last.ckpt", allow_class="edge_method.EdgesThenColour")
    allowed = ["edge_method.EdgeGAN", "edge_method.EdgesThenColour"]
    module = InpaintingGAN.load_from_checkpoint("two/checkpoints/last.ckpt", allow_class=allowed)
    assert module.edge_discriminator[0].weight.equal(state_of("two")["edge_discriminator.0.weight"])


def test_a_gradient_that_is_added_after_the_built_in_step_is_reduced_and_clipped_with_it(photos):
    train = "train", *QUICK, "dataset=folder", f"dataset.root={photos}", "module._target_=own_modules.Adds"
    plain = "optimizer._target_=torch.optim.SGD", "optimizer.lr=1", "clip_norm=0.5", "steps=1"
    for devices in (1, 2):
        cli(*train, *plain, f"devices={devices}", f"run_dir={devices}").succeeded()
    torch.testing.assert_close(state_of("1"), state_of("2"), atol=1e-6, rtol=0)
    assert state_of("2")["spare.bias"].norm() == pytest.approx(0.5, rel=1e-4)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["module._target_=own_modules.StepsItself"], "Override compute_gradients"),
        (["module._target_=torch.nn.Identity"], "must be a subclass of InpaintingGAN"),
        (["module._target_=own_modules.Adds", "micro_batch_size=1"], "micro_batch_size is not supported"),
        (["+module.width=3"], "arguments and no _target_"),
    ],
)
def test_what_would_be_silently_wrong_is_refused(photos, options, words):
    cli("train", *QUICK, "dataset=folder", f"dataset.root={photos}", *options).refused(words)


def fields_loader(*options):
    sides = [f"+dataset.{side}._target_=own_modules.WithFields" for side in ("train", "val")]
    given = "dataset=torch", *sides, "image_size=32", "batch_size=4", "module._target_=own_modules.Adds", *options
    return inpaintlab.build_datamodule(*given, config_dir=PLUGINS).train_dataloader()


@pytest.mark.parametrize("options", [["crop=native"], ["zoom=2"], ["zoom=2", "augment=geometric"]])
def test_fields_follow_the_crop_and_keep_their_types(options):
    for image, _, index, fields in fields_loader(*options):
        red, slack = image[:, :1].float(), 0 if options == ["crop=native"] else 8
        assert fields["label"].equal(index) and list(fields["name"]) == [f"item {number}" for number in index.tolist()]
        assert fields["segments"].dtype == torch.int64 and not (fields["segments"] % 1000).any()
        assert (fields["segments"] / 1000 - red).abs().max() <= slack and np.ptp(red.numpy()) > 60
        assert (255 * fields["planes"] - image).abs().max() <= slack + 1e-3


def test_a_map_of_another_size_is_refused():
    with pytest.raises(InpaintlabError, match=r"field half .* cannot follow the crop"):
        next(iter(fields_loader("+dataset.train.with_half=true")))
