"""What a training step minimises."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

type ClassLoss = Callable[[Tensor, Tensor], Tensor]


def energy(logits: Tensor) -> Tensor:
    """-logsumexp(logits). Higher is more foreign."""
    return -torch.logsumexp(logits, dim=1)


class Objective(Protocol):
    def __call__(self, valid: Tensor, labels: Tensor, outliers: Tensor) -> dict[str, Tensor]:
        """The named terms of the loss, the class loss first, from both kinds' logits."""


@dataclass(frozen=True)
class SquaredError:
    """A class loss: the squared distance of the logits from `height` for the label, 0 for others.

    Hui and Belkin: Evaluation of neural architectures trained with square loss, ICLR 2021.
    """

    height: float

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        targets = self.height * functional.one_hot(labels, logits.shape[1])
        return (logits - targets).square().sum(dim=1).mean() / 2


@dataclass(frozen=True)
class EnergyMargins:
    """class loss + beta * (mean relu(E_in - m_in)^2 + mean relu(m_out - E_out)^2).

    Liu, Wang, Owens and Li: Energy-based out-of-distribution detection, NeurIPS 2020.
    """

    margin_in: float
    margin_out: float
    beta: float
    class_loss: ClassLoss = functional.cross_entropy

    def __call__(self, valid: Tensor, labels: Tensor, outliers: Tensor) -> dict[str, Tensor]:
        too_high = (energy(valid) - self.margin_in).relu().square().mean()
        too_low = (self.margin_out - energy(outliers)).relu().square().mean()
        return {
            "class_loss": self.class_loss(valid, labels),
            "energy_loss": self.beta * (too_high + too_low),
        }
