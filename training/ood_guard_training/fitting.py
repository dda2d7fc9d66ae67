"""From a recipe to a POEM loop, for any network."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import torch
from torch.nn.functional import cross_entropy

from ood_guard.bundle import Precision
from ood_guard.errors import GuardError
from ood_guard.progress import Track
from ood_guard_training.checkpoints import Checkpoints
from ood_guard_training.poem.data import Roles
from ood_guard_training.poem.learner import Learner
from ood_guard_training.poem.loop import Epoch, Poem
from ood_guard_training.poem.miners import MINERS
from ood_guard_training.poem.objectives import ClassLoss, EnergyMargins, SquaredError
from ood_guard_training.poem.schedule import RATES, Schedule
from ood_guard_training.recipe import Recipe

_LEAST_STEPS = 12

type Watch = Callable[[Poem], None]
"""Runs the loop to its end, from its checkpoint if there is one, and notes each epoch."""


@dataclass(frozen=True)
class Trained:
    graphs: dict[Precision, bytes]
    """The fastest comes first."""
    lookalikes: torch.Tensor
    """The pool images that were left out."""
    notes: list[str] = field(default_factory=list)


def lookalike_notes(count: int) -> list[str]:
    return [f"Left out: {count} of the outliers, as look-alikes of your classes."] if count else []


def poem_loop(learner: Learner, roles: Roles, recipe: Recipe) -> Poem:
    objective = energy_margins(roles.classes, recipe)
    return Poem(learner, roles, MINERS[recipe.miner], objective, schedule(roles, recipe))


def run_to_end[T](
    loop: Poem, note: Callable[[Epoch], T], name: str, checkpoints: Checkpoints, track: Track
) -> list[T]:
    """From its checkpoint, if there is one. Gives the notes of all epochs, which are kept too."""
    notes: list[T] = []
    if saved := checkpoints.load(name):
        loop.load_state_dict(saved["state"])
        notes = saved["epochs"]
    for epoch in track(loop.run(), name, loop.schedule.epochs - len(notes)):
        if not all(map(math.isfinite, epoch.statistics.values())):
            raise GuardError("Training diverged. Lower the recipe's learning_rate.")
        notes.append(note(epoch))
        checkpoints.save(name, {"state": loop.state_dict(), "epochs": notes})
    return notes


def class_loss(classes: int, recipe: Recipe) -> ClassLoss:
    if recipe.class_loss == "squared":
        return SquaredError(recipe.margin - _outlier_margin(classes, recipe))
    return partial(cross_entropy, label_smoothing=recipe.label_smoothing)


def energy_margins(classes: int, recipe: Recipe) -> EnergyMargins:
    outside = _outlier_margin(classes, recipe)
    return EnergyMargins(outside - recipe.margin, outside, recipe.beta, class_loss(classes, recipe))


def schedule(roles: Roles, recipe: Recipe) -> Schedule:
    valid = min(len(roles.valid), recipe.epoch_size or len(roles.valid))
    outliers = math.ceil(recipe.outlier_share * valid)
    wanted = math.ceil(recipe.mined_share * outliers)
    candidates = min(recipe.candidates * wanted, len(roles.pool) * recipe.views)
    return Schedule(
        epochs=recipe.epochs,
        steps=max(_LEAST_STEPS, math.ceil(valid / recipe.batch_size)),
        batch_size=recipe.batch_size,
        outlier_batch_size=math.ceil(recipe.outlier_share * recipe.batch_size),
        candidates=candidates,
        mined=max(1, min(wanted, candidates // 4)),  # Any more, and little is being chosen.
        unmined=outliers - wanted,
        seed=recipe.seed,
        rate=RATES[recipe.rate_shape],
        ramp=recipe.ramp,
        queue_epochs=recipe.queue_epochs,
        queue_size=recipe.queue_size,
        posterior_scale=recipe.posterior_scale,
        # They were flagged already. Only a push well past that takes their kin along.
        known_margin=recipe.margin,
    )


def _outlier_margin(classes: int, recipe: Recipe) -> float:
    # Our networks start with logits of zero, which say "no class". As the outliers' margin, that
    # suits any number of classes and pulls against nothing that was learnt before.
    return -math.log(classes) if recipe.outlier_margin is None else recipe.outlier_margin
