"""What a generator costs: parameters and arithmetic."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from inpaintlab.images.sizes import Size, sides
from inpaintlab.layers.convolution import plain_convolutions


def _attention_flops(query: Any, key: Any, value: Any, *_: Any, **__: Any) -> int:
    return 2 * math.prod(query[:-1]) * key[-2] * (query[-1] + value[-1])


def count_flops(work: Callable[[], Any]) -> int:
    """Of the convolutions, matrix products and attention, as torch's own operations would run them."""
    cpu_attention = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _attention_flops}
    with FlopCounterMode(display=False, custom_mapping=cpu_attention) as counter, plain_convolutions():
        work()
    return counter.get_total_flops()


def describe_generator(generator: nn.Module, size: Size) -> dict[str, Any]:
    """GMAC are those of one image."""
    parameter = next(generator.parameters())
    image = torch.zeros(1, 4, *sides(size), device=parameter.device)
    frozen = {name: value.detach() for name, value in generator.named_parameters()}
    with torch.no_grad():
        flops = count_flops(lambda: torch.func.functional_call(generator, frozen, (image[:, :3], image[:, 3:])))
    return {"parameters": sum(value.numel() for value in frozen.values()), "gmac": flops / 2e9}
