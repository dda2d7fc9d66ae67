import json
import socket
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from PIL import Image

from ood_guard import traffic
from ood_guard.cli import main
from ood_guard.images import decode
from support import in_background


class Handler(BaseHTTPRequestHandler):
    """Flags bright images, unless the test has set another answer."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append((body, self.headers["Authorization"]))
        status, answer = self.server.answer(bool(np.mean(decode(body)) > 128))
        if status is not None:
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64


@pytest.fixture
def server():
    with in_background(Server(("127.0.0.1", 0), Handler)) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/predictions/guard"
        server.requests, server.answer = [], lambda ood: (200, {"ood": ood})
        yield server


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    """Runs the command: 10 valid requests, then 20 mixed ones. Gives status, stdout and stderr."""
    monkeypatch.delenv("OOD_GUARD_API_KEY", raising=False)
    (tmp_path / "valid").mkdir()
    for shade in range(3):
        Image.new("L", (8, 8), 10 * shade).save(tmp_path / "valid" / f"{shade}.jpg")
    np.save(tmp_path / "foreign.npy", np.full((2, 8, 8, 3), 255, np.uint8))

    def run(url, *options):
        data = ["--valid", str(tmp_path / "valid"), "--foreign", str(tmp_path / "foreign.npy")]
        pace = ["--rate", "50", "--valid-seconds", "0.2", "--mixed-seconds", "0.4"]
        monkeypatch.setattr(
            "sys.argv", ["ood-guard", "traffic", "--url", url, *data, *pace, *options]
        )
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def clock(monkeypatch):
    """Time passes only in sleep, so a busy machine cannot cut a phase short."""

    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            self.now += seconds

    monkeypatch.setattr(traffic, "time", clock := Clock())
    return clock


@pytest.mark.parametrize("flagged_status", [200, 422])
def test_valid_images_come_first_and_then_the_mix(server, run, clock, tmp_path, flagged_status):
    server.answer = lambda ood: (flagged_status if ood else 200, {"ood": ood})
    status, out, _ = run(server.url)
    assert status == 0
    assert "10 sent, 0.0% flagged (0 of 10 valid)" in out
    assert "20 sent, 20.0% flagged (0 of 16 valid, 4 of 4 foreign)" in out
    files = {file.read_bytes() for file in (tmp_path / "valid").iterdir()}
    assert {body for body, _ in server.requests[:10]} == files
    assert {key for _, key in server.requests} == {None}


def test_the_rate_is_kept_and_counts_are_printed_on_the_way(server, run, clock):
    _, out, _ = run(server.url, "--rate", "2", "--valid-seconds", "12", "--mixed-seconds", "0")
    assert (len(server.requests), clock.now, out.count(" sent")) == (24, 11.5, 3)


def test_a_slow_server_gets_fewer_requests_not_a_longer_run(server, run):
    server.answer = lambda ood: time.sleep(0.3) or (200, {"ood": ood})
    status, _, err = run(server.url, "--mixed-seconds", "0")
    assert (status, len(server.requests)) == (0, 1)
    assert "Only 5.0 requests a second" in err


def test_the_api_key_is_sent_and_no_proxy_is_asked(server, run, clock, monkeypatch):
    monkeypatch.setenv("OOD_GUARD_API_KEY", "sesame\n")
    monkeypatch.setenv("no_proxy", "")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{unused.getsockname()[1]}")
        assert run(server.url)[0] == 0
    assert {key for _, key in server.requests} == {"Bearer sesame"}


@pytest.mark.parametrize(
    ("status", "cure"),
    [(401, "Set OOD_GUARD_API_KEY"), (404, "/predictions/NAME"), (200, "/predictions/NAME")],
)
def test_a_wrong_key_or_url_stops_at_the_first_request(server, run, status, cure):
    server.answer = lambda _: (status, {"message": "no"})
    code, _, err = run(server.url)
    assert (code, len(server.requests)) == (1, 1)
    assert cure in err


def test_single_failures_are_counted(server, run, clock):
    for status, fault in ((503, "HTTP 503"), (None, "no answer")):
        server.answer = lambda ood, status=status: (status, {}) if ood else (200, {"ood": False})
        code, out, _ = run(server.url)
        assert code == 0
        assert f"4 failed ({fault})" in out


def test_no_server(run):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        status, _, err = run(f"http://127.0.0.1:{unused.getsockname()[1]}/predictions/guard")
    assert status == 1
    assert "No server answers" in err and "ood-guard serve" in err


def test_a_server_that_goes_away_ends_the_run(server, run, clock):
    server.answer = lambda ood: (200 if len(server.requests) == 1 else None, {"ood": ood})
    status, _, err = run(server.url, "--valid-seconds", "10")
    assert status == 1 and "No server answers" in err
    assert len(server.requests) < 100


def test_unreadable_files_are_skipped_but_not_a_whole_set(server, run, clock, tmp_path):
    (tmp_path / "valid" / "link.jpg").symlink_to("nowhere")
    status, _, err = run(server.url)
    assert status == 0 and err.count("link.jpg") == 1
    server.requests.clear()
    for file in (tmp_path / "valid").glob("?.jpg"):
        file.unlink()
    status, _, err = run(server.url)
    assert (status, server.requests) == (1, [])
    assert "None of the valid images can be read" in err


def test_mistyped_options_send_nothing(server, run):
    assert "is not a URL" in run(server.url.removeprefix("http://"))[2]
    for option in (["--rate", "0"], ["--rate", "nan"], ["--share", "20"]):
        assert run(server.url, *option)[0] == 2
    assert server.requests == []
