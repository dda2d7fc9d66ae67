"""From a recipe to a run of the POEM loop, for any network."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

import torch
from torch.nn.functional import cross_entropy

from ood_guard.bundle import Precision
from ood_guard_training.poem.data import Inputs, Roles
from ood_guard_training.poem.loop import Epoch, Network, Poem, Schedule
from ood_guard_training.poem.miners import MINERS
from ood_guard_training.poem.objectives import EnergyMargins, SquaredError
from ood_guard_training.recipe import Recipe

_LEAST_STEPS = 12
_CANDIDATES_PER_IMAGE = 8  # As in the paper.

Watch: TypeAlias = Callable[[Iterator[Epoch]], None]
"""Runs the epochs to their end, and notes each."""


@dataclass(frozen=True)
class Trained:
    graphs: dict[Precision, bytes]
    """The fastest comes first."""
    lookalikes: torch.Tensor
    """The pool images that were left out."""
    notes: list[str] = field(default_factory=list)


def run_poem(
    network: Network, optimiser: torch.optim.Optimizer, inputs: Inputs, roles: Roles, recipe: Recipe
) -> Iterator[Epoch]:
    # Both networks start with logits of zero, which say "no class". That is the outliers' margin,
    # so the margins suit any number of classes and pull against nothing that was learnt before.
    undecided = -math.log(network.head.out_features)
    height = recipe.margin - undecided
    class_loss = SquaredError(height) if recipe.class_loss == "squared" else cross_entropy
    objective = EnergyMargins(undecided - recipe.margin, undecided, recipe.beta, class_loss)
    schedule = Schedule(
        epochs=recipe.epochs,
        steps=max(_LEAST_STEPS, math.ceil(len(roles.valid) / recipe.batch_size)),
        batch_size=recipe.batch_size,
        candidates=min(_CANDIDATES_PER_IMAGE * len(roles.valid), len(roles.pool) * recipe.views),
        seed=recipe.seed,
        queue_epochs=recipe.queue_epochs,
        posterior_scale=recipe.posterior_scale,
        # They were flagged already. Only a push well past that takes their kin along.
        known_margin=recipe.margin,
    )
    return Poem(network, inputs, roles, MINERS[recipe.miner], objective, schedule).run(optimiser)
