"""Other projects' weights: plain state dicts, and published models by name."""

import argparse
import pickle
from pathlib import Path

import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import PLUGINS, TINY, box_mask, cli, picture, psnr_rows, read_json, save
from torch import nn

import inpaintlab
from inpaintlab import InpaintlabError
from inpaintlab.inference.state_dicts import find_network
from inpaintlab.inference.weights import read_weights
from inpaintlab.storage.state_dicts import read_state_dict

MODEL = "model=lama", "size=tiny", "image_size=32"


def network(seed=0):
    torch.manual_seed(seed)
    made = nn.Sequential(nn.Conv2d(4, 5, 3), nn.BatchNorm2d(5), nn.Sequential(nn.Conv2d(5, 5, 3), nn.Conv2d(5, 5, 3)))
    made.register_buffer("scratch", torch.ones(2), persistent=False)
    return made


def prefixed(prefix, state):
    return {prefix + name: value for name, value in state.items()}


class Bomb:
    def __reduce__(self):
        return Path.touch, (Path("exploded"),)


LAYOUTS = {
    "plain": lambda net: net.state_dict(),
    "data_parallel": lambda net: prefixed("module.", net.state_dict()),
    "compiled": lambda net: {"model": prefixed("_orig_mod.", net.state_dict()), "args": argparse.Namespace(lr=1)},
    "lightning": lambda net: {"state_dict": prefixed("generator.", net.state_dict()) | {"disc.0.bias": torch.ones(5)}},
    "average": lambda net: {
        "G": network(1).state_dict(),
        "G_ema": net.state_dict(),
        "opt": {0: {"step": torch.ones(())}},
    },
    "parameters": lambda net: net.state_dict(keep_vars=True),
    "whole_module": lambda net: {"G": net, "note": Bomb()},
}


@pytest.mark.parametrize("format", ["zip", "legacy", "pickle"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_tensors_are_found_and_no_code_runs(layout, format):
    contents, path = LAYOUTS[layout](network()), Path("theirs.pth")
    if format == "pickle":
        path.write_bytes(pickle.dumps(contents))
    else:
        torch.save(contents, path, _use_new_zipfile_serialization=format == "zip")
    found, _ = find_network(read_state_dict(path), network(2).state_dict(), path)
    torch.testing.assert_close(found, dict(network().state_dict()), rtol=0, atol=0)
    assert not Path("exploded").exists()


PREFIXES = st.lists(st.sampled_from(["net", "module", "0", "G"]), max_size=3).map(
    lambda words: "".join(f"{w}." for w in words)
)


@given(PREFIXES, PREFIXES)
def test_either_side_may_have_a_prefix(theirs, ours):
    state = network().state_dict()
    found, _ = find_network(prefixed(theirs, state), prefixed(ours, state), Path("theirs.pth"))
    torch.testing.assert_close(found, prefixed(ours, state), rtol=0, atol=0)


def test_two_networks_that_fit_alike_need_a_key():
    both = prefixed("first.", network(0).state_dict()) | prefixed("second.", network(1).state_dict())
    with pytest.raises(InpaintlabError, match=r"first, second\. Choose one with init_key"):
        find_network(both, network().state_dict(), Path("theirs.pth"))
    found, key = find_network(both, network().state_dict(), Path("theirs.pth"), "second")
    assert key == "second" and found["0.weight"].equal(network(1)[0].weight)


@pytest.fixture
def theirs():
    torch.manual_seed(5)
    state = inpaintlab.build_generator("lama", "size=tiny").state_dict()
    torch.save({"epoch": 3, "state_dict": prefixed("module.", state), "hook": Bomb()}, "theirs.ckpt")
    return state


def test_converted_weights_work_in_every_command(theirs, photos):
    cli("predict", "theirs.ckpt", save(picture(), Path("a.png")), save(box_mask(), Path("m.png")), "-o", "o").refused(
        "convert weights"
    )
    for _ in range(2):
        assert (
            "under state_dict.module"
            in cli("convert", "weights", "theirs.ckpt", *MODEL, "-o", "w.safetensors").succeeded().output
        )
    torch.testing.assert_close(read_weights("w.safetensors").tensors, dict(theirs), rtol=0, atol=0)
    cli("predict", "w.safetensors", "a.png", "m.png", "-o", "o").succeeded()
    cli("evaluate", "checkpoint=w.safetensors", f"images={photos}/val", "output=scores").succeeded()
    cli("report", "scores", "-o", "report").succeeded()
    assert list(psnr_rows("report")) == ["w.safetensors"] and read_json("scores/results.json")["trained_on"] is None
    assert not Path("exploded").exists()


def test_a_run_starts_from_them_and_knows_them_by_their_values(theirs, tiny):
    train = *tiny, *MODEL, "init_from=theirs.ckpt", "optimizer.lr=0", "run_dir=run"
    cli(*train, "steps=1").succeeded()
    assert read_weights("run").tensors["to_rgb.weight"].equal(theirs["to_rgb.weight"])
    assert "Resuming" in cli(*train, "steps=2").succeeded().output
    torch.save(theirs | {"to_rgb.bias": torch.ones(3)}, "theirs.ckpt")
    cli(*train, "steps=3").refused("holds other weights")


def test_what_does_not_fit_is_named(theirs):
    changed = {name: value.contiguous() for name, value in theirs.items() if name != "to_rgb.bias"}
    changed |= {"to_rgb.weight": torch.ones(2), "spare": torch.ones(1)}
    safetensors.torch.save_file(changed, "changed.safetensors")
    convert = "convert", "weights", "changed.safetensors", *MODEL
    cli(*convert, "-o", "w.safetensors").refused(
        "to_rgb.bias is missing", "to_rgb.weight is [2] there", "spare is extra"
    )
    cli(*convert, "steps=3", "-o", "w.safetensors").refused("steps does not describe the model")
    cli(*convert, "-o", "changed.safetensors").refused("would be replaced")
    cli(*convert, "-cd", PLUGINS, "model=net", "-o", "w.safetensors").refused("No tensor in")
    module = inpaintlab.build_module(*TINY, *MODEL, "init_from=changed.safetensors", "init_strict=false")
    assert module.generator.encoder[0][0].weight.equal(theirs["encoder.0.0.weight"])
    Path("cut.pth").write_bytes(Path("theirs.ckpt").read_bytes()[:2000])
    cli("convert", "weights", "cut.pth", *MODEL, "-o", "w.safetensors").refused("damaged or truncated")
    assert not Path("w.safetensors").exists()
