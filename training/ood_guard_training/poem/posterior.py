"""The posterior over boundaries between valid images and outliers."""

import math

import torch
from torch import Tensor


def with_intercept(features: Tensor) -> Tensor:
    return torch.cat([features, features.new_ones(len(features), 1)], dim=1)


class Posterior:
    """Bayesian linear regression of targets on features, from streamed sums in float64.

    With precision A = Phi Phi^T / noise + I / prior, the weights are normal with mean
    A^-1 Phi y / noise and covariance A^-1. The last weight is the intercept.
    """

    def __init__(self, features: int, prior: float, noise: float) -> None:
        self._noise = noise
        self.precision = torch.eye(features + 1, dtype=torch.float64) / prior
        self._moment = torch.zeros(features + 1, dtype=torch.float64)

    def observe(self, features: Tensor, targets: Tensor) -> None:
        rows = with_intercept(features).double()
        self.precision += (rows.T @ rows).cpu() / self._noise
        self._moment += (rows.T @ targets.to(rows)).cpu() / self._noise

    def sample(self, generator: torch.Generator, scale: float = 1.0, count: int = 1) -> Tensor:
        """`count` rows of weights, drawn with `scale` times the covariance."""
        lower = torch.linalg.cholesky(self.precision)
        mean = torch.cholesky_solve(self._moment[:, None], lower)
        noise = torch.randn(len(mean), count, generator=generator, dtype=torch.float64)
        spread: Tensor = torch.linalg.solve_triangular(lower.T, noise, upper=True)
        return (mean + math.sqrt(scale) * spread).T
