"""What a generator costs: parameters and arithmetic."""

import math
from typing import Any

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode


def _attention_flops(query: Any, key: Any, value: Any, *_: Any, **__: Any) -> int:
    return 2 * math.prod(query[:-1]) * key[-2] * (query[-1] + value[-1])


def describe_generator(generator: nn.Module, size: int) -> dict[str, Any]:
    """GMAC counts the convolutions, matrix products and attention of one image, as they are run."""
    parameter = next(generator.parameters())
    image = torch.zeros(1, 4, size, size, device=parameter.device)
    cpu_attention = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _attention_flops}
    frozen = {name: value.detach() for name, value in generator.named_parameters()}
    with torch.no_grad(), FlopCounterMode(display=False, custom_mapping=cpu_attention) as counter:
        torch.func.functional_call(generator, frozen, (image[:, :3], image[:, 3:]))
    return {"parameters": sum(value.numel() for value in frozen.values()), "gmac": counter.get_total_flops() / 2e9}
