import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from inpaintlab.training.muon import Muon, orthogonalise


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(4, 40), st.integers(4, 40), st.floats(1e-6, 1e4), st.integers(0, 1000))
def test_orthogonalising_keeps_the_singular_vectors_and_evens_out_the_values(rows, columns, scale, seed):
    torch.manual_seed(seed)
    left, _, right = torch.linalg.svd(torch.randn(rows, columns), full_matrices=False)
    values = scale * torch.logspace(-1.5, 0, len(right))
    core = left.T @ orthogonalise((left * values @ right)[None])[0] @ right.T
    torch.testing.assert_close(core, core.diag().diag(), atol=1e-3, rtol=0)
    assert core.diag().min() > 0.65 and core.diag().max() < 1.25


@pytest.mark.parametrize("rank", [1, 16, 128])
@pytest.mark.parametrize("decades", [0, 3, 8])
def test_large_wide_matrices_get_what_the_polynomial_makes_of_their_singular_values(rank, decades):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(128, 1152, dtype=torch.float64), full_matrices=False)
    values = torch.logspace(0, -decades, 128, dtype=torch.float64) * (torch.arange(128) < rank)
    found, values = orthogonalise((left * values @ right).float()[None])[0], values / values.norm()
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    assert (found - left * values @ right).norm() < 1e-3 * values.norm()


@pytest.mark.parametrize("scale", [0.01, 1.0])
def test_a_matrix_turns_by_the_rate_as_torchs_muon_would_and_keeps_its_norm(scale):
    torch.manual_seed(0)
    ours, theirs = nn.Parameter(scale * torch.randn(16, 8, 3, 3)), nn.Parameter(torch.zeros(16, 72))
    optimizers = Muon([ours], lr=0.01), torch.optim.Muon([theirs], lr=1.0, weight_decay=0.0, momentum=0.9)
    norm = ours.detach().norm()
    for _ in range(4):
        ours.grad = torch.randn_like(ours)
        theirs.grad = ours.grad.flatten(1).clone()
        starts = ours.detach().clone(), theirs.detach().clone()
        for optimizer in optimizers:
            optimizer.step()
        our_step, their_step = ((now.detach() - start).flatten() for now, start in zip((ours, theirs), starts))
        assert torch.cosine_similarity(our_step, their_step, dim=0) > 0.99
        assert our_step.norm() / norm == pytest.approx(0.01, rel=0.01)
        torch.testing.assert_close(ours.detach().norm(), norm)


@pytest.mark.parametrize("start", [torch.ones(5), torch.ones(3, 8, 1, 1), torch.ones(8, 1, 3, 3), torch.zeros(8, 8)])
def test_vectors_thin_matrices_and_zero_matrices_follow_adam(start):
    torch.manual_seed(0)
    ours, theirs = nn.Parameter(start.clone()), nn.Parameter(start.clone())
    optimizers = Muon([ours], lr=0.04), torch.optim.Adam([theirs], lr=0.01, betas=(0.9, 0.95))
    for _ in range(5):
        ours.grad = theirs.grad = torch.randn_like(ours)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours, theirs)


def test_a_zero_gradient_moves_nothing():
    weight = nn.Parameter(torch.ones(4, 4))
    weight.grad = torch.zeros(4, 4)
    Muon([weight], lr=0.01).step()
    assert weight.eq(1).all()


def test_weights_that_step_together_move_as_they_would_alone():
    torch.manual_seed(0)
    shapes = [(8, 4, 3, 3), (8, 4, 3, 3), (8, 4, 3, 3), (40, 5), (40, 5), (7,), (7,)]
    starts = [10.0**-index * torch.randn(shape) for index, shape in enumerate(shapes)]
    starts[1] = starts[1].contiguous(memory_format=torch.channels_last)
    together, alone = ([nn.Parameter(start.clone()) for start in starts] for _ in range(2))
    optimizers = [Muon(together, lr=0.1), *(Muon([weight], lr=0.1) for weight in alone)]
    for step in range(4):
        for index, (one, other) in enumerate(zip(together, alone)):
            one.grad = other.grad = None if index % 4 == step else 3.0**index * torch.randn_like(one)
        for optimizer in optimizers:
            optimizer.step()
    for one, other, start in zip(together, alone, starts):
        assert (one - other).norm() < 1e-4 * (one - start).norm()
