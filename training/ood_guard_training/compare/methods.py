"""Each method as a way to train and a way to score."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from torch import Tensor

from ood_guard_training.compare import ccu, library, reject, ssd
from ood_guard_training.compare.judges import Scorer
from ood_guard_training.fitting import energy_margins
from ood_guard_training.poem.miners import Miner, greedy, thompson
from ood_guard_training.poem.objectives import Objective, energy
from ood_guard_training.recipe import Recipe


@dataclass(frozen=True)
class Training:
    outputs: int
    objective: Objective
    outliers: int = 1
    """In multiples of the recipe's number."""
    miner: Miner | None = None
    foreignness: Callable[[Tensor], Tensor] = energy
    """What the miner is told of each candidate's logits."""
    projects: bool = False
    """The outputs are a direction, not logits."""


type Methods = dict[str, tuple[str, Scorer]]
"""By name: the training that a method needs, and its scorer."""

PAPER: Methods = {
    "msp": ("plain", library.msp),
    "odin": ("plain", library.odin),
    "mahalanobis": ("plain", library.mahalanobis),
    "energy": ("plain", library.energy),
    "ssd": ("ssd", ssd.scorer),
    "oe": ("oe", library.msp),
    "sofl": ("sofl", reject.scorer),
    "ccu": ("ccu", ccu.scorer),
    "ntom": ("ntom", reject.scorer),
    "energy-aux": ("energy-aux", library.energy),
    "poem": ("poem", library.energy),
}
_CONTROLS: Methods = {name: (name, library.energy) for name in ("energy-greedy", "energy-aux-3x")}
METHODS = PAPER | _CONTROLS


def trainings(classes: int, recipe: Recipe) -> dict[str, Training]:
    margins = Training(classes, energy_margins(classes, recipe))
    return {
        "plain": Training(classes, library.classification, outliers=0),
        "ssd": Training(ssd.PROJECTION, ssd.contrastive, outliers=0, projects=True),
        "oe": Training(classes, library.OutlierExposure(0.5)),
        "sofl": Training(classes + max(5, classes // 10), reject.RejectClasses(classes, 5)),
        "ccu": Training(classes, library.OutlierExposure(1)),
        "ntom": Training(
            classes + 1,
            reject.RejectClasses(classes, 1),
            miner=reject.informative,
            foreignness=partial(reject.odds, classes=classes),
        ),
        "energy-aux": margins,
        "poem": replace(margins, miner=thompson),
        "energy-greedy": replace(margins, miner=greedy),
        "energy-aux-3x": replace(margins, outliers=3),
    }
