"""The product's work on the pretended GPU. Each function is called in a `Stage`, and returns what it saw."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy
from pretended_gpu import GPU, pretended
from pretended_graphs import Graphs
from support import PROCESSES

import inpaintlab
from inpaintlab.contracts import Batch
from inpaintlab.inference.filling import Filler
from inpaintlab.training.acceleration import Acceleration

SIDE, BATCH = 32, 2
TINY = "size=tiny", f"image_size={SIDE}", f"batch_size={BATCH}", "vgg=vgg16", "compile=false", "workers=0"
TINY += f"val_images={BATCH}", f"test_images={BATCH}"
# Two steps with the lazy R1 and two without, so that each kind of pass is warmed up and then recorded.
STEPS = 0, 160, 161, 162

needs_a_cuda_build = pytest.mark.skipif(not torch.version.cuda, reason="needs torch's CUDA build, but no GPU")


class Stage:
    """A process in which torch may be changed for good. It serves many calls, since the first is by far the slowest."""

    def __enter__(self):
        self.cache = tempfile.TemporaryDirectory()
        self.pool = PROCESSES.Pool(1, _use_cache, [self.cache.name])
        return self

    def __exit__(self, *error):
        self.pool.terminate()
        self.cache.cleanup()

    def __call__(self, function, *arguments, seconds=300, **named):
        return self.pool.apply_async(_in_folder, (Path.cwd(), function, arguments, named)).get(seconds)


def _use_cache(folder):
    """Made-up features must reach no cache that others read, and kernels must not come from one."""
    os.environ.update(INPAINTLAB_CACHE=folder, TORCHINDUCTOR_CACHE_DIR=folder, TRITON_CACHE_DIR=folder)


def _in_folder(folder, function, arguments, named):
    os.chdir(folder)
    try:
        return function(*arguments, **named)
    except Exception as error:  # The compiler's errors cannot be pickled.
        raise RuntimeError(f"{type(error).__name__}: {error}") from error


def with_fault(name):
    return "model=lama", "recipe=reconstruction", "model._target_=planted_faults.Faulty", f"+model.fault={name}"


def _batch():
    image = torch.empty(BATCH, SIDE, SIDE, 3, device=GPU).permute(0, 3, 1, 2)
    return Batch(image, torch.empty(BATCH, 1, SIDE, SIDE, device=GPU), torch.arange(BATCH))


def _photo_and_hole(side):
    hole = np.zeros((2 * side, 3 * side), bool)
    hole[10:20, 10:20] = True
    return np.zeros((*hole.shape, 3), np.uint8), hole


@dataclass
class Report:
    """`stages` counts the generator's outputs. Each list holds the events of one kind of work."""

    acceleration: Acceleration
    replays: int
    stages: int
    training: list
    validation: list
    scoring: list
    filling: list


def rehearse(*overrides, card="H100"):
    """Takes training steps, validates and scores one batch, and fills one hole."""
    module, data = inpaintlab.build_module(*TINY, *overrides), inpaintlab.build_datamodule(*TINY, *overrides)
    evaluators, masked = (data.validation, data.test), torch.zeros(1, 3, SIDE, SIDE)
    with torch.no_grad():
        stages = len(module.inference_generator.eval()(masked, masked[:, :1]))
    with pretended(card) as device, (graphs := Graphs(device)).installed():
        module.to(GPU).train()
        acceleration = Acceleration.of(module.settings, GPU, module.settings.steps)
        module.prepare(acceleration)
        for step in STEPS:
            module.update(_batch(), step, wants_norms=True)
            if not step:  # It may wait and copy, to set up the optimisers.
                device.events = [event for event in device.events if event.kind == "mixed"]
        events = [device.take_events()]

        generator = module.eval().inference_generator
        for evaluator in evaluators:
            evaluator.run(generator, GPU)
            events.append(device.take_events())
        Filler(generator, SIDE, GPU, acceleration.precision).fill([_photo_and_hole(SIDE)])
        return Report(acceleration, graphs.replays, stages, *events, device.take_events())


def load_and_fill(run):
    """Returns the events of filling one hole with a stored model."""
    with pretended() as device:
        inpainter = inpaintlab.load(run, device="cuda:0", precision="auto")
        device.take_events()
        inpainter(*_photo_and_hole(inpainter.image_size))
        return device.take_events()


class _AnyDevice(CPUAccelerator):
    """Lightning's own for CUDA would ask the driver."""

    def setup_device(self, device):
        pass


class _EventsByStep(Callback):
    def __init__(self, device):
        self.device, self.steps = device, []

    def on_train_batch_end(self, *arguments):
        self.steps.append(self.device.take_events())


def fit(*overrides, **options):
    """Returns the events up to the end of each step under a Trainer with these options, and the last metrics' names."""
    module, data = inpaintlab.build_module(*TINY, *overrides), inpaintlab.build_datamodule(*TINY, *overrides)
    with pretended() as device, Graphs(device).installed():
        events, strategy = _EventsByStep(device), SingleDeviceStrategy(GPU, _AnyDevice())
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        trainer = Trainer(strategy=strategy, callbacks=[events], enable_model_summary=False, **quiet, **options)
        trainer.fit(module, datamodule=data)
        return events.steps, set(trainer.callback_metrics)


def build_kernels(*overrides, card):
    """Compiles a step at the card's default precision. Returns each kernel's architecture."""
    from pretended_compiler import building_kernels

    module = inpaintlab.build_module(*TINY, *overrides)
    with pretended(card) as device:
        module.to(GPU).train()
        precision = Acceleration.of(module.settings, GPU, steps=1).precision
    torch.compiler.reset()
    # Dynamo compiles nothing under a dispatch mode such as `device`, so here the host's tensors are fake too.
    with device.fake_mode, building_kernels() as architectures:
        module.prepare(Acceleration(precision, compile=True, cuda_graphs=False))
        module.update(_batch(), step=1)
    return architectures
