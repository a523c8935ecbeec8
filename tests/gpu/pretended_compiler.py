"""Dynamo, Inductor, Triton and ptxas for the pretended GPU. Kernels are built as far as cubins, and never loaded."""

import copy
from contextlib import contextmanager
from unittest.mock import patch

import torch
import torch.utils._triton
from torch._dynamo.device_interface import CudaInterface
from torch._inductor import compile_fx, config
from torch._inductor.runtime import triton_helpers
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from triton.backends.compiler import GPUTarget
from triton.compiler.compiler import make_backend

QUESTIONS = "get_device_properties", "current_device", "is_bf16_supported"  # Dynamo keeps its own references.
# Each would measure on the device, load code into it, or find the kernels in a cache.
WITHOUT_A_DEVICE = {
    "shape_padding": False,
    "joint_graph_constant_folding": False,
    "use_static_cuda_launcher": False,
    "fx_graph_cache": False,
    "compile_threads": 1,
}


def _build_without_running(graph, inputs, **options):
    """Inductor builds the graph's kernels. The graph itself then runs in their place, to give the outputs' shapes."""
    plain = torch.fx.GraphModule(graph, copy.deepcopy(graph.graph))
    compiled = compile_fx.compile_fx_inner(graph, inputs, **options)
    compiled.current_callable = lambda arguments: plain(*arguments)
    return compiled


@contextmanager
def building_kernels():
    """Yields a list, which gets the architecture of each cubin that `torch.compile` builds within the block."""
    major, minor = torch.cuda.get_device_capability()
    backend, architectures = make_backend(GPUTarget("cuda", 10 * major + minor, 32)), []

    def build_first_variant(tuner, *arguments, **named):
        kernel = tuner._precompile_config(tuner.configs[0]).kernel
        assert kernel.asm["cubin"]
        architectures.append(kernel.metadata.target.arch)

    with (
        patch.multiple(torch.utils._triton, has_triton=lambda *_, **__: True, triton_backend=lambda: backend),
        patch.multiple(CudaInterface, **{name: staticmethod(getattr(torch.cuda, name)) for name in QUESTIONS}),
        patch.object(CudaInterface.Worker, "get_device_properties", torch.cuda.get_device_properties),
        patch.object(CudaInterface.Worker, "current_device", torch.cuda.current_device),
        patch("torch._inductor.scheduler.has_triton", lambda *_, **__: True),
        patch.object(triton_helpers, "set_driver_to_gpu", lambda: None),
        patch.object(CachingAutotuner, "precompile", build_first_variant),
        config.patch(WITHOUT_A_DEVICE),
        torch._functorch.config.patch(enable_autograd_cache=False),
        torch.compiler.set_stance(force_backend=lambda *graph: compile_fx.compile_fx(*graph, _build_without_running)),
    ):
        yield architectures
