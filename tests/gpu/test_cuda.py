"""Run by `make gpu-check`."""

import signal
import socket
from pathlib import Path

import numpy as np
import pytest
import torch
from plugins.accidents import accident
from safetensors.torch import load_file
from steps import build_module, gradients_of, photo_batch
from support import PLUGINS, Command, assert_same_run, box_mask, cli, logged_step, pixels, read_csv, read_json, save
from torch.utils._pytree import tree_map

from inpaintlab.generators.mswtn.attention import ContextualAttention

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.device_count(), reason="needs a GPU")]
each_model = pytest.mark.parametrize("model", ["mswtn", "ndmal"])
with_lama = pytest.mark.parametrize("model", ["mswtn", "ndmal", "lama"])
STEADY = "losses.l1.weight=10", "ema_half_life=10000"


def own_recipe(model):
    return [f"model={model}", f"recipe={model}", "vgg=vgg16", "size=small", "image_size=64", "batch_size=4"]


def train_with_a_stop(*command):
    running = Command(*command, "run_dir=broken")
    running.wait_until(lambda: logged_step("broken") > 5, seconds=500)
    running.signal(signal.SIGTERM)
    running.finish().refused("SIGTERM")
    assert "Resuming" in cli(*command, "run_dir=broken").succeeded().output


@with_lama
def test_the_defaults_learn_resume_evaluate_and_predict(tiny, photos, model):
    train_with_a_stop(*tiny, *own_recipe(model), "accelerator=auto", "steps=1000", *STEADY)
    rows = read_csv("broken/metrics.csv")
    assert float(rows[-1]["val/psnr"]) > float(rows[0]["val/psnr"]) + 2
    assert bool(rows[-1].get("loss/r1") or rows[-2].get("loss/r1")) == (model != "ndmal")

    save(box_mask(), Path("mask.png"))
    for device in ("cpu", "cuda"):
        cli("evaluate", "checkpoint=broken", f"accelerator={device}", f"output=scores-{device}").succeeded()
        scores = read_json(f"scores-{device}/results.json")["metrics"]
        assert scores == pytest.approx(read_json("broken/results.json")["metrics"], abs=2e-3)
        cli(
            "predict", "broken", photos / "val/v0.png", "mask.png", "--device", device, "-o", f"{device}.png"
        ).succeeded()
    assert np.abs(pixels("cpu.png").astype(int) - pixels("cuda.png")).max() <= 1


def test_the_readmes_sweep_trains_compiled(tiny):
    sweep = "-m", "model=mswtn,ndmal", "recipe=fast", "cluster=gpus", "accelerator=auto", "compile=true"
    cli(*tiny, *sweep, "run_dir=sweep").succeeded()
    assert len(list(Path("sweep").glob("*/results.json"))) == 2


@with_lama
@pytest.mark.parametrize(
    ("precision", "compiled", "tolerance"), [("fp32", False, 1e-2), ("bf16", False, 0.35), ("bf16", True, 0.35)]
)
def test_a_steps_gradients_match_the_cpus_in_fp32(model, precision, compiled, tolerance, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    tolerance *= 2 if model == "lama" else 1  # On a CPU too, its gradient is the most sensitive to rounding.
    options = *own_recipe(model), "optimizer.lr=0", "adversarial.r1_every=1"
    on_cpu = build_module(*options)
    on_gpu = build_module(*options, f"precision={precision}", f"compile={compiled}", device="cuda")
    for seed in range(3):  # The first step is run, the second recorded and the third replayed.
        batch = photo_batch(4, 64, seed)
        expected, found = gradients_of(on_cpu, batch), gradients_of(on_gpu, tree_map(torch.Tensor.cuda, batch))
        for network, gradient in expected.items():
            error = (found[network].cpu() - gradient).norm() / gradient.norm()
            print(model, precision, compiled, seed, network, float(error))
            assert error < tolerance, network


@each_model
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_replayed_and_resumed_steps_equal_plain_ones_bit_for_bit(tiny, model, precision):
    command = [*tiny, *own_recipe(model), "accelerator=cuda", f"precision={precision}", "deterministic=true"]
    command += ["steps=90", "batch_size=8", "micro_batch_size=4", "adversarial.r1_gamma=1", "adversarial.r1_every=4"]
    command += ["val_every=20", "schedule=cosine", "clip_norm=10"]
    cli(*command, "cuda_graphs=false", "run_dir=plain").succeeded()
    train_with_a_stop(*command, "cuda_graphs=true")
    assert_same_run("plain", "broken")
    rows = read_csv("plain/metrics.csv")
    assert rows[-1]["val/l1"] != rows[0]["val/l1"]  # fp16 has not skipped every step.


def on_two_ranks(*command):
    if torch.cuda.device_count() > 1:
        return [cli(*command, "devices=2")]
    return [rank.finish() for rank in [Command(*command, env=node) for node in two_nodes_on_one_gpu()]]


@pytest.mark.parametrize(("discriminator", "graphs"), [("patchgan", "true"), ("stylegan2", "auto")])
def test_two_nccl_ranks_learn_what_one_does(tiny, monkeypatch, discriminator, graphs):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")  # Its rounding depends on the batch's size.
    command = [*tiny, "accelerator=cuda", "model=mswtn", "precision=fp32", "deterministic=true", "steps=8"]
    command += ["batch_size=4", "+optimizer.eps=1e-3", f"cuda_graphs={graphs}", f"discriminator={discriminator}"]
    command += ["adversarial.r1_gamma=1", "adversarial.r1_every=4"] if discriminator == "stylegan2" else []
    cli(*command, "run_dir=one").succeeded()
    for outcome in on_two_ranks(*command, "run_dir=two"):
        outcome.succeeded()
    torch.testing.assert_close(*(load_file(f"{run}/weights.safetensors") for run in ("one", "two")), atol=2e-4, rtol=0)
    assert read_json("two/results.json")["metrics"] == pytest.approx(read_json("one/results.json")["metrics"], abs=1e-2)


def test_an_error_in_one_nccl_rank_ends_both(tiny):
    for outcome in on_two_ranks(*tiny, "accelerator=cuda", "run_dir=run", *accident("error")):
        assert outcome.code == 1 and "in the second step" in outcome.output, outcome.output


def two_nodes_on_one_gpu():
    """NCCL refuses two ranks on one GPU, unless they claim to be on different hosts."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1]), "WORLD_SIZE": "2"}
    shared |= {"LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1", "NCCL_SOCKET_IFNAME": "lo", "GLOO_SOCKET_IFNAME": "lo"}
    return [shared | {"RANK": node, "GROUP_RANK": node, "NCCL_HOSTID": f"node{node}"} for node in "01"]


@each_model
@pytest.mark.parametrize("recipe", ["own", "muon", "fast"])
def test_a_step_never_waits_for_the_gpu(model, recipe):
    module = build_module(*own_recipe(model), *([] if recipe == "own" else [f"recipe={recipe}"]), device="cuda")
    batch = tree_map(torch.Tensor.cuda, photo_batch(4, 64))
    for step in range(18):
        module.update(batch, step)
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = [module.update(batch, step)[0]["loss/generator"] for step in range(18, 36)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(set(torch.stack(losses).tolist())) > 9


@pytest.mark.parametrize("graphs", [False, True])
def test_a_full_gpu_turns_into_accumulation(tiny, graphs):
    command = [*tiny, "accelerator=cuda", "model=mswtn", "size=small", "image_size=256", "batch_size=32", "steps=6"]
    outcome = cli(*command, f"cuda_graphs={graphs}", "run_dir=run", setup=leave_one_gigabyte).succeeded()
    assert "Out of memory: accumulating" in outcome.output


def leave_one_gigabyte():
    torch.cuda.set_per_process_memory_fraction(1e9 / torch.cuda.get_device_properties(0).total_memory)


def test_a_plug_in_is_recorded_only_on_request(tiny):
    command = [*tiny, "accelerator=cuda", "--config-dir", PLUGINS, "model=troublesome", "model.trouble=host"]
    cli(*command, "cuda_graphs=auto", "run_dir=auto").succeeded()
    cli(*command, "cuda_graphs=true", "run_dir=asked").refused("CUDA graph", "cuda_graphs=false")


@pytest.mark.parametrize("window", [4, 8, 16])
def test_attention_with_very_low_scores_has_finite_gradients(window):
    torch.manual_seed(0)
    attention = ContextualAttention(64, 32, window, shifted=True).cuda()
    with torch.no_grad():
        attention.query_key.bias.copy_(torch.tensor([5.0, -5.0]).repeat_interleave(64))
    x = torch.randn(2, 32, 32, 64, device="cuda", requires_grad=True)
    with torch.autocast("cuda", torch.bfloat16):
        output, _ = attention(x, torch.rand(2, 32, 32, 1, device="cuda") > 0.5)
    output.float().square().sum().backward()
    assert x.grad.isfinite().all()


@each_model
def test_a_cpu_run_continues_on_a_gpu_and_back(tiny, model):
    for accelerator, steps in (("cpu", 4), ("cuda", 8), ("cpu", 12)):
        cli(*tiny, f"model={model}", "run_dir=run", f"accelerator={accelerator}", f"steps={steps}").succeeded()
    assert [int(row["step"]) for row in read_csv("run/metrics.csv")] == list(range(13))
