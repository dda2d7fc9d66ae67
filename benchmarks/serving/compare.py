"""Our server beside three others: python benchmarks/serving/compare.py MODEL...

All four run at once and take turns under load, so a change in the machine's speed falls on each.
"""

import argparse
import statistics
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import contenders
from traffic import SIZES, jpeg, photo, wrk

from ood_guard.bundle import Bundle
from ood_guard.parallel import usable_cores

STOCK = "Stock TorchServe"
CONTENDERS = {
    "ood-guard": contenders.ours,
    "mosec, float32": partial(contenders.mosec, "float32"),
    "mosec, our `Guard`": partial(contenders.mosec, "guard"),
    STOCK: contenders.stock_torchserve,
}


def compare(model: str, seconds: int, rounds: int, scratch: Path) -> None:
    manifest = Bundle.open(model).manifest
    files = {size: scratch / f"{size}.jpg" for size in SIZES}
    for size, file in files.items():
        file.write_bytes(jpeg(photo(), SIZES[size]))
    busy, lone, memory = defaultdict(list), defaultdict(list), {}
    connections = 4 * usable_cores()

    with ExitStack() as stack:
        servers = {}
        for name, start in CONTENDERS.items():
            if name != STOCK or manifest.preprocessing.size == contenders.STOCK_SIZE:
                servers[name] = stack.enter_context(
                    start(model, Path(tempfile.mkdtemp(dir=scratch)))
                )
                wrk(servers[name].url, files["VGA"], connections, seconds)  # Warms it up.
        for size, file in files.items():
            for _ in range(rounds):
                for name, server in servers.items():
                    busy[name, size].append(wrk(server.url, file, connections, seconds))
            for name, server in servers.items():
                memory[name, size] = server.megabytes()
                lone[name, size].append(wrk(server.url, file, 1, 2))

    def median(loads, field):
        return statistics.median(getattr(load, field) for load in loads)

    print(
        f"\n{manifest.network} at {manifest.preprocessing.size} px, {manifest.variants[0].name}\n"
    )
    print("| Input | Server | Requests/s | p50, ms | p99, ms | Lone, ms | Memory, MB | Start, s |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for (name, size), loads in busy.items():
        cells = [f"{size}, {files[size].stat().st_size / 1e3:,.0f} kB", name]
        cells += [f"{median(loads, field):,.0f}" for field in ("per_second", "p50_ms", "p99_ms")]
        cells += [f"{median(lone[name, size], 'p50_ms'):.1f}", f"{memory[name, size]:,.0f}"]
        print("|", " | ".join(cells), f"| {servers[name].start_seconds:.1f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--seconds", type=int, default=5, help="of load in each round")
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    for model in arguments.models:
        with tempfile.TemporaryDirectory() as scratch:
            compare(model, arguments.seconds, arguments.rounds, Path(scratch))
