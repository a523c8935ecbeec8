"""A GPU that is not there. Its tensors are fake: they have a device, shapes, strides and dtypes, but no values.

The host's tensors stay real, so that data, NumPy and files work as ever. `install` changes torch for good, so it is
only called in a process of its own.
"""

import ctypes
import os
import traceback
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
GPU = torch.device("cuda", 0)
# Capability, multiprocessors, threads on each, and kilobytes of shared memory on each.
CARDS = {"H100": ((9, 0), 132, 2048, 228), "T4": ((7, 5), 40, 1024, 64)}
HAS_PRIMARY_CONTEXT = 4  # Its place among the virtual methods of ATen/detail/AcceleratorHooksInterface.h.


def install(card):
    """Answers what torch would ask the driver. Returns the mode that makes the GPU's tensors."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # A real one stays out of it.
    (major, minor), processors, threads, shared = CARDS[card]
    properties = SimpleNamespace(
        name=card,
        gcnArchName=card,
        major=major,
        minor=minor,
        multi_processor_count=processors,
        max_threads_per_multi_processor=threads,
        max_threads_per_block=1024,
        regs_per_multiprocessor=2**16,
        warp_size=32,
        total_memory=2**34,
        L2_cache_size=2**22,
        shared_memory_per_block=48 * 1024,
        shared_memory_per_block_optin=shared * 1024,
        shared_memory_per_multiprocessor=shared * 1024,
    )
    torch.cuda.get_device_properties = lambda device=None: properties
    torch.cuda.get_device_capability = lambda device=None: (major, minor)
    torch.cuda.is_bf16_supported = lambda including_emulation=True: major >= 8 or including_emulation
    torch.cuda.current_device = lambda: 0
    torch.cuda._lazy_init = torch.cuda.random._lazy_init = lambda: None
    torch.cuda.default_generators = (torch.Generator(),)
    torch.cuda.amp.common.amp_definitely_not_available = lambda: False
    F.scaled_dot_product_attention = _attention
    torch._C._ensureCUDADeviceGuardSet()
    torch._C._set_only_lift_cpu_tensors(True)  # `torch.tensor(..., device=GPU)` then shows as the copy that it is.
    _claim_a_context()
    torch.autograd.set_multithreading_enabled(False)  # The engine has a thread for each real GPU only.
    return FakeTensorMode(allow_non_fake_inputs=True)


@cache  # It also keeps alive what C++ now points to.
def _claim_a_context():
    """Before a backward pass, the autograd engine asks CUDA's hooks whether the device has a context.

    Python cannot answer that, so the hooks get a copy of their table of virtual methods, with that one replaced.
    """
    get_hooks = ctypes.CDLL(str(Path(torch.__file__).parent / "lib/libtorch_cpu.so"))["_ZN2at6detail12getCUDAHooksEv"]
    get_hooks.restype = ctypes.POINTER(ctypes.c_void_p)
    hooks, word, header = get_hooks(), ctypes.sizeof(ctypes.c_void_p), 2  # Type information precedes the methods.
    table = (ctypes.c_void_p * 128)()
    ctypes.memmove(table, hooks[0] - header * word, ctypes.sizeof(table))
    answer = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p, ctypes.c_int8)(lambda self, device: True)
    table[header + HAS_PRIMARY_CONTEXT] = ctypes.cast(answer, ctypes.c_void_p)
    hooks[0] = ctypes.addressof(table) + header * word
    return table, answer


def _attention(query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, scale=None):
    """torch's own would ask the device which kernel to take."""
    if not query.is_cuda:
        return torch._C._nn.scaled_dot_product_attention(
            query, key, value, attn_mask, dropout_p, is_causal, scale=scale
        )
    assert query.dtype == key.dtype == value.dtype
    bias = None
    if attn_mask is not None:
        bias = torch.where(attn_mask, 0.0, -torch.inf).to(query.dtype).expand(*query.shape[:3], key.shape[2])
    attend = aten._scaled_dot_product_efficient_attention
    return attend(query, key, value, bias, True, dropout_p, is_causal, scale=scale)[0]


def _to_numpy(tensor, force=False):
    assert force, "A GPU's tensor must be copied to the host first"
    return tensor.detach().cpu().numpy()


@dataclass(frozen=True)
class Event:
    """`kind` is upload, download, sync, move (of weights), mixed or frozen. `place` is our line that caused it."""

    kind: str
    what: str
    place: str


def place():
    for frame, line in traceback.walk_stack(None):
        module = frame.f_globals.get("__name__", "")
        if module.startswith(("inpaintlab.", "planted_faults")):
            return f"{module}:{line}"
    return "the test"


def tensors_in(*trees):
    return [leaf for leaf in tree_leaves(trees) if isinstance(leaf, Tensor)]


class Device(TorchDispatchMode):
    """Runs the GPU's operations on fake tensors, and lists in `events` all that passes between it and the host.

    Whatever the host reads back is 1, or True. `observer` is shown each operation of the GPU.
    """

    def __init__(self, fake_mode):
        super().__init__()
        self.fake_mode, self.events, self.observer = fake_mode, [], None

    def note(self, kind, what):
        self.events.append(Event(kind, str(what), place()))

    def take_events(self):
        events, self.events = self.events, []
        return events

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func is torch.ops.prim.device.default:
            return torch.device("meta") if self.fake_mode.in_kernel_invocation else args[0].fake_device
        given, target = tensors_in(args, kwargs), kwargs.get("device")
        on_host = [tensor for tensor in given if not isinstance(tensor, FakeTensor)]
        reads_gpu = len(on_host) < len(given)
        if not reads_gpu and not (target and target.type == "cuda"):
            return func(*args, **kwargs)

        if func is aten._local_scalar_dense.default:
            self.note("sync", "item")
            return torch.ones((), dtype=args[0].dtype).item()
        if func is aten.equal.default:
            self.note("sync", func)
            return False
        if func is aten._to_copy.default and target and target.type == "cpu":
            self.note("download", list(args[0].shape))
            return torch.ones(args[0].shape, dtype=kwargs.get("dtype") or args[0].dtype)
        if func is aten.copy_.default and not isinstance(args[0], FakeTensor):
            self.note("download", list(args[0].shape))
            return args[0].fill_(1)
        if func in (aten._to_copy.default, aten.copy_.default) and on_host:
            self.note("upload", list(on_host[0].shape))
        elif func is aten.index.Tensor:
            args = args[0], [part for index in args[1] for part in self._positions(index)]
        elif torch.Tag.dynamic_output_shape in func.tags:
            raise AssertionError(f"{func} at {place()} waits for the GPU to learn its result's shape")
        elif reads_gpu and not (target and func.name().endswith("_like")) and any(t.ndim for t in on_host):
            self.note("mixed", func)  # CUDA takes only scalars from the host.
            args, kwargs = tree_map_only(Tensor, self._on_gpu, (args, kwargs))

        with self.fake_mode:
            result = func(*args, **kwargs)
        if self.observer:
            self.observer(func, args, kwargs, result)
        return result

    def _on_gpu(self, tensor):
        with self.fake_mode:
            return torch.empty(tensor.shape, dtype=tensor.dtype, device=GPU)

    def _positions(self, index):
        """An index as a kernel needs it: on the GPU, and as positions."""
        if index is None:
            return [None]
        if not isinstance(index, FakeTensor):
            self.note("upload", list(index.shape))
        elif index.dtype == torch.bool:
            self.note("sync", "a mask as an index")
        if index.dtype != torch.bool:
            return [index if index.is_cuda else self._on_gpu(index)]
        with self.fake_mode:
            return [torch.zeros(index.numel(), dtype=torch.int64, device=GPU)] * index.ndim

    def move(self, network, convert):
        """In place of `Module._apply`, which cannot swap a real parameter's data for fake data. One event in all."""
        start, converted = len(self.events), {}
        for layer in network.modules():
            for tensors in (layer._parameters, layer._buffers):
                for name, old in tensors.items():
                    with torch.no_grad():
                        new = old if old is None else convert(old)
                    if new is not old:
                        new = nn.Parameter(new, old.requires_grad) if tensors is layer._parameters else new
                        tensors[name] = converted.setdefault(old, new)
        if converted:
            del self.events[start:]
            self.note("move", type(network).__name__)
        return network


@contextmanager
def pretended(card="H100"):
    device = Device(install(card))
    with (
        patch.object(nn.Module, "_apply", lambda network, convert, recurse=True: device.move(network, convert)),
        patch.object(FakeTensor, "tolist", lambda tensor: tensor.cpu().tolist()),  # One copy, as on a GPU.
        patch.object(FakeTensor, "numpy", _to_numpy),
        device,
    ):
        yield device
