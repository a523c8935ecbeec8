"""What the compiler sees of a network."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

# `torch.compiler.disable` would import the compiler, which takes as long as the rest of a small `predict`.
uncompiled = torch._disable_dynamo
MOST_VARIANTS = 64  # Of one class of block: its widths and sizes, times the sizes of the batch's parts.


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
    """Freezing folds the weights' scaling, casts and packing into constants."""
    from torch._inductor import config

    compiled = torch.compile(generator, dynamic=False)

    def call(*inputs: Any) -> Any:
        with config.patch(freezing=True):  # Dynamo reads it too, so it cannot be one of inductor's `options`.
            return compiled(*inputs)

    return call


def _use(forwards: dict[nn.Module, Callable[..., Any]]) -> None:
    for block, forward in forwards.items():
        block.forward = forward  # type: ignore[method-assign]
