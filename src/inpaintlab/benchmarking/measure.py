"""The work that a benchmark times, for one model and its peers."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from inpaintlab.builders import mask_sampler
from inpaintlab.config.schema import Benchmark
from inpaintlab.contracts import Batch, hide, shrunk_like
from inpaintlab.data.training_set import draws
from inpaintlab.distributed import devices
from inpaintlab.evaluation.cost import count_flops, describe_generator
from inpaintlab.evaluation.timing import Work, arithmetic_limit, peak_memory, time_in_turn
from inpaintlab.images.sizes import sides
from inpaintlab.layers.compiling import compile_for_inference, compile_for_training
from inpaintlab.layers.precision import autocast
from inpaintlab.progress import waiting
from inpaintlab.runs.provenance import provenance
from inpaintlab.training.acceleration import Acceleration
from inpaintlab.training.datamodule import InpaintingData
from inpaintlab.training.module import InpaintingGAN
from inpaintlab.training.networks import build_generator
from inpaintlab.training.step import generate

SAMPLES = 200  # Images or masks in one timing of the loader.
PASSES = {"inference": 1, "backward": 3}  # A backward pass costs two forward ones.


def measure(settings: Benchmark, peers: list[Benchmark], peer_masks: list[Benchmark]) -> dict[str, Any]:
    with devices.fast_kernels(settings.deterministic):
        return _measure(settings, peers, peer_masks, devices.own_device(settings))


def _measure(
    settings: Benchmark, peers: list[Benchmark], peer_masks: list[Benchmark], device: torch.device
) -> dict[str, Any]:
    plain = {"precision": "fp32", "compile": False, "cuda_graphs": False}
    tuned = asdict(Acceleration.of(settings, device, settings.steps))
    variants = [
        *(peer.model_copy(update=plain) for peer in peers),
        *(settings.model_copy(update=o) for o in (plain, tuned)),
    ]
    candidates = {_name(variant): variant for variant in variants}

    record: dict[str, Any] = {"provenance": provenance(device), "image_size": settings.image_size}
    record |= {"batch_size": settings.batch_size, "models": {}, "parts": {}}
    hardware, versions = record["provenance"]["hardware"], record["provenance"]["packages"]
    print(f"{hardware['gpu'] or hardware['cpu']}, {hardware['threads']} threads, torch {versions['torch']}", end="; ")
    print(f"batch {settings.batch_size} at {settings.image_size} px; medians of {settings.repeats} (range)")
    if set(settings.parts) != {"loader"}:
        record["limit_gflops"] = {p: arithmetic_limit(device, p) for p in {"fp32", str(tuned["precision"])}}
        print("Arithmetic limit, GFLOP/s:", ", ".join(f"{p} {rate:.0f}" for p, rate in record["limit_gflops"].items()))
        for variant in (*peers, settings):
            cost = describe_generator(build_generator(variant).to(device).eval(), settings.image_size)
            record["models"][variant.model_name] = cost
            print(f"{variant.model_name}: {cost['parameters']:,} parameters, {cost['gmac']:.2f} GMAC")

    def run(part: str, works: Mapping[str, Work], items: int) -> None:
        with waiting(f"timing {part}"):
            timings = time_in_turn(works, settings.repeats, device)
        for name, timing in timings.items():
            timing["per_second"] = items / timing["seconds"]["median"]
            work, gflop = works[name], None
            if isinstance(work, _Step):
                work = work.without_replay
            if name in candidates:
                timing["peak_megabytes"] = peak_memory(work, device) / 1e6
            if part in PASSES:
                gflop = 2 * PASSES[part] * items * record["models"][candidates[name].model_name]["gmac"]
            elif part == "step":
                with torch.compiler.set_stance("force_eager"):
                    gflop = count_flops(work) / 1e9
            if gflop:
                limit = record["limit_gflops"][candidates[name].precision]
                timing["share_of_limit"] = gflop / timing["seconds"]["median"] / limit
        record["parts"][part] = timings
        _print(part, timings)

    batch = _batch(settings, device)
    for part, make in (("inference", _inference), ("backward", _backward)):
        if part in settings.parts:
            run(part, {name: make(variant, batch) for name, variant in candidates.items()}, settings.batch_size)
    if "step" in settings.parts:
        steps = {name: _Step(_module(variant, device), batch) for name, variant in candidates.items()}
        run("step", steps, settings.batch_size)
        if settings.is_adversarial and settings.adversarial and settings.adversarial.r1_gamma:
            run(
                "step with R1", {name: replace(step, with_r1=True) for name, step in steps.items()}, settings.batch_size
            )
    if "loader" in settings.parts:
        run("masks", {f"mask={v.mask_name}": _masks(v) for v in (*peer_masks, settings)}, SAMPLES)
        run("loader", {"one worker": _loader(settings)}, SAMPLES)
    return record


def _name(variant: Benchmark) -> str:
    options = {"compiled": variant.compile, "graphs": variant.cuda_graphs}
    return " ".join([variant.model_name, variant.precision, *(word for word, on in options.items() if on)])


def _print(part: str, timings: dict[str, dict[str, Any]]) -> None:
    print(part)
    for name, timing in timings.items():
        seconds, speedup = timing["seconds"], timing["speedup"]
        cells = [f"{1e3 * seconds['median']:8.1f} ms ({1e3 * seconds['min']:.1f}-{1e3 * seconds['max']:.1f})"]
        cells.append(f"{timing['per_second']:.4g}/s")
        cells.append(f"{speedup['median']:.2f}× ({speedup['min']:.2f}-{speedup['max']:.2f})")
        if "peak_megabytes" in timing:
            cells.append(f"peak {timing['peak_megabytes']:.0f} MB")
        if "share_of_limit" in timing:
            cells.append(f"{timing['share_of_limit']:.0%} of the limit")
        print(f"  {name:<29}{', '.join(cells)}, first call {timing['first_call_seconds']:.1f} s", flush=True)


def _batch(settings: Benchmark, device: torch.device) -> Batch:
    rng, size, count = np.random.default_rng(0), sides(settings.image_size), settings.batch_size
    sampler = mask_sampler(settings.mask)
    image = torch.from_numpy(rng.random((count, *size, 3), np.float32)).permute(0, 3, 1, 2)
    mask = torch.from_numpy(np.stack([sampler(*size, rng) for _ in range(count)]))[:, None].float()
    return Batch(image.to(device), mask.to(device), torch.arange(count))


def _as_if_trained(generator: nn.Module, device: torch.device) -> nn.Module:
    # Layers that start at zero, such as deformable offsets, would have it easier than in a trained model.
    for parameter in generator.parameters():
        if parameter.ndim > 1 and not parameter.any():
            nn.init.normal_(parameter, std=0.02)
    return generator.to(device)


def _inference(settings: Benchmark, batch: Batch) -> Work:
    device = batch.image.device
    generator = _as_if_trained(build_generator(settings), device).requires_grad_(False).eval()
    call = compile_for_inference(generator) if settings.compile else generator

    def work() -> None:
        with torch.no_grad(), autocast(device, settings.precision):
            call(hide(batch.image, batch.mask), batch.mask)

    return work


def _backward(settings: Benchmark, batch: Batch) -> Work:
    device = batch.image.device
    generator = _as_if_trained(build_generator(settings), device)
    call = compile_for_training(generator, device) if settings.compile else generator

    def work() -> None:
        with autocast(device, settings.precision):
            stages, _ = generate(call, batch.image, batch.mask, composited=False)
        torch.stack([(stage - shrunk_like(stage, batch.image)).abs().mean() for stage in stages]).sum().backward()
        generator.zero_grad()

    return work


def _module(settings: Benchmark, device: torch.device) -> InpaintingGAN:
    module = InpaintingGAN.of(settings).to(device)
    _as_if_trained(module.generator, device)
    module.prepare(Acceleration.of(settings, device, settings.steps))
    return module


@dataclass(frozen=True)
class _Step:
    module: InpaintingGAN
    batch: Batch
    with_r1: bool = False

    def __call__(self) -> None:
        self.module.update(self.batch, step=0 if self.with_r1 else 1)

    def without_replay(self) -> None:
        """A replayed CUDA graph shows neither its memory nor its operations."""
        passes = self.module.gan_step.passes
        graphs, passes.graphs = passes.graphs, None
        self()
        passes.graphs = graphs


def _masks(settings: Benchmark) -> Work:
    sampler, rng = mask_sampler(settings.mask), np.random.default_rng(0)

    def work() -> None:
        for _ in range(SAMPLES):
            sampler(*sides(settings.image_size), rng)

    return work


def _loader(settings: Benchmark) -> Work:
    samples = InpaintingData(settings).training_set
    requests = draws(len(samples.images), settings.seed, 8, range(2**40))

    def work() -> None:
        for _ in range(SAMPLES // 8):
            samples[next(requests)]

    return work
