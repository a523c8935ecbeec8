"""A linear map of the last dimension, by the quickest route."""

import torch
import torch.nn.functional as F
from torch import Tensor

from inpaintlab.layers.convolution import HAS_ONLY_AVX2, is_cpu_fp32
from inpaintlab.layers.layout import to_maps, to_tokens


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """(N, inputs) -> (N, outputs)"""
    # On a CPU, fp32 products go to MKL and convolutions to oneDNN, which uses AVX-512 on AMD's too.
    is_onednn_faster = not HAS_ONLY_AVX2 and is_cpu_fp32(rows) and not torch.compiler.is_compiling()
    if is_onednn_faster and len(rows) >= 256 and len(weight) > 1:
        return to_tokens(F.conv2d(to_maps(rows[None, :, None]), to_maps(weight[:, None, None]), bias)).flatten(0, 2)
    return F.linear(rows, weight, bias)
