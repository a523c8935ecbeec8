"""Run by `make gpu-check`."""

import copy
import signal

import pytest
import torch
from support import Command, assert_same_run, cli, logged_step, read_csv, read_json

import inpaintlab

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.device_count(), reason="needs a GPU")]
each_model = pytest.mark.parametrize("model", ["mswtn", "ndmal"])


@each_model
@pytest.mark.parametrize("compiled", [False, True])
def test_fp32_outputs_and_gradients_match_the_cpu(model, compiled, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    torch.manual_seed(0)
    on_cpu = inpaintlab.build_generator(model, "size=small")
    for name, parameter in on_cpu.named_parameters():
        if "offsets" in name:  # At whole pixels the bilinear gradient is one-sided.
            torch.nn.init.normal_(parameter, std=0.1)
    image, mask = torch.rand(2, 3, 64, 64), torch.ones(2, 1, 64, 64).tril()
    results = []
    for generator, device in ((copy.deepcopy(on_cpu).cuda(), "cuda"), (on_cpu, "cpu")):
        final = (torch.compile(generator) if compiled and device == "cuda" else generator)(
            image.to(device), mask.to(device)
        )[-1]
        results.append([final, *torch.autograd.grad(final.square().mean(), list(generator.parameters()))])
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3, check_device=False)


@each_model
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_low_precision_training_stays_finite_and_learns(tiny, model, precision):
    options = ("accelerator=cuda", "size=small", "steps=40", "adversarial.r1_gamma=1", "discriminator=stylegan2")
    cli(*tiny, *options, f"model={model}", f"precision={precision}", "run_dir=run").succeeded()
    rows = read_csv("run/metrics.csv")
    assert float(rows[-1]["val/l1"]) < float(rows[0]["val/l1"])


def test_a_deterministic_run_resumes_exactly(tiny):
    command = [*tiny, "accelerator=cuda", "model=mswtn", "deterministic=true", "precision=fp32", "steps=60"]
    cli(*command, "run_dir=unbroken").succeeded()
    running = Command(*command, "run_dir=broken")
    running.wait_until(lambda: logged_step("broken") > 3)
    running.signal(signal.SIGTERM)
    running.finish().refused("SIGTERM")
    cli(*command, "run_dir=broken").succeeded()
    assert_same_run("unbroken", "broken")


@each_model
def test_a_cpu_run_continues_on_a_gpu_and_scores_the_same(tiny, model):
    cli(*tiny, f"model={model}", "run_dir=run").succeeded()
    cli("evaluate", "checkpoint=run", "accelerator=cuda", "output=out").succeeded()
    assert read_json("out/results.json")["metrics"] == pytest.approx(read_json("run/results.json")["metrics"], abs=1e-2)
    cli(*tiny, f"model={model}", "run_dir=run", "accelerator=cuda", "steps=8").succeeded()
