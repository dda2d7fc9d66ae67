"""The statistics behind the alerts. The rules and their simulation both run this code.

Calibration on n images fixes a rate, such as that of rejections, only up to a beta distribution.
So the count among m valid images is beta-binomial, and the observed rate has a variance of about
`p (1 - p) (1/m + 1/n)`: no amount of traffic averages the second term away. The tails are too
heavy for a normal limit, but those of the rate's square root are not, so limits are set there.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ood_guard_monitoring.promql import Expr

Floats = NDArray[np.float64]
Event = Literal["rejections", "low_p_values"]

MINUTE = 60
INTERVAL = 15  # seconds between scrapes, and between evaluations
MIN_IMAGES = 30  # a window with fewer raises no alert
LOW_P_VALUE = 0.2  # an edge of the p-value histogram


@dataclass(frozen=True)
class Calibration[Value: (Expr, Floats)]:
    """The gauges of one model version: its n, and its expected rejection rates."""

    images: Value
    lowest: Value
    highest: Value


@dataclass(frozen=True)
class RateTest:
    """An alert on the share of images with some event. Durations are in seconds."""

    alert: str
    event: Event
    side: Literal["above", "below"]
    sigmas: float = 4.0
    window: int = 30 * MINUTE
    pending: int = 5 * MINUTE  # how long the limit must be broken before the alert fires
    linger: int = 15 * MINUTE  # how long it must be kept before the alert ends

    def limit[Value: (Expr, Floats)](self, m: Value, calibration: Calibration[Value]) -> Value:
        """The most extreme share of m images that valid traffic explains."""
        if self.event == "low_p_values":
            return self._upper_limit(LOW_P_VALUE, m, calibration.images)
        if self.side == "above":
            return self._upper_limit(calibration.highest, m, calibration.images)
        return self._lower_limit(calibration.lowest, m, calibration.images)

    def _upper_limit[Value: (Expr, Floats)](
        self, expected: Value | float, m: Value, n: Value
    ) -> Value:
        """Half a calibration image is added, for the skew that remains when few were rejected."""
        return ((expected + 0.5 / n) ** 0.5 + self._margin(expected, m, n)) ** 2

    def _lower_limit[Value: (Expr, Floats)](self, expected: Value, m: Value, n: Value) -> Value:
        """Negative when even a count of zero is no surprise.

        One calibration image is taken off, because the threshold may lie anywhere between two
        energies of the mildest rendition, and one of the m, because counts are whole numbers.
        """
        root = abs(expected - 1 / (n + 1)) ** 0.5 - self._margin(expected, m, n)
        return root * abs(root) - 1 / m

    def _margin[Value: (Expr, Floats)](self, expected: Value | float, m: Value, n: Value) -> Value:
        """`sigmas` standard deviations of the square root of the observed rate."""
        return self.sigmas / 2 * ((1 - expected) * (1 / m + 1 / n)) ** 0.5


SURGE = RateTest(
    "OodGuardRejectionSurge",
    "rejections",
    "above",
    window=2 * MINUTE,
    pending=MINUTE,
    linger=5 * MINUTE,
)
# The one test that can see a trickle of foreign images gets most of the false-alarm budget.
HIGH = RateTest("OodGuardRejectionsHigh", "rejections", "above", sigmas=3.5)
LOW = RateTest("OodGuardRejectionsLow", "rejections", "below")
DRIFT = RateTest("OodGuardDrift", "low_p_values", "above")
RATE_TESTS = (SURGE, HIGH, LOW, DRIFT)
