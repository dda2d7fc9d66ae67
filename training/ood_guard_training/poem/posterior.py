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
        self._prior, self._noise = prior, noise
        self.sums = torch.zeros(features + 1, features + 2, dtype=torch.float64)
        """Phi Phi^T, and Phi y as the last column. Those of several shares of the data add up."""

    @property
    def precision(self) -> Tensor:
        identity = torch.eye(len(self.sums), dtype=torch.float64)
        return self.sums[:, :-1] / self._noise + identity / self._prior

    def observe(self, features: Tensor, targets: Tensor) -> None:
        rows = with_intercept(features).double()
        self.sums += (rows.T @ torch.cat([rows, targets.to(rows)[:, None]], dim=1)).cpu()

    def sample(self, generator: torch.Generator, scale: float = 1.0, count: int = 1) -> Tensor:
        """`count` rows of weights, drawn with `scale` times the covariance."""
        lower = torch.linalg.cholesky(self.precision)
        mean = torch.cholesky_solve(self.sums[:, -1:] / self._noise, lower)
        noise = torch.randn(len(mean), count, generator=generator, dtype=torch.float64)
        spread: Tensor = torch.linalg.solve_triangular(lower.T, noise, upper=True)
        return (mean + math.sqrt(scale) * spread).T
