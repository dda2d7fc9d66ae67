"""How long the loop runs, how much it looks at, and how its learning rate moves."""

from collections.abc import Callable
from dataclasses import dataclass


def triangle(step: int, steps: int) -> float:
    """Up for a tenth of the run, then down to zero."""
    return min((step + 1) / (0.1 * steps), (steps - step) / (0.9 * steps))


def staircase(step: int, steps: int) -> float:
    """Cut tenfold after 50%, 75% and 90% of the run."""
    return 0.1 ** sum(step >= share * steps for share in (0.5, 0.75, 0.9))


RATES = {"triangle": triangle, "staircase": staircase}


@dataclass(frozen=True)
class Schedule:
    epochs: int
    steps: int
    """Per epoch."""
    batch_size: int
    """Valid images in a step, over all processes."""
    outlier_batch_size: int
    candidates: int
    """Views of the pool that are scored in each epoch."""
    mined: int
    """How many of those are trained on."""
    unmined: int = 0
    """Further views of the pool that are trained on, drawn unseen."""
    seed: int = 0
    rate: Callable[[int, int], float] = triangle
    ramp: float = 0.0
    """The share of the run over which all losses but the first fade in."""
    queue_epochs: int = 4
    queue_size: int | None = None
    """The most outliers, and valid images, that an epoch adds to the queue."""
    posterior_scale: float = 1.0
    known_margin: float = 0.0
    """How much higher than that of mined outliers the energy of known ones must be."""
