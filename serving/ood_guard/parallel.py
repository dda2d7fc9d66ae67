"""Streaming work over all the cores that this process may use."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import batched
from pathlib import Path


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores in the affinity mask, or the container's CPU quota if that is less."""
    cores = os.process_cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # No such cgroup version, or a quota of "max".
            quota, period = map(int, " ".join((cgroup / f).read_text() for f in files).split())
            if quota > 0:
                return min(cores, math.ceil(quota / period))
    return cores


def parallel_map[T, R](
    function: Callable[[T], R],
    items: Iterable[T],
    chunk: int = 1,
    workers: Callable[[int], Executor] = ThreadPoolExecutor,
) -> Iterator[R]:
    """Like `map`, on a thread per core, and reading only a few chunks ahead.

    Pillow and ONNX Runtime release the GIL. Larger chunks spread the hand-over cost of quick items.
    """
    cores, work = usable_cores(), partial(_map_all, function)
    pool = workers(cores)
    try:
        for part in pool.map(work, batched(items, chunk), buffersize=3 * cores):
            yield from part
    finally:
        pool.shutdown(cancel_futures=True)


def _map_all[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    return [function(item) for item in items]
