"""Streaming work over all the cores that this process may use."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores in the affinity mask, or the container's CPU quota if that is less."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # No such cgroup version, or a quota of "max".
            quota, period = map(int, " ".join((cgroup / f).read_text() for f in files).split())
            if quota > 0:
                return min(cores or 1, math.ceil(quota / period))
    return cores or 1


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk


def parallel_map(
    function: Callable[[T], R],
    items: Iterable[T],
    chunk: int = 1,
    workers: Callable[[int], Executor] = ThreadPoolExecutor,
) -> Iterator[R]:
    """Like `map`, on a thread per core, and reading only a few chunks ahead.

    Pillow and ONNX Runtime release the GIL. Larger chunks spread the hand-over cost of quick items.
    """
    cores = usable_cores()
    pending: deque[Future[list[R]]] = deque()
    pool = workers(cores)
    try:
        for part in chunks(items, chunk):
            pending.append(pool.submit(_map_all, function, part))
            if len(pending) > 3 * cores:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _map_all(function: Callable[[T], R], items: list[T]) -> list[R]:
    return [function(item) for item in items]
