import itertools
import os
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ood_guard import parallel
from ood_guard.parallel import parallel_map, usable_cores

V1_PERIOD = {"cpu/cpu.cfs_period_us": "100000\n"}


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(parallel, "usable_cores", lambda: 2)


@settings(max_examples=30)
@given(st.lists(st.integers(), max_size=60), st.integers(1, 9))
def test_it_is_map(items, chunk):
    assert list(parallel_map(str, items, chunk)) == list(map(str, items))


def test_order_holds_when_a_later_item_finishes_first(two_cores):
    second_done = threading.Event()

    def work(item):
        if item == 0:
            assert second_done.wait(10)
        second_done.set()
        return item

    assert list(parallel_map(work, range(4))) == [0, 1, 2, 3]


@pytest.mark.parametrize("chunk", [1, 5])
def test_read_ahead_is_bounded_and_stopping_ends_the_threads(two_cores, chunk):
    before, source = set(threading.enumerate()), itertools.count()
    results = parallel_map(abs, source, chunk)
    assert list(itertools.islice(results, 100)) == list(range(100))
    assert next(source) <= 100 + 7 * chunk
    results.close()
    assert set(threading.enumerate()) <= before


def test_an_error_arrives_in_its_place():
    results = parallel_map(lambda item: 6 // item, [1, 2, 0, 3])
    assert [next(results), next(results)] == [6, 3]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_stop_iteration_in_the_function_does_not_drop_items():
    with pytest.raises(RuntimeError):
        list(parallel_map(next, [iter("a"), iter(""), iter("c")], chunk=3))


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu.max": "200000 100000\n"}, 2),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "10000 100000\n"}, 1),
        ({"cpu.max": "6400000 100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "-1\n", **V1_PERIOD}, 8),
        ({"cpu/cpu.cfs_quota_us": "400000\n", **V1_PERIOD}, 4),
    ],
)
def test_cores_follow_the_cgroup_quota(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 8)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == cores
