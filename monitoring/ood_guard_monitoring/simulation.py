"""How often the statistical alerts cry wolf, and how soon they see foreign traffic.

Images arrive as a Poisson stream. Energies are normal, and a rendition shifts them all alike.
The harshest rendition sets the threshold and the p-values; traffic comes in the mildest, whose
energies are lower by `gap` standard deviations. With a gap of 0 the renditions agree, the band
is at its narrowest, and the shape of the distribution plays no part.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

from ood_guard_monitoring.limits import (
    INTERVAL,
    LOW_P_VALUE,
    MIN_IMAGES,
    RATE_TESTS,
    Calibration,
    Event,
    Floats,
    RateTest,
)

Bools = NDArray[np.bool_]

DAY = 86_400
WARM_UP = max(test.window + test.pending for test in RATE_TESTS) // INTERVAL  # in scrapes


@dataclass(frozen=True)
class Draws:
    """Calibrations: what the gauges of each say, and its true rates on valid traffic."""

    gauges: Calibration[Floats]
    rates: dict[Event, Floats]

    def __len__(self) -> int:
        return len(self.gauges.images)

    def __getitem__(self, index: int) -> Draws:
        one, gauges = slice(index, index + 1), self.gauges
        return Draws(
            Calibration(gauges.images[one], gauges.lowest[one], gauges.highest[one]),
            {event: rates[one] for event, rates in self.rates.items()},
        )


@dataclass(frozen=True)
class Counters:
    """What Prometheus scrapes: running totals, one per `INTERVAL`."""

    images: Floats
    events: dict[Event, Floats]


@dataclass(frozen=True)
class FalseAlarms:
    """Means over calibration draws. Alerts that fire together count separately."""

    per_30_days: float
    share_of_time: float


def calibrate(n: int, gap: float, count: int, rng: np.random.Generator) -> Draws:
    """Calibrate `count` times on n images, at the default rate and confidence of 95%.

    No energies are needed: the mass above the j-th highest of n is Beta(j, n + 1 - j).
    """

    def in_mildest(mass: Floats) -> Floats:
        shifted: Floats = special.ndtr(special.ndtri(mass) - gap)
        return shifted

    rank = n - int(stats.binom.ppf(0.95, n, 0.95))  # of the threshold, from the top
    low_rank = int(LOW_P_VALUE * (n + 1))
    rejected = rng.beta(rank, n + 1 - rank, count)
    low = rejected + (1 - rejected) * rng.beta(low_rank - rank, n + 1 - low_rank, count)
    rates: dict[Event, Floats] = {
        "rejections": in_mildest(rejected),
        "low_p_values": in_mildest(low),
    }
    still_above = rng.binomial(rank - 1, np.minimum(rates["rejections"] / rejected, 1))
    gauges = Calibration(
        images=np.full(count, float(n)),
        lowest=(still_above + 1.0) / (n + 1),
        highest=np.full(count, rank / (n + 1)),
    )
    return Draws(gauges, rates)


def serve(draw: Draws, per_second: float, foreign: Floats, rng: np.random.Generator) -> Counters:
    """Traffic for one draw. `foreign` is the share of foreign images, all rejected, per scrape."""
    rejected = foreign + (1 - foreign) * draw.rates["rejections"]
    low = foreign + (1 - foreign) * draw.rates["low_p_values"]
    disjoint = np.stack([rejected, low - rejected, 1 - low])
    counts = rng.poisson(disjoint * per_second * INTERVAL)
    rejections, only_low, others = counts.cumsum(axis=1, dtype=np.float64)
    low_p_values = rejections + only_low
    return Counters(low_p_values + others, {"rejections": rejections, "low_p_values": low_p_values})


def firing(test: RateTest, counters: Counters, gauges: Calibration[Floats]) -> Bools:
    """Whether Prometheus has the alert firing after each scrape."""
    images = _in_window(counters.images, test.window)
    divisor = np.maximum(images, 1)
    share = _in_window(counters.events[test.event], test.window) / divisor
    broken = (_excess(test, share, divisor, gauges) > 0) & (images >= MIN_IMAGES)
    if not broken.any():
        return broken
    began = _latest(_held(broken, test.pending))
    ended = _latest(_held(~broken, test.linger))
    return began > ended


def false_alarms(
    draws: Draws, per_second: float, runs: int, rng: np.random.Generator
) -> FalseAlarms:
    """Serve a day of valid traffic for each of `runs` of the draws.

    Nearly all false alarms come from the one calibration in thousands that is far off, which a
    plain sample would miss. So draws near a limit are picked more often, and weigh less.
    """
    chances = _chances(draws, per_second)
    picks = np.searchsorted(chances.cumsum(), (np.arange(runs) + rng.random()) / runs)
    valid = np.zeros(WARM_UP + DAY // INTERVAL)
    outcomes = []
    for pick in picks.tolist():
        draw = draws[pick]
        counters = serve(draw, per_second, valid, rng)
        states = np.stack([firing(test, counters, draw.gauges)[WARM_UP:] for test in RATE_TESTS])
        onsets = states[:, 0].sum() + (states[:, 1:] & ~states[:, :-1]).sum()
        outcomes.append((30 * onsets, states.any(axis=0).mean()))
    per_30_days, share_of_time = np.average(outcomes, axis=0, weights=1 / chances[picks])
    return FalseAlarms(float(per_30_days), float(share_of_time))


def seconds_to_alert(
    draws: Draws, per_second: float, foreign: float, horizon: int, rng: np.random.Generator
) -> Floats:
    """For each draw, the time from the first foreign image to an alert; infinite past `horizon`."""
    shares = np.concatenate([np.zeros(WARM_UP), np.full(horizon // INTERVAL, foreign)])
    tests = [test for test in RATE_TESTS if test.side == "above"]
    delays = np.full(len(draws), np.inf)
    for index in range(len(draws)):
        draw = draws[index]
        counters = serve(draw, per_second, shares, rng)
        alarm = np.any([firing(test, counters, draw.gauges)[WARM_UP:] for test in tests], axis=0)
        if alarm.any():
            # One interval for the scrape, and at worst one more until the rules are evaluated.
            delays[index] = (alarm.argmax() + 2) * INTERVAL
    return delays


def _chances(draws: Draws, per_second: float) -> Floats:
    """A third spread evenly, the rest falling with a draw's rank in nearness to any limit."""
    nearness = np.full(len(draws), -np.inf)
    for test in RATE_TESTS:
        images = np.array([per_second * test.window], dtype=np.float64)
        excess = _excess(test, draws.rates[test.event], images, draws.gauges)
        nearness = np.maximum(nearness, excess / abs(excess.mean()))
    by_rank = np.empty(len(draws))
    by_rank[np.argsort(-nearness)] = 1 / np.arange(10, len(draws) + 10)
    chances: Floats = (1 / len(draws) + 2 * by_rank / by_rank.sum()) / 3
    return chances


def _excess(test: RateTest, share: Floats, images: Floats, gauges: Calibration[Floats]) -> Floats:
    """How far a share lies beyond the limit; negative within it."""
    limit = test.limit(images, gauges)
    return share - limit if test.side == "above" else limit - share


def _in_window(totals: Floats, window: int) -> Floats:
    """The rise from the first to the last scrape of each window."""
    span = window // INTERVAL - 1
    rises = totals.copy()
    rises[span:] -= totals[:-span]
    return rises


def _held(condition: Bools, seconds: int) -> Bools:
    """Where the condition has been true at every evaluation for `seconds`."""
    return np.arange(len(condition)) - _latest(~condition) > seconds // INTERVAL


def _latest(condition: Bools) -> NDArray[np.int64]:
    """At each step, the last step at which the condition was true, or -1."""
    return np.maximum.accumulate(np.where(condition, np.arange(len(condition)), -1))
