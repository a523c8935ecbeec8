"""What `check` finds out about this machine before a run: whether its GPUs and compiler work, and the step's memory."""

import copy
import weakref
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from inpaintlab.config.schema import Train
from inpaintlab.contracts import Batch
from inpaintlab.data.loading import load
from inpaintlab.errors import InpaintlabError
from inpaintlab.images.sizes import sides
from inpaintlab.layers.compiling import compiler_failure
from inpaintlab.layers.convolution import plain_convolutions
from inpaintlab.layers.gpu import require_working
from inpaintlab.layers.precision import resolve_precision
from inpaintlab.randomness import keeping_random_state
from inpaintlab.training.acceleration import Acceleration, wants_compiling
from inpaintlab.training.failures import MEMORY_ADVICE
from inpaintlab.training.module import InpaintingGAN

GB = 2**30


class Gpu(NamedTuple):
    """One visible GPU, with its memory in bytes. If it does not work, `failure` says why and the rest is empty."""

    device: torch.device
    name: str = ""
    free_memory: int = 0
    total_memory: int = 0
    failure: str | None = None


def machine_problems(settings: Train, module: InpaintingGAN) -> list[str]:
    """Try this machine's GPUs, compiler and shared memory, print what was found, and return what would fail."""
    gpus = [] if settings.accelerator == "cpu" else try_gpus()
    problems, working = [gpu.failure for gpu in gpus if gpu.failure], [gpu for gpu in gpus if not gpu.failure]
    for gpu in working:
        print(f"{gpu.device}: {gpu.name}, {gpu.free_memory / GB:.1f} of {gpu.total_memory / GB:.1f} GB free")
    device = working[0].device if working else torch.device("cpu")
    if wants_compiling(settings.compile, device, settings.steps) and (failure := compiler_failure(device)):
        if settings.compile is True:
            problems.append(f"{failure} Set compile=false to do without it.")
        else:
            print(f"{failure} The run would go on uncompiled.")
    if settings.workers != 0:
        try:
            list(load(["a batch"], [0], workers=1))
        except InpaintlabError as error:
            problems.append(str(error))

    precision = resolve_precision(settings.precision, device)
    batch_size = settings.micro_batch_size or settings.batch_size // settings.world_size
    if (memory := estimate_step_memory(module, precision, batch_size)) is not None:
        print(f"A step of {batch_size} images in {precision} takes about {memory / GB:.2g} GB on each device.")
        if any(memory > gpu.free_memory for gpu in working):
            print(f"That is more than is free, so the run will split its batch if it can. {MEMORY_ADVICE}")
    return problems


def try_gpus() -> list[Gpu]:
    """Run a kernel on each visible GPU. This starts CUDA on all of them, so the caller must not fork ranks later."""
    return [_try_gpu(torch.device("cuda", index)) for index in range(torch.cuda.device_count())]


def _try_gpu(device: torch.device) -> Gpu:
    try:
        require_working(device)
    except InpaintlabError as error:
        return Gpu(device, failure=str(error))
    return Gpu(device, torch.cuda.get_device_name(device), *torch.cuda.mem_get_info(device))


def estimate_step_memory(module: InpaintingGAN, precision: str, local_batch_size: int) -> int | None:
    """Estimate the most bytes of tensors that one device holds in a training step, with weights and optimisers.

    A copy of `module`, which must not be under a Trainer, takes an uncompiled step with R1 on fake tensors. That
    needs neither a GPU nor the memory. CUDA's context, cuDNN's workspaces and the allocator's slack come on top.
    In 16 bits it follows the CPU's autocast, which keeps more in fp32 than CUDA's.
    Returns None if a component cannot run without real values.
    """
    fake_mode, (height, width) = FakeTensorMode(allow_non_fake_inputs=True), sides(module.settings.image_size)
    fakes = {id(tensor): fake_mode.from_tensor(tensor) for tensor in chain(module.parameters(), module.buffers())}
    memory = _LiveMemory()
    memory.track(list(fakes.values()))
    try:
        twin = copy.deepcopy(module, fakes).train()
        with keeping_random_state(), plain_convolutions(), fake_mode, memory:
            # fp16 takes as much as bf16, whose step needs no loss scaling.
            twin.prepare(Acceleration("bf16" if precision == "fp16" else precision, compile=False, cuda_graphs=False))
            image = torch.empty(local_batch_size, height, width, 3, device=twin.device).permute(0, 3, 1, 2)
            batch = Batch(image, image.new_empty(local_batch_size, 1, height, width), torch.arange(local_batch_size))
            before = memory.live
            twin.update(batch, step=0)
    except Exception as error:  # A user's component may raise anything when it finds no values.
        if isinstance(error, InpaintlabError) and not module.settings.module:
            raise
        return None
    # What the first step leaves behind is the optimisers' state, which later steps hold at their peak.
    return memory.peak + memory.live - before


class _LiveMemory(TorchDispatchMode):
    """Adds up the storages that operations return, for as long as each is alive."""

    def __init__(self) -> None:
        super().__init__()
        self.live = self.peak = 0
        self._sizes: dict[int, int] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.aten._local_scalar_dense.default:  # `.item()`, for which a fake tensor has no answer.
            return True if args[0].dtype == torch.bool else 1
        result = func(*args, **kwargs or {})
        self.track(result)
        return result

    def track(self, tensors: Any) -> None:
        for storage in (leaf.untyped_storage() for leaf in tree_leaves(tensors) if isinstance(leaf, Tensor)):
            if id(storage) not in self._sizes:
                self._sizes[id(storage)] = storage.nbytes()
                self.live += storage.nbytes()
                weakref.finalize(storage, self._release, id(storage))
        self.peak = max(self.peak, self.live)

    def _release(self, key: int) -> None:
        self.live -= self._sizes.pop(key)
