"""Metrics that compare two sets of feature vectors, each (n, dimensions), paired row by row."""

import warnings
from collections.abc import Collection

import numpy as np
import torch
from numpy.typing import NDArray

KID_SUBSET = 1000


def _covariance_factor(features: torch.Tensor) -> torch.Tensor:
    """A, with AᵀA the covariance and as few rows as possible."""
    centred = (features - features.mean(0)).div_((len(features) - 1) ** 0.5)
    if len(features) <= features.shape[1]:
        return centred
    return covariance_root(centred.T @ centred)


def covariance_root(covariance: torch.Tensor) -> torch.Tensor:
    values, vectors = torch.linalg.eigh(covariance)
    return (vectors * values.clamp_min(0).sqrt()).T


def frechet_distance(real: NDArray, filled: NDArray) -> float:
    first, second = (_covariance_factor(torch.from_numpy(side).double()) for side in (real, filled))
    return frechet_of_gaussians(real.mean(0, dtype=np.float64) - filled.mean(0, dtype=np.float64), first, second)


def frechet_of_gaussians(shift: NDArray, first: torch.Tensor, second: torch.Tensor) -> float:
    """From the difference of their means, and a factor of each covariance."""
    # tr √(AᵀA·BᵀB) is the sum of the singular values of A·Bᵀ, which stays exact for singular covariances.
    traces = first.square().sum() + second.square().sum() - 2 * torch.linalg.svdvals(first @ second.T).sum()
    return max(0.0, float(shift @ shift + traces.item()))


def kernel_distance(real: NDArray, filled: NDArray) -> float:
    from torch_fidelity.metric_kid import KEY_METRIC_KID_MEAN, kid_features_to_metric

    result = kid_features_to_metric(
        torch.from_numpy(filled).double(),
        torch.from_numpy(real).double(),
        kid_subset_size=min(KID_SUBSET, len(real)),
        kid_subsets=100 if len(real) > KID_SUBSET else 1,  # A subset of everything is always the same.
        verbose=False,
    )
    return result[KEY_METRIC_KID_MEAN]


def discriminative_scores(real: NDArray, filled: NDArray) -> dict[str, float]:
    """P-IDS and U-IDS (Zhao et al., 2021), as fractions."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.svm import LinearSVC

    features = np.concatenate([real, filled], dtype=np.float64)
    is_real = np.arange(len(features)) < len(real)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # The definition fixes the solver's defaults.
        realness = LinearSVC(dual=False).fit(features, is_real).decision_function(features)
    return {
        "p_ids": float(np.mean(realness[~is_real] > realness[is_real])),
        "u_ids": float(np.mean((realness > 0) != is_real)),
    }


def why_unavailable(name: str, pairs: int, dimensions: int) -> str | None:
    if pairs < 2:
        return "needs at least 2 images"
    if name in ("p_ids", "u_ids") and pairs < dimensions:
        return f"with {pairs:,} pairs in {dimensions:,} dimensions an SVM separates anything"
    return None


def compare_sets(real: NDArray, filled: NDArray, names: Collection[str]) -> dict[str, float | str]:
    """Each metric's value, or the reason why it has none."""
    values: dict[str, float | str] = {}
    for name in names:
        if name in values:
            continue
        if reason := why_unavailable(name, *real.shape):
            values[name] = reason
        elif name == "kid":
            values[name] = kernel_distance(real, filled)
        elif name not in ("p_ids", "u_ids"):
            values[name] = frechet_distance(real, filled)
        else:
            values.update(discriminative_scores(real, filled))
    return {name: values[name] for name in names}
