"""Convolutions of channels-last maps with square kernels, by the quickest route.

On CPUs without AVX-512, oneDNN takes up to six times as long for a wide kernel's gradient as for the convolution.
Matrix products do it there, and Winograd's form does the wide 3×3 convolutions.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import BaseTorchFunctionMode

from inpaintlab.layers import winograd
from inpaintlab.layers.compiling import is_exporting
from inpaintlab.layers.layout import to_maps, to_tokens

HAS_ONLY_AVX2 = torch.backends.cpu.get_cpu_capability() == "AVX2"
WIDE, LEAST_PIXELS = 64, 1024  # Below these, rearranging the maps costs more than it saves.

plain_convolutions = BaseTorchFunctionMode  # For what must not depend on the processor. Any mode would do.


def is_cpu_fp32(x: Tensor) -> bool:
    return x.device.type == "cpu" and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def _prefers_products(x: Tensor, kernel: Tensor) -> bool:
    if not (HAS_ONLY_AVX2 and is_cpu_fp32(x)) or is_exporting():
        return False
    if torch.overrides.has_torch_function((x,)):  # A mode, such as R1's, expects to see torch's own convolution.
        return False
    return max(kernel.shape[:2]) >= WIDE and x.numel() >= LEAST_PIXELS * x.shape[1]


def convolve(x: Tensor, kernel: Tensor, bias: Tensor | None, stride: int, padding: int) -> Tensor:
    if _prefers_products(x, kernel):
        return _ByProducts.apply(x, kernel, bias, stride, padding, False, 0)
    return F.conv2d(x, kernel, bias, stride, padding)


class Conv(nn.Conv2d):
    """torch's, without groups and dilation."""

    def forward(self, x: Tensor) -> Tensor:
        padding = int(self.padding[0])
        if padding and self.padding_mode != "zeros":
            x, padding = F.pad(x, (padding,) * 4, self.padding_mode), 0
        return convolve(x, self.weight, self.bias, self.stride[0], padding)


class TransposedConv(nn.ConvTranspose2d):
    """torch's, without groups and dilation."""

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        if _prefers_products(x, self.weight):
            geometry = self.stride[0], self.padding[0], True, self.output_padding[0]
            return _ByProducts.apply(x, self.weight, self.bias, *geometry)
        return super().forward(x)


def _suits_winograd(kernel: Tensor, stride: int, is_transposed: bool) -> bool:
    return kernel.shape[2] == 3 and stride == 1 and not is_transposed and min(kernel.shape[:2]) >= WIDE


def _kernel_gradient(x: Tensor, gradient: Tensor, side: int, stride: int, padding: int) -> Tensor:
    """The gradient's rows times the patches that they came from. Both maps are (B, H, W, C)."""
    if stride == 1 and gradient.shape[3] < x.shape[3]:  # Patches of the narrower map are less to copy.
        return _kernel_gradient(gradient, x, side, 1, side - 1 - padding).transpose(0, 1).flip(2, 3)
    padded = F.pad(x, (0, 0, *(padding,) * 4)) if padding else x
    patches = padded.unfold(1, side, stride).unfold(2, side, stride).movedim(3, -1)
    total = x.new_zeros(gradient.shape[3], side * side * x.shape[3])
    for band in winograd.bands(patches.shape[:3], total.shape[1]):
        total.addmm_(gradient[band].flatten(0, 2).T, patches[band].reshape(-1, total.shape[1]))
    return to_maps(total.unflatten(1, (side, side, -1)))


def _for_aten(stride: int, padding: int, is_transposed: bool, output_padding: int) -> tuple:
    return [stride] * 2, [padding] * 2, [1, 1], is_transposed, [output_padding] * 2, 1


class _ByProducts(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, kernel: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
        ctx.save_for_backward(x, kernel)
        ctx.geometry = stride, padding, is_transposed, _ = geometry
        if not _suits_winograd(kernel, stride, is_transposed):
            return torch.convolution(x, kernel, bias, *_for_aten(*geometry))
        output = to_maps(winograd.convolve(to_tokens(x), kernel, padding))
        # Autograd lets no activation work in place on a view that was made here.
        return (output if bias is None else output.add_(bias[:, None, None])).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, kernel), (stride, padding, is_transposed, _) = ctx.saved_tensors, ctx.geometry
        needs_x, needs_kernel, needs_bias = ctx.needs_input_grad[:3]
        gradient = gradient.contiguous(memory_format=torch.channels_last)
        maps, of_x, of_kernel = (to_tokens(x), to_tokens(gradient)), None, None
        if _suits_winograd(kernel, stride, is_transposed):
            if needs_x:
                of_x = _ByProducts.apply(gradient, kernel.transpose(0, 1).flip(2, 3), None, 1, 2 - padding, False, 0)
            if needs_kernel:
                of_kernel = winograd.kernel_gradient(*maps, padding)
        else:
            if needs_x:
                arguments = gradient, x, kernel, None, *_for_aten(*ctx.geometry), [True, False, False]
                of_x = torch.ops.aten.convolution_backward(*arguments)[0]
            if needs_kernel:
                inputs, outputs = maps[::-1] if is_transposed else maps
                of_kernel = _kernel_gradient(inputs, outputs, kernel.shape[2], stride, padding)
        return of_x, of_kernel, maps[1].sum((0, 1, 2)) if needs_bias else None, *[None] * 4
