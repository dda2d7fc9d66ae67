"""Batches, as a GPU server gets them, and faults that no real request can cause."""

import numpy as np
import pytest
from prometheus_client import CollectorRegistry

from ood_guard import Guard
from ood_guard.handler import Handler, Request
from ood_guard.server.board import Board
from ood_guard.server.settings import PROBE_HEADER, WorkerSettings
from support import png


@pytest.fixture
def guard(digits_model):
    return Guard.load(digits_model, "cpu")


@pytest.fixture
def images(digits_data):
    return [png(image) for image in np.load(digits_data.valid)["images"][:70]]


@pytest.fixture
def board(tmp_path):
    return Board.create(tmp_path / "board")


def total(registry, name):
    return sum(s.value for family in registry.collect() for s in family.samples if s.name == name)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_each_request_of_a_batch_gets_its_own_answer(guard, images, board, device):
    expected = [pytest.approx(guard.predict(image).to_dict(), abs=1e-4) for image in images]
    guard.runtime.device = device  # The CPU's session then gets whole batches, as a GPU's would.
    registry = CollectorRegistry()
    handler = Handler(guard, WorkerSettings(), registry, board)

    first, junk, many, empty, last = handler.answer(
        [
            Request({"body": images[0]}),
            Request({"body": b"junk"}),
            Request({"cut": images[0][:60]} | {str(i): image for i, image in enumerate(images)}),
            Request({}),
            Request({"body": images[1]}),
        ]
    )

    assert [reply.status for reply in (first, junk, many, empty, last)] == [200, 400, 200, 400, 200]
    assert [first.body, last.body] == expected[:2]
    assert many.body["predictions"][0]["error"]["code"] == "damaged_image"
    assert many.body["predictions"][1:] == expected
    assert total(registry, "ood_guard_predictions_total") == 72
    assert total(registry, "ood_guard_batch_size_sum") == 72
    assert total(registry, "ood_guard_errors_total") == 3


@pytest.mark.parametrize(
    ("fault", "status", "code"),
    [(np.nan, 422, "non_finite_energy"), (RuntimeError("secret"), 500, "internal_error")],
)
def test_a_fault_of_the_model_is_that_items_error(guard, images, board, fault, status, code):
    run, faulty = guard.runtime.run, guard.pixels(images[0])

    def run_with_fault(pixels, all_cores=False):
        if not np.array_equal(pixels, faulty):
            return run(pixels)
        if isinstance(fault, Exception):
            raise fault
        return run(pixels) | {"energy": np.array([fault])}

    guard.runtime.run = run_with_fault
    handler = Handler(guard, WorkerSettings(), CollectorRegistry(), board)

    handler.answer([Request({"body": images[0]})])
    assert board.seconds_since_success() == float("inf")
    bad, good = handler.answer([Request({"body": image}) for image in images[:2]])
    assert (bad.status, bad.body["error"]["code"], good.status) == (status, code, 200)
    assert "secret" not in bad.body["error"]["message"]
    assert board.seconds_since_success() < 60


def test_only_the_secret_makes_a_probe(guard, digits_data, board, tmp_path):
    settings = WorkerSettings(api_key="key", on_ood="reject", keep_flagged=tmp_path / "kept")
    registry = CollectorRegistry()
    handler = Handler(guard, settings, registry, board)
    foreign = {"body": png(np.load(digits_data.foreign)["images"][0])}
    board.close()

    [probe] = handler.answer([Request(foreign, {PROBE_HEADER: board.probe_secret})])
    handler.close()

    assert (probe.status, probe.body["ood"]) == (200, True)
    assert not (tmp_path / "kept").exists()
    for name in ("predictions_total", "energy_count", "latency_seconds_count", "batch_size_count"):
        assert total(registry, f"ood_guard_{name}") == 0
    for guess in ("", "1", "é", board.probe_secret[:-1]):
        assert handler.answer([Request(foreign, {PROBE_HEADER: guess})])[0].status == 401
