"""The energy threshold, its guarantee, and p-values."""

import math
from collections.abc import Iterable, Sequence
from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from ood_guard.errors import GuardError

Probability = Annotated[float, Field(gt=0, lt=1)]


class Guarantee(BaseModel):
    """With probability `confidence`, the threshold accepts at least `tpr` of valid images.

    The share of valid images below the k-th smallest of n energies is Beta(k, n + 1 - k). It
    reaches `tpr` unless k or more of the n fell below the true quantile, a binomial event.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    tpr: Probability = 0.95
    confidence: Probability = 0.95

    def __str__(self) -> str:
        return f"{100 * self.tpr:g}% TPR with {100 * self.confidence:g}% confidence"

    @property
    def minimum_images(self) -> int:
        """The least n for which the highest energy will do: 1 - tpr^n >= confidence."""
        return math.ceil(math.log1p(-self.confidence) / math.log(self.tpr))

    def require(self, images: int) -> None:
        if images < self.minimum_images:
            raise GuardError(
                f"A guarantee of {self} needs {self.minimum_images} distinct calibration images, "
                f"but there are {images}. Add images, or lower --tpr or --confidence."
            )

    def rank(self, images: int) -> int:
        """k, counted from 1."""
        from scipy.stats import binom

        self.require(images)
        return min(images, int(binom.ppf(self.confidence, images, self.tpr)) + 1)

    def threshold(self, renditions: Iterable[Sequence[float]]) -> float:
        """The lowest threshold that keeps the guarantee for each rendition's energies."""
        return max(sorted(energies)[self.rank(len(energies)) - 1] for energies in renditions)


class Reference:
    """The calibration energies, to which a new energy is compared."""

    def __init__(self, renditions: Iterable[Sequence[float]]) -> None:
        self._sorted = np.sort(np.array(list(renditions)), axis=1)
        # The most energies at or above a value, in any rendition, are those of the upper envelope.
        self._envelope = self._sorted.max(axis=0)
        self.images = len(self._envelope)
        self.median = float(np.median(self._sorted))

    def p_value(self, energy: float) -> float:
        """(1 + #{E_i >= E}) / (n + 1), the largest over the renditions."""
        return (1 + self.images - int(self._envelope.searchsorted(energy))) / (self.images + 1)

    def rejection_rates(self, threshold: float) -> list[float]:
        """The share of valid images that each rendition is expected to lose: (n+1-k) / (n+1)."""
        accepted = (self._sorted <= threshold).sum(axis=1)
        return [(self.images + 1 - int(k)) / (self.images + 1) for k in accepted]
