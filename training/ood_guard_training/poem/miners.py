"""Which outliers to train on. A miner gives each candidate a score, and the highest are taken."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Candidates:
    """All that is kept of the candidates while they are compared: one number of each kind."""

    boundary_distance: Tensor
    """|w . phi(x)|, for this epoch's draw of w."""
    foreignness: Tensor
    """By the network's own score, which is the energy unless a method has another."""


type Miner = Callable[[Candidates, torch.Generator], Tensor]


def thompson(candidates: Candidates, generator: torch.Generator) -> Tensor:
    """Nearest to a boundary drawn from the posterior. This is POEM."""
    return -candidates.boundary_distance


def greedy(candidates: Candidates, generator: torch.Generator) -> Tensor:
    """Those that the network takes most for valid images."""
    return -candidates.foreignness


def random(candidates: Candidates, generator: torch.Generator) -> Tensor:
    """The control."""
    return torch.rand(len(candidates.foreignness), generator=generator)


MINERS: dict[str, Miner] = {"thompson": thompson, "greedy": greedy, "random": random}
