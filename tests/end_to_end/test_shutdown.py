"""Signals, dead processes and overload. Suspended workers hold requests where a test needs them."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import psutil
import pytest

from ood_guard.server.workspace import workspace
from support import jvm_of, metric, png, post, serving, status_of, wait_until, workers_of

PREDICTIONS = "ood_guard_predictions_total"


@pytest.fixture(scope="module")
def image(digits_data):
    return png(np.load(digits_data.valid)["images"][0])


def send(server, image):
    """A request that has been sent, and whose reply has not been read."""
    connection = HTTPConnection("127.0.0.1", server.port, timeout=60)
    connection.request("POST", "/predictions/guard", image)
    return connection


def status(connection):
    with closing(connection):
        return connection.getresponse().status


@contextmanager
def suspended(processes):
    for process in processes:
        process.suspend()
    try:
        yield
    finally:
        for process in filter(alive, processes):
            process.resume()


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_sigterm_under_load_answers_then_refuses_then_leaves_nothing(digits_model, image):
    with serving(digits_model, "--workers", 2, "--grace", 1) as server:
        processes = [jvm_of(server), *workers_of(server)]
        folder = Path(processes[0].cwd())

        def until_refused(_):
            for _ in range(100_000):
                if (reply := post(server.url, image)).status != 200:
                    return reply.status, reply.json()["error"]["code"]
            return None

        with ThreadPoolExecutor(4) as pool:
            clients = pool.map(until_refused, range(4))
            wait_until(lambda: metric(server, PREDICTIONS) > 100)
            server.process.terminate()
            time.sleep(0.01)
            server.process.terminate()  # As `timeout` does.
            wait_until(lambda: status_of(server.ready_url) == 503)
            assert post(server.url, image).status == 200, "there was no grace period"
            assert set(clients) == {(503, "shutting_down")}

        assert server.process.wait(30) == 0
        assert not any(process.is_running() for process in processes)
        assert not folder.exists()


def test_requests_still_queued_when_the_grace_period_ends_are_answered(digits_model, image):
    with serving(digits_model, "--workers", 2, "--grace", 0) as server:
        with suspended(workers_of(server)):
            queued = [send(server, image) for _ in range(50)]
            server.process.terminate()
            assert not psutil.wait_procs([psutil.Process(server.process.pid)], timeout=2)[0]
        assert list(map(status, queued)) == [200] * 50
        assert server.process.wait(30) == 0


def test_a_killed_worker_costs_only_its_request_and_no_count(digits_model, image):
    with serving(digits_model, "--workers", 2) as server:
        assert [post(server.url, image).status for _ in range(10)] == [200] * 10
        workers = workers_of(server)
        with suspended(workers):
            waiting = [send(server, image) for _ in range(20)]
            for worker in workers:
                worker.kill()
        statuses = list(map(status, waiting))

        assert statuses.count(200) >= 18
        assert set(statuses) <= {200, 500, 507}
        assert metric(server, PREDICTIONS) == 10 + statuses.count(200)
        failed = 20 - statuses.count(200)
        wait_until(lambda: metric(server, "ood_guard_failed_requests_total") == failed)
        wait_until(lambda: server.log.read_text().count("A worker died and has been replaced") == 2)
        assert status_of(server.ready_url) == 200


def test_stuck_workers_mean_prompt_503s_and_not_ready(digits_model, image):
    with serving(digits_model, "--workers", 1, "--queue", 4) as server:
        with suspended(workers_of(server)):
            sent = [send(server, image) for _ in range(20)]
            wait_until(
                lambda: metric(server, "ood_guard_failed_requests_total", status="503") >= 15
            )
            wait_until(lambda: status_of(server.ready_url) == 503)
            assert metric(server, "ood_guard_ready") == 0
        statuses = list(map(status, sent))
        assert set(statuses) == {200, 503}
        assert statuses.count(200) in (4, 5)  # The worker holds one, unless it holds a probe.
        wait_until(lambda: status_of(server.ready_url) == 200)


def test_a_dead_jvm_ends_the_server_with_the_cause(digits_model):
    with serving(digits_model, "--workers", 1) as server:
        jvm, [worker] = jvm_of(server), workers_of(server)
        folder = Path(jvm.cwd())
        jvm.kill()
        assert server.process.wait(30) == 1
        assert "Error: TorchServe's JVM was killed by SIGKILL" in server.log.read_text()
        wait_until(lambda: not alive(worker))
        assert not folder.exists()


def test_a_killed_supervisor_leaves_no_process_and_the_next_start_tidies_up(digits_model):
    with serving(digits_model, "--workers", 1) as server:
        processes = [jvm_of(server), *workers_of(server)]
        folder = Path(processes[0].cwd())
        server.process.kill()
        wait_until(lambda: not any(map(alive, processes)))
    with workspace():
        assert not folder.exists()
