"""Muon, with each step measured against its layer's size, so that one rate suits every model.

torch's and timm's Muon orthogonalise in bf16, which takes over ten times as long on a CPU that lacks it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Jordan et al., 2024
ITERATIONS = 5
SMALLEST_MATRIX, LARGE_MATRIX = 4, 128
SQUARE_DECAY = 0.95

State = dict[str, Any]


def orthogonalise(matrices: Tensor) -> Tensor:
    """(N, rows, columns). Keeps each matrix's singular vectors and brings its singular values close to 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    linear, cubic, quintic = NEWTON_SCHULZ
    matrices = matrices / _norms(matrices)
    if matrices.is_cpu and LARGE_MATRIX <= matrices.shape[1] <= matrices.shape[2] / 2:
        return _whitening(matrices @ matrices.mT) @ matrices
    for _ in range(ITERATIONS):
        gram = matrices @ matrices.mT
        matrices = matrices.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), matrices, beta=linear)
    return matrices


def _whitening(gram: Tensor) -> Tensor:
    """The same iterations, on the small Gram matrix alone. That squares their rounding, which TF32 could not bear."""
    linear, cubic, quintic = NEWTON_SCHULZ
    factors: list[Tensor] = []
    for _ in range(ITERATIONS):
        if factors:
            gram = factors[-1] @ gram @ factors[-1].mT
        factors.append(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic))
        factors[-1].diagonal(dim1=1, dim2=2).add_(linear)
    return reduce(torch.matmul, reversed(factors))


def _norms(matrices: Tensor) -> Tensor:
    return torch.linalg.matrix_norm(matrices, keepdim=True).clamp_min(1e-12)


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
    def step(self, closure: Callable[[], Any] | None = None) -> Any:  # type: ignore[override]
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            # A GPU would wait for thousands of small launches, so matrices of one shape are turned together.
            batches: dict[torch.Size | None, list[Any]] = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    state = self.state[weight] = self.state[weight] or _first_state(weight)
                    batches[weight.shape if "norm" in state else None].append(weight)
            for shape, weights in batches.items():
                gradients, states = [weight.grad for weight in weights], [self.state[weight] for weight in weights]
                torch._foreach_lerp_([state["mean"] for state in states], gradients, 1 - group["momentum"])
                (_turn if shape else _adam_step)(weights, gradients, states, group)
        return loss


def _first_state(weight: Tensor) -> State:
    if weight.ndim > 1 and min(weight.shape[:2]) >= SMALLEST_MATRIX and weight.any():
        return {"mean": torch.zeros_like(weight), "norm": weight.norm()}
    return {"mean": torch.zeros_like(weight), "square": torch.zeros_like(weight), "step": 0}


def _turn(weights: list[Tensor], gradients: list[Tensor], states: list[State], group: State) -> None:
    # The order of a matrix's columns does not matter here, and channels-last kernels flatten this way for free.
    def stacked(tensors: Iterable[Tensor]) -> Tensor:
        return torch.stack([tensor.movedim(1, -1) for tensor in tensors]).flatten(2)

    directions = orthogonalise(stacked(gradients).lerp_(stacked(state["mean"] for state in states), group["momentum"]))
    norms = torch.stack([state["norm"] for state in states])[:, None, None]
    turned = stacked(weights).addcmul_(directions, norms / _norms(directions), value=-group["lr"])
    turned.mul_(norms / _norms(turned))
    targets = [weight.movedim(1, -1) for weight in weights]
    torch._foreach_copy_(targets, turned.view(-1, *targets[0].shape).unbind())


def _adam_step(weights: list[Tensor], gradients: list[Tensor], states: list[State], group: State) -> None:
    for state in states:
        state["step"] += 1
    squares = [state["square"] for state in states]
    torch._foreach_lerp_(squares, torch._foreach_mul(gradients, gradients), 1 - SQUARE_DECAY)
    spreads = torch._foreach_div(squares, [1 - SQUARE_DECAY ** state["step"] for state in states])
    torch._foreach_sqrt_(spreads)
    torch._foreach_add_(spreads, 1e-8)
    rates = [-group["lr"] * group["adam_share"] / (1 - group["momentum"] ** state["step"]) for state in states]
    torch._foreach_addcdiv_(weights, [state["mean"] for state in states], spreads, rates)
