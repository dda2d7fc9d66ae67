"""What a training step minimises."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional


def energy(logits: Tensor) -> Tensor:
    """-logsumexp(logits). Higher is more foreign."""
    return -torch.logsumexp(logits, dim=1)


class Objective(Protocol):
    def __call__(self, valid: Tensor, labels: Tensor, outliers: Tensor) -> dict[str, Tensor]:
        """The named terms of the loss, from the logits of valid images and of outliers."""


@dataclass(frozen=True)
class EnergyMargins:
    """CE + beta * (mean relu(E_in - m_in)^2 + mean relu(m_out - E_out)^2).

    Liu, Wang, Owens and Li: Energy-based out-of-distribution detection, NeurIPS 2020.
    """

    margin_in: float
    margin_out: float
    beta: float

    def __call__(self, valid: Tensor, labels: Tensor, outliers: Tensor) -> dict[str, Tensor]:
        too_high = (energy(valid) - self.margin_in).relu().square().mean()
        too_low = (self.margin_out - energy(outliers)).relu().square().mean()
        return {
            "cross_entropy": functional.cross_entropy(valid, labels),
            "energy_loss": self.beta * (too_high + too_low),
        }
