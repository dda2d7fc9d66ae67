"""Muon for convolutions: steps along the orthogonalised momentum (Jordan et al., 2024).

`torch.optim.Muon` takes only matrices, and always works in bfloat16, which most CPUs emulate.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.85
_QUINTIC = 3.4445, -4.7750, 2.0315
_ITERATIONS = 4


class Muon(torch.optim.Optimizer):
    """For filters under a batch norm, whose length means nothing.

    It is held at one, which takes the place of weight decay and makes `rate` an angle.
    """

    def __init__(self, filters: Iterable[Tensor], rate: float, dtype: torch.dtype) -> None:
        super().__init__(filters, {"lr": rate})
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        [group] = self.param_groups
        for weight in group["params"]:
            momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
            ahead = weight.grad.add(momentum.mul_(_MOMENTUM).add_(weight.grad), alpha=_MOMENTUM)
            last = ahead.permute(0, 2, 3, 1)  # The order in memory, so that flattening is free.
            direction = orthogonalised(last.flatten(1), self._dtype).view(last.shape)
            weight.mul_(len(weight) ** 0.5 / weight.norm())
            weight.sub_(direction.permute(0, 3, 1, 2), alpha=group["lr"])


def orthogonalised(matrix: Tensor, dtype: torch.dtype) -> Tensor:
    """The same singular vectors, with singular values near one, by Newton-Schulz iteration."""
    first, third, fifth = _QUINTIC
    matrix = (matrix / (matrix.norm() + 1e-12)).to(dtype)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        higher = torch.addmm(gram, gram, gram, beta=third, alpha=fifth)
        matrix = torch.addmm(matrix, higher, matrix, beta=first)
    return matrix
