"""The share of the server's time that metrics take: python benchmarks/serving/metrics_cost.py MODEL

Two load tests differ by more than this from noise alone. So two handlers, one recording to files as
a worker does and one recording nothing, answer the same request in turn.
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

from traffic import SIZES, jpeg, photo

SCRAPE_INTERVAL = 5


class NoMetrics:
    def _ignore(self, *values: object) -> None:
        pass

    record_verdict = record_error = record_latency = record_batch = _ignore


def measure(model: str, pairs: int, folder: str) -> None:
    os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder  # Read when the library is imported.
    from prometheus_client import CollectorRegistry

    from ood_guard import Guard
    from ood_guard.handler import Handler, Request
    from ood_guard.server.settings import WorkerSettings
    from ood_guard.server.status import Status

    guard = Guard.load(model, "cpu")
    recording, silent = (Handler(guard, WorkerSettings(), CollectorRegistry()) for _ in range(2))
    silent.metrics = NoMetrics()
    batch = [Request({"body": jpeg(photo(), SIZES["VGA"])})]

    def seconds(function, argument):
        start = time.perf_counter()
        function(argument)
        return time.perf_counter() - start

    times = [
        (seconds(recording.answer, batch), seconds(silent.answer, batch)) for _ in range(pairs)
    ]
    extra = statistics.median(with_ - without for with_, without in times)
    request = statistics.median(without for _, without in times)
    status = Status(guard.manifest, Path(folder), lambda: True)
    scrape = statistics.median(seconds(status.answer, "/metrics") for _ in range(50))
    print(
        f"Recording adds {extra * 1e6:.0f} µs to a VGA request of {request * 1e3:.1f} ms, and a "
        f"scrape takes {scrape * 1e3:.1f} ms. With one every {SCRAPE_INTERVAL} s, metrics cost "
        f"{extra / request + scrape / SCRAPE_INTERVAL:.2%}."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--pairs", type=int, default=600)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measure(arguments.model, arguments.pairs, folder)
