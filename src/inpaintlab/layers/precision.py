"""Choosing a precision and applying it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import torch

from inpaintlab.errors import InpaintlabError

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def resolve_precision(precision: str, device: torch.device) -> str:
    if precision == "auto":
        native_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        return "bf16" if native_bf16 else "fp32"
    if precision not in DTYPES:
        raise InpaintlabError(f"precision must be one of auto, {', '.join(DTYPES)}, not {precision!r}")
    if device.type == "cpu" and precision != "fp32":
        _warn_if_emulated(precision)
    return precision


@cache
def _warn_if_emulated(precision: str) -> None:
    if not getattr(torch.ops.mkldnn, f"_is_mkldnn_{precision}_supported")():
        message = (
            f"This CPU has no instructions for {precision}, so that is many times slower here than precision=fp32."
        )
        logging.getLogger(__name__).warning(message)


@contextmanager
def matmul_precision(on_gpus: str) -> Iterator[None]:
    """Within the block, a GPU computes fp32 products and convolutions as "ieee" or "tf32", and a CPU as "ieee".

    torch has an older setting for all backends and a newer one for each, and raises when it reads one that
    contradicts the other. Lightning and Inductor read the older, so both are set, and both are put back.
    """
    backends: Any = torch.backends
    matmuls, cudnn = [backends.cuda.matmul, backends.mkldnn.matmul], [backends.cudnn.conv, backends.cudnn.rnn]
    before = [(backend, backend.fp32_precision) for backend in (*matmuls, *cudnn, backends.mkldnn.conv)]
    for backend, _ in before:  # Values at which the older settings can be read.
        backend.fp32_precision = "tf32" if backend in cudnn else "ieee"
    older_matmul, older_cudnn = torch.get_float32_matmul_precision(), False
    with suppress(RuntimeError):  # It is False.
        older_cudnn = backends.cudnn.allow_tf32
    try:
        torch.set_float32_matmul_precision("highest")
        backends.cuda.matmul.allow_tf32 = backends.cudnn.allow_tf32 = on_gpus == "tf32"
        for backend in cudnn:
            backend.fp32_precision = on_gpus
        yield
    finally:
        torch.set_float32_matmul_precision(older_matmul)
        backends.cudnn.allow_tf32 = older_cudnn
        for backend, precision in before:
            backend.fp32_precision = precision


def autocast(device: torch.device, precision: str) -> torch.autocast:
    if precision == "fp32":
        return full_precision(device)
    # A cached cast would sum a weight's gradients in 16 bits, and outlive the CUDA graph that made it.
    return torch.autocast(device.type, DTYPES[precision], cache_enabled=False)


def full_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, enabled=False)
