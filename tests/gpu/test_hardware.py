"""What `check` learns of the machine: its GPUs, and the memory that a step would take."""

import re

import pytest
import torch
from rehearsal import with_fault
from steps import photo_batch
from support import cli, slow

import inpaintlab
from inpaintlab.evaluation.timing import peak_memory
from inpaintlab.training import hardware
from inpaintlab.training.acceleration import Acceleration


def measured_peak(module, precision, batch_size):
    """On the CPU, by torch's profiler, over two steps from nothing but the weights."""
    module.train().prepare(Acceleration(precision, compile=False, cuda_graphs=False))

    def two_steps():
        batch = photo_batch(batch_size, module.settings.image_size)
        for _ in range(2):
            module.update(batch, step=0)

    weights = sum(tensor.nbytes for tensor in (*module.parameters(), *module.buffers()))
    return weights + peak_memory(two_steps, torch.device("cpu"))


@pytest.mark.parametrize(
    ("options", "precision"),
    [
        ("model=lama recipe=basic", "fp32"),
        slow("model=lama recipe=basic", "bf16"),
        slow("model=lama", "fp32"),
        slow("model=mswtn", "fp32"),
        slow("model=ndmal recipe=fast", "fp32"),
        slow("model=ndmal recipe=muon activation_checkpointing=true micro_batch_size=2", "fp32"),
    ],
)
def test_the_estimate_is_near_a_measured_peak_and_changes_nothing(options, precision):
    if precision == "bf16" and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        pytest.skip("without bf16 instructions, convolutions take buffers that no GPU does")
    module = inpaintlab.build_module(*options.split(), "size=small", "image_size=64", "batch_size=8")
    before, draws = {name: value.clone() for name, value in module.state_dict().items()}, torch.get_rng_state()
    estimate = hardware.estimate_step_memory(module, precision, local_batch_size=4)
    torch.testing.assert_close((module.state_dict(), torch.get_rng_state()), (before, draws), rtol=0, atol=0)
    measured = measured_peak(module, precision, 4)
    print(options, precision, estimate / measured)
    assert estimate == pytest.approx(measured, rel=0.03)


@pytest.mark.slow
def test_lamas_recipe_is_estimated_at_what_it_takes_on_fake_cuda_tensors():
    module = inpaintlab.build_module("model=lama", "image_size=256")
    assert hardware.estimate_step_memory(module, "fp32", local_batch_size=30) == pytest.approx(18e9, rel=0.05)


def test_a_component_that_needs_values_gets_no_estimate():
    module = inpaintlab.build_module(*with_fault("mask_as_an_index"), "image_size=32")
    assert hardware.estimate_step_memory(module, "fp32", local_batch_size=2) is None


@pytest.mark.skipif(not torch.version.cuda or torch.cuda.device_count() > 0, reason="needs a CUDA build without a GPU")
def test_each_gpu_that_is_counted_but_does_not_work_gives_its_reason(monkeypatch):
    assert hardware.try_gpus() == []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    first, second = hardware.try_gpus()
    assert "cannot use cuda:0" in first.failure and "cannot use cuda:1" in second.failure


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.device_count(), reason="needs a GPU")
def test_a_real_gpu_and_its_compiler_work():
    for gpu in hardware.try_gpus():
        assert gpu.failure is None and 0 < gpu.free_memory <= gpu.total_memory
        assert hardware.compiler_failure(gpu.device) is None


def test_check_prints_the_estimate():
    output = cli("check", "experiment=smoke", "run_dir=checked").succeeded().output
    assert re.search(r"A step of \d+ images in fp32 takes about [\d.e-]+ GB on each device", output)
