"""Muon, with each step measured against its layer's size, so that one rate suits every model.

torch's and timm's Muon orthogonalise in bf16, which takes over ten times as long on a CPU that lacks it.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Jordan et al., 2024
SMALLEST_MATRIX = 4
SQUARE_DECAY = 0.95


def orthogonalise(matrix: Tensor) -> Tensor:
    """Keeps the singular vectors and brings the singular values close to 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    linear, cubic, quintic = NEWTON_SCHULZ
    matrix = matrix / matrix.norm().clamp_min(1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix


class Muon(Optimizer):
    """Turns each weight matrix by about `lr` radians a step and keeps its first norm, which replaces weight decay.

    Vectors, thin matrices and matrices that start at zero take Adam's step, at `adam_share` of the rate.
    """

    def __init__(
        self, params: Iterable[nn.Parameter], lr: float, momentum: float = 0.9, adam_share: float = 0.25
    ) -> None:
        if not (lr >= 0 and adam_share >= 0 and 0 <= momentum < 1):
            raise ValueError("Muon needs lr and adam_share of 0 or more, and a momentum in [0, 1)")
        super().__init__(params, {"lr": lr, "momentum": momentum, "adam_share": adam_share})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                state = self.state[weight] = self.state[weight] or _first_state(weight)
                state["mean"].lerp_(weight.grad, 1 - group["momentum"])
                (_turn if "norm" in state else _adam_step)(weight, weight.grad, state, group)


def _first_state(weight: Tensor) -> dict[str, Any]:
    if weight.ndim > 1 and min(weight.shape[:2]) >= SMALLEST_MATRIX and weight.any():
        return {"mean": torch.zeros_like(weight), "norm": weight.norm()}
    return {"mean": torch.zeros_like(weight), "square": torch.zeros_like(weight), "step": 0}


def _turn(weight: Tensor, gradient: Tensor, state: dict[str, Any], group: dict[str, Any]) -> None:
    nesterov = gradient.lerp(state["mean"], group["momentum"])
    direction = orthogonalise(nesterov.flatten(1)).reshape(weight.shape)
    weight.sub_(direction * (state["norm"] / direction.norm().clamp_min(1e-12)), alpha=group["lr"])
    weight.mul_(state["norm"] / weight.norm())


def _adam_step(weight: Tensor, gradient: Tensor, state: dict[str, Any], group: dict[str, Any]) -> None:
    state["step"] += 1
    state["square"].lerp_(gradient.square(), 1 - SQUARE_DECAY)
    spread = (state["square"] / (1 - SQUARE_DECAY ** state["step"])).sqrt_().add_(1e-8)
    rate = group["lr"] * group["adam_share"] / (1 - group["momentum"] ** state["step"])
    weight.addcdiv_(state["mean"], spread, value=-rate)
