"""The R1 penalty (Mescheder et al., 2018)."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from inpaintlab.layers.precision import full_precision
from inpaintlab.losses.adversarial import mean_of
from inpaintlab.outputs import read_scores


def r1_penalty(discriminator: nn.Module, image: Tensor, masked: Tensor, mask: Tensor, of: str = "mean") -> Tensor:
    """The mean squared norm of the gradient of each real image's mean or sum of logits. Pass it uncompiled."""
    with full_precision(image.device):
        image = image.detach().requires_grad_()[...]  # A view: the hooks of torch's FLOP counter fail on a leaf.
        with _CheapSecondDerivatives():
            scales = [logits.reshape(len(image), -1) for logits in read_scores(discriminator(image, masked, mask))[0]]
        scores = mean_of([logits.sum(1) if of == "sum" else logits.mean(1) for logits in scales])
        (gradient,) = torch.autograd.grad(scores.sum(), image, create_graph=True)
        return gradient.square().sum((1, 2, 3)).mean()


class _CheapSecondDerivatives(TorchFunctionMode):
    """Autograd's second derivative of a convolution convolves with kernels as large as the image."""

    def __torch_function__(self, func: Callable, types: Any, args: Sequence = (), kwargs: Any = None) -> Any:
        return (_convolve if func is F.conv2d else func)(*args, **kwargs or {})


def _convolve(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    if isinstance(padding, str) or input.ndim != 4:
        return F.conv2d(input, weight, bias, stride, padding, dilation, groups)
    geometry = [[value] * 2 if isinstance(value, int) else list(value) for value in (stride, padding, dilation)]
    return _Convolution.apply(input, weight, bias, *geometry, groups)


class _Convolution(torch.autograd.Function):
    """Its input's gradient is a plain transposed convolution, whose own derivatives have fast kernels."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.geometry = geometry
        return F.conv2d(x, weight, bias, *geometry)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (stride, padding, dilation, groups) = ctx.saved_tensors, ctx.geometry
        if not torch.is_grad_enabled():
            gradients = torch.ops.aten.convolution_backward(
                gradient, x, weight, [len(weight)], stride, padding, dilation, False, [0, 0], groups,
                ctx.needs_input_grad[:3],
            )  # fmt: skip
            return *gradients, None, None, None, None
        # Gradients are enabled only in `r1_penalty`'s own backward pass, which wants none for the weights.
        unreached = [
            (x.shape[axis] + 2 * padding[axis] - dilation[axis] * (weight.shape[axis] - 1) - 1) % stride[axis]
            for axis in (-2, -1)
        ]
        return F.conv_transpose2d(gradient, weight, None, stride, padding, unreached, groups, dilation), *[None] * 6
