"""Simulate the shipped alert rules, and print the tables of docs/monitoring.md.

python benchmarks/alerts.py
"""

from collections.abc import Iterable

import numpy as np
import typer

from ood_guard_monitoring import simulation
from ood_guard_monitoring.limits import MINUTE

SIZES = (100, 300, 1000, 5000)
RATES = (0.1, 1, 10, 100, 1000)
GAPS = (0, 0.25, 0.5)  # from the harshest rendition to the traffic's, in standard deviations
DEADLINES = {0.2: 5 * MINUTE, 0.05: 60 * MINUTE}  # by share of foreign traffic
DETECTION_RATE = 10


def print_row(cells: Iterable[object]) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells: str) -> None:
    print_row(cells)
    print("|---" * len(cells) + "|")


def print_false_alarms(draws: int, runs: int, rng: np.random.Generator) -> None:
    print("False alarms per 30 days (share of the time), by requests a second\n")
    print_header("n", "Gap", *(f"{rate:,}" for rate in RATES))
    for n in SIZES:
        for gap in GAPS[:2]:
            pool = simulation.calibrate(n, gap, draws, rng)
            results = [simulation.false_alarms(pool, rate, runs, rng) for rate in RATES]
            cells = [f"{each.per_30_days:.2f} ({each.share_of_time:.3%})" for each in results]
            print_row([f"{n:,}", gap, *cells])


def print_detection(runs: int, rng: np.random.Generator) -> None:
    print(f"\nDraws that alert in time (median minutes), at {DETECTION_RATE} requests a second\n")
    goals = [f"{share:.0%} foreign, in {limit // MINUTE} min" for share, limit in DEADLINES.items()]
    print_header("n", "Gap", "Valid rejected", *goals)
    for n in SIZES:
        for gap in GAPS:
            draws = simulation.calibrate(n, gap, runs, rng)
            cells = [f"{draws.rates['rejections'].mean():.1%}"]
            for share, deadline in DEADLINES.items():
                delays = simulation.seconds_to_alert(draws, DETECTION_RATE, share, deadline, rng)
                median = np.median(delays) / MINUTE
                typical = f" ({median:.1f})" if np.isfinite(median) else ""
                cells.append(f"{np.mean(delays <= deadline):.1%}{typical}")
            print_row([f"{n:,}", gap, *cells])


def main(draws: int = 1_000_000, runs: int = 2000, seed: int = 0) -> None:
    """Each cell serves traffic for RUNS calibrations; for false alarms, picked from DRAWS."""
    rng = np.random.default_rng(seed)
    print_false_alarms(draws, runs, rng)
    print_detection(runs, rng)


if __name__ == "__main__":
    typer.run(main)
