"""Recorded series: what the statistical alerts compare, and the dashboard draws.

All are per model version, since replicas of a version share one calibration and versions do not.
"""

from ood_guard_monitoring import metrics
from ood_guard_monitoring.limits import LOW_P_VALUE, RATE_TESTS, Calibration, Event, RateTest
from ood_guard_monitoring.promql import Expr, duration

BY_VERSION = "by (model, version)"
CALIBRATION = Calibration(
    images=Expr("version:ood_guard_calibration_images:min"),
    lowest=Expr("version:ood_guard_expected_rejection_ratio:min"),
    highest=Expr("version:ood_guard_expected_rejection_ratio:max"),
)

# Each share takes both its counts from one metric, which a scrape reads in one piece.
_COUNTERS: dict[Event, tuple[str, str]] = {
    "rejections": (f'{metrics.PREDICTIONS}{{verdict="ood"}}', metrics.PREDICTIONS),
    "low_p_values": (f'{metrics.P_VALUE}_bucket{{le="{LOW_P_VALUE}"}}', f"{metrics.P_VALUE}_count"),
}


def images(test: RateTest) -> Expr:
    return Expr(f"version:ood_guard_images:increase{duration(test.window)}")


def share(test: RateTest) -> Expr:
    return Expr(f"version:ood_guard_{test.event}:ratio{duration(test.window)}")


def limit(test: RateTest) -> Expr:
    side = "upper" if test.side == "above" else "lower"
    return Expr(f"version:ood_guard_{test.event}:{side}_limit{duration(test.window)}")


def recording_rules(time_scale: float) -> list[dict[str, object]]:
    """In the order of evaluation: a rule reads only those before it."""
    expected = metrics.EXPECTED_REJECTION
    recorded = {
        CALIBRATION.images: Expr(f"min {BY_VERSION} ({metrics.CALIBRATION_IMAGES})"),
        CALIBRATION.lowest: Expr(f'min {BY_VERSION} ({expected}{{bound="lowest"}})'),
        CALIBRATION.highest: Expr(f'max {BY_VERSION} ({expected}{{bound="highest"}})'),
    }
    for test in RATE_TESTS:
        window = duration(test.window * time_scale)
        events, total = _COUNTERS[test.event]
        recorded[images(test)] = _count(metrics.PREDICTIONS, window)
        recorded[share(test)] = _count(events, window) / _count(total, window)
        recorded[limit(test)] = test.limit(images(test), CALIBRATION)
    return [{"record": str(name), "expr": str(expr)} for name, expr in recorded.items()]


def _count(counter: str, window: str) -> Expr:
    """Events between the window's first and last scrape.

    `increase` stretches that count to the whole window, which would overstate the evidence, by a
    factor of two when the window holds two scrapes. The second factor undoes it.
    """
    samples = f"{counter}[{window}]"
    return Expr(f"sum {BY_VERSION} (increase({samples}) * (1 - 1 / count_over_time({samples})))")
