"""Choosing a precision and applying it."""

import torch

from inpaintlab.errors import InpaintlabError

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def resolve_precision(precision: str, device: torch.device) -> str:
    if precision == "auto":
        native_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        return "bf16" if native_bf16 else "fp32"
    if precision not in DTYPES:
        raise InpaintlabError(f"precision must be one of auto, {', '.join(DTYPES)}, not {precision!r}")
    return precision


def autocast(device: torch.device, precision: str) -> torch.autocast:
    if precision == "fp32":
        return full_precision(device)
    # A cached cast would sum a weight's gradients in 16 bits, and outlive the CUDA graph that made it.
    return torch.autocast(device.type, DTYPES[precision], cache_enabled=False)


def full_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, enabled=False)
