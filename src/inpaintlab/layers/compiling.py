"""Compiling networks: whether the compiler works on this machine, and what it sees of a network."""

import logging
import re
import secrets
import subprocess
import sys
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import torch
from torch import nn

from inpaintlab.errors import InpaintlabError

MOST_VARIANTS = 64  # Of one class of block: its widths and sizes, times the sizes of the batch's parts.


def uncompiled[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Keep a function from the compiler, without importing that: it takes as long as the rest of a small `predict`."""
    disabled = torch._disable_dynamo(function)  # It imports the compiler when it is first called.

    @wraps(function)
    def call(*arguments: Arguments.args, **named: Arguments.kwargs) -> Result:
        return (disabled if "torch._dynamo" in sys.modules else function)(*arguments, **named)

    return call


@cache
def compiler_failure(device: torch.device) -> str | None:
    """Compiles and runs a tiny function on `device`. Returns why that failed, in one line, or None if it worked."""
    # A new constant each time: a kernel that another node left in a shared cache would prove nothing about this one.
    constant = 2 + secrets.randbelow(2**23)
    disabled = logging.root.manager.disable
    logging.disable()  # Inductor logs a kernel's source and a traceback before it raises.
    try:
        tiny = torch.compile(lambda x: x * constant + 1, dynamic=False, options={"compile_threads": 1})
        tiny(torch.ones(64, device=device)).cpu()
    except Exception as error:  # Dynamo, Inductor, Triton and the dynamic loader share no base class.
        needs = "g++" if device.type == "cpu" else "a GPU of capability 7 or more, gcc"
        return (
            f"torch.compile does not work on {device} ({_cause(error)}). "
            f"It needs {needs}, Python.h, and cache and temporary folders that are not mounted noexec."
        )
    finally:
        logging.disable(disabled)
    return None


def _cause(error: BaseException) -> str:
    """The C compiler's own complaint if the error quotes it, and otherwise the error's first line."""
    error = getattr(error, "inner_exception", error)
    if isinstance(error, subprocess.CalledProcessError):  # Triton lets the compiler write to stderr itself.
        return f"{error.cmd[0]} exited with {error.returncode}"
    complaint = re.search(r"\berror: (.+)", str(error))
    return complaint[1] if complaint else f"{type(error).__name__}: {str(error).strip()}".splitlines()[0]


def is_exporting() -> bool:
    """Whether the present pass is being recorded, for ONNX or for TorchScript."""
    return torch.compiler.is_exporting() or torch.jit.is_tracing()


def compiles_everything(device: torch.device) -> bool:
    """On a CPU, the discriminator and the losses are convolutions that would take minutes to compile for no gain."""
    return device.type != "cpu"


def compile_for_training(network: nn.Module, device: torch.device) -> Callable[..., Any]:
    """On a CPU, if the network names `repeated` blocks, only those are compiled, and equal ones share their code."""
    classes = () if compiles_everything(device) else getattr(network, "repeated", ())
    plain = {part: part.forward for part in network.modules() if isinstance(part, classes)}
    if not plain:
        return torch.compile(network, dynamic=False)
    compiled = {block: torch.compile(forward, dynamic=False) for block, forward in plain.items()}

    def call(*inputs: Any) -> Any:
        try:
            _use(compiled)
            with torch._dynamo.config.patch(recompile_limit=MOST_VARIANTS):
                return network(*inputs)
        finally:
            _use(plain)  # Validation has other shapes, and would compile again.

    return call


def compile_for_inference(generator: nn.Module) -> Callable[..., Any]:
    """Compiles a generator on its present device, with the weights' scaling, casts and packing frozen as constants."""
    from torch._inductor import config

    if failure := compiler_failure(next(generator.parameters(), torch.empty(0)).device):
        raise InpaintlabError(f"{failure} Leave out --compile, or set compile=false.")
    compiled = torch.compile(generator, dynamic=False)

    def call(*inputs: Any) -> Any:
        with config.patch(freezing=True):  # Dynamo reads it too, so it cannot be one of inductor's `options`.
            return compiled(*inputs)

    return call


def _use(forwards: dict[nn.Module, Callable[..., Any]]) -> None:
    for block, forward in forwards.items():
        block.forward = forward  # type: ignore[method-assign]
