"""Batch normalisation with the statistics of the whole batch, however many ranks share it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from inpaintlab.layers import ranks

SHORT_SUM = 4096  # values: so few lose nothing to speak of, and that kernel is several times as fast.


class BatchNorm(nn.BatchNorm2d):
    """For channels-last maps. torch's CPU kernel for them sums in order, and loses digits as the batch grows."""

    def forward(self, x: Tensor) -> Tensor:
        if self.training and x.is_cpu and x.numel() > SHORT_SUM * self.num_features:
            return super().forward(x.contiguous()).contiguous(memory_format=torch.channels_last)
        return super().forward(x)


def span_ranks(network: nn.Module) -> None:
    """torch's SyncBatchNorm runs on no CPU and has no second derivative, which R1 needs."""
    for layer in network.modules():
        if isinstance(layer, _BatchNorm):
            layer.group_size = partial(_group_size, layer)  # type: ignore[assignment]
            if torch.distributed.is_initialized():
                layer.forward = partial(_forward, layer)  # type: ignore[method-assign]


def _uses_batch(layer: _BatchNorm) -> bool:
    return layer.training or layer.running_mean is None


def _group_size(layer: _BatchNorm, batch_size: int) -> int:
    return batch_size if _uses_batch(layer) else 1


def _forward(layer: Any, x: Tensor) -> Tensor:
    return (_over_ranks if ranks.is_spanning() and _uses_batch(layer) else type(layer).forward)(layer, x)


def _over_ranks(layer: Any, x: Tensor) -> Tensor:
    with _BatchNormOverRanks():  # A subclass keeps whatever else its own `forward` does.
        return (_BatchNorm if isinstance(layer, nn.SyncBatchNorm) else type(layer)).forward(layer, x)


class _BatchNormOverRanks(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (_batch_norm if func is nn.functional.batch_norm else func)(*args, **kwargs or {})


def _batch_norm(
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    values = x.float().movedim(1, -1)
    variance, mean = torch.var_mean(values, tuple(range(x.ndim - 1)), correction=0)
    count = torch.full_like(mean, values.numel() // len(mean))
    counts, means, variances = ranks.gather(torch.stack([count, mean, variance])[None]).unbind(1)
    count = counts.sum(0).detach()
    shares = counts.detach() / count
    mean = (shares * means).sum(0)
    variance = (shares * (variances + (means - mean).square())).sum(0)
    if running_mean is not None and running_var is not None:
        running_mean.lerp_(mean.detach(), momentum)
        running_var.lerp_(variance.detach() * count / (count - 1), momentum)
    scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
    return ((values - mean) * scale + (0 if bias is None else bias)).movedim(-1, 1).to(x.dtype)


@contextmanager
def keeping_buffers(network: nn.Module | None) -> Iterator[None]:
    """For passes that are not the network's own. They use the batch's statistics, and leave no trace of them."""
    layers = () if network is None else network.modules()
    buffers = [(layer, name) for layer in layers if layer.training for name, _ in layer.named_buffers(recurse=False)]
    kept = [getattr(layer, name).clone() for layer, name in buffers]
    try:
        yield
    finally:
        for (layer, name), value in zip(buffers, kept):
            getattr(layer, name).data.copy_(value)
