"""Graphs in 8 bits, and graphs that `predict` cannot take."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from support import box_mask, cli, picture, write_photos

import inpaintlab
from inpaintlab import InpaintlabError
from inpaintlab.generators.lama import LaMa
from inpaintlab.inference import quantising
from inpaintlab.inference.onnx_export import export
from inpaintlab.inference.weights import Architecture, save_weights


def test_8_bits_shrink_the_graph_and_keep_its_fills(photos):
    torch.manual_seed(0)
    generator, arguments = LaMa(16, 1), {"width": 16, "blocks": 1}
    for _ in range(30):  # Without statistics its output would be one grey, whatever the inner layers do.
        generator(torch.rand(2, 3, 32, 32), torch.rand(2, 1, 32, 32).round())
    save_weights(Path("w.safetensors"), generator, Architecture("inpaintlab.generators.lama.LaMa", arguments, 32))
    outcome = cli("export", "w.safetensors", "-o", "w.onnx", "--int8", photos / "train").succeeded()
    assert "8 bits change its PSNR" in outcome.output and "WARNING" not in outcome.output
    assert Path("w.onnx").stat().st_size < 0.6 * Path("w.safetensors").stat().st_size
    plain = np.array(inpaintlab.load("w.safetensors", max_size=32)(picture(), box_mask()), int)
    inside = np.array(box_mask()) > 0
    for runtime in (None, "openvino"):
        small = np.array(inpaintlab.load("w.onnx", runtime=runtime)(picture(), box_mask()), int)
        assert 0 < np.abs(small - plain)[inside].mean() < 0.2 * plain[inside].std(0).mean()

    few = write_photos(Path("few"), ["a.png"])
    cli("export", "w.safetensors", "-o", "w.onnx", "--int8", few).refused("4 photos or more")


class Spiked(torch.nn.Module):
    """Copies the mean colour, beside one channel so large that 8 bits leave the others no steps."""

    def __init__(self, width):
        super().__init__()
        self.mix = torch.nn.Conv2d(width, width, 1)
        torch.nn.init.dirac_(self.mix.weight)
        self.mix.bias.data.zero_()[-1] = 1000

    def forward(self, masked, mask):
        mean = masked.sum((2, 3), keepdim=True) / (1 - mask).sum((2, 3), keepdim=True).clamp_min(1)
        return self.mix((mean * mask).repeat(1, self.mix.in_channels // 3, 1, 1))[:, :3]


@pytest.mark.parametrize(("width", "cause"), [(33, "change this model's PSNR by -"), (6, "would gain nothing")])
def test_8_bits_are_refused_where_they_harm_or_cannot_help(photos, width, cause):
    with pytest.raises(InpaintlabError, match=cause):
        quantising.quantised(export(Spiked(width), 32).content, quantising.samples_of(photos / "train", 32))


def test_a_graph_must_be_ours_and_whole_and_takes_no_options():
    content = export(Spiked(6), [16, 24]).content
    Path("ours.onnx").write_bytes(content)
    Path("cut.onnx").write_bytes(content[: len(content) // 2])
    for name, properties in (("foreign", {}), ("newer", {"format_version": "99"})):
        model = onnx.load("ours.onnx")
        onnx.helper.set_model_props(model, properties)
        onnx.save(model, f"{name}.onnx")
    assert inpaintlab.load("ours.onnx").image_size == [16, 24]
    for name, cause in (("cut", "damaged"), ("foreign", "not written by"), ("newer", "99"), ("none", "not exist")):
        with pytest.raises(InpaintlabError, match=cause):
            inpaintlab.load(f"{name}.onnx")
    for option in ({"precision": "bf16"}, {"compile": True}, {"seed": 1}, {"max_size": 64}, {"device": "cuda"}):
        with pytest.raises(InpaintlabError, match=f"Leave out {next(iter(option))}"):
            inpaintlab.load("ours.onnx", **option)
    for run, runtime, cause in (("ours.onnx", "tvm", "not 'tvm'"), ("w.safetensors", "openvino", "takes an .onnx")):
        with pytest.raises(InpaintlabError, match=cause):
            inpaintlab.load(run, runtime=runtime)


def test_filling_loads_no_compiler_and_no_telemetry(tmp_path):
    Path("ours.onnx").write_bytes(export(Spiked(6), 16).content)
    script = (
        "import sys, inpaintlab.cli.predict;"
        "import torch; from inpaintlab.generators import lama, prefill; x = torch.rand(1, 3, 32, 32);"
        "prefill.Prefilled(lama.LaMa(4, 1), gain=1, grain=1)(x, x[:, :1].round());"
        "inpaintlab.load('ours.onnx', runtime='openvino'); assert 'torch._dynamo' not in sys.modules"
    )
    Path("openvino_telemetry.py").write_text("raise SystemExit('It would call home')")
    environment = {"HOME": str(tmp_path), "PATH": os.environ["PATH"]}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    assert not list(tmp_path.rglob("deviceid"))
