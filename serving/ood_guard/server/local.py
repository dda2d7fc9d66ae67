"""A server on free loopback ports, for the demo, the tests and the benchmarks."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from ood_guard.errors import GuardError
from ood_guard.server.ports import free_port
from ood_guard.server.settings import PREFIX

_HOST = "127.0.0.1"


@dataclass(frozen=True)
class LocalServer:
    name: str
    port: int
    metrics_port: int
    process: subprocess.Popen[bytes]
    log: Path

    @property
    def url(self) -> str:
        return f"http://{_HOST}:{self.port}/predictions/{self.name}"

    @property
    def metrics_url(self) -> str:
        return f"http://{_HOST}:{self.metrics_port}/metrics"

    @property
    def ready_url(self) -> str:
        return f"http://{_HOST}:{self.metrics_port}/ready"


@contextmanager
def running(
    model: str | os.PathLike[str],
    *options: object,
    env: Mapping[str, str] | None = None,
    port: int | None = None,
) -> Iterator[LocalServer]:
    """Run `ood-guard serve` until the block ends.

    It gets this process's environment without the OOD_GUARD_ variables, plus `env`.
    """
    port = metrics_port = port or free_port()
    while metrics_port == port:
        metrics_port = free_port()
    command = [sys.executable, "-m", "ood_guard", "serve", os.fspath(model), *map(str, options)]
    command += ["--host", _HOST, "--port", str(port), "--metrics-port", str(metrics_port)]
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(PREFIX)}
    with tempfile.NamedTemporaryFile(prefix="ood-guard-", suffix=".log") as output:
        log = Path(output.name)
        process = subprocess.Popen(
            command,
            env={**inherited, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
        try:
            while (name := _ready_model(metrics_port)) is None:  # `serve` has its own time limit.
                if process.poll() is not None:
                    cause = log.read_text(errors="replace").strip().removeprefix("Error: ")
                    raise GuardError(f"The server did not start. {cause}")
                time.sleep(0.05)
            yield LocalServer(name, port, metrics_port, process, log)
        finally:
            _stop(process)


def _ready_model(port: int) -> str | None:
    connection = HTTPConnection(_HOST, port, timeout=5)
    with suppress(OSError, HTTPException), closing(connection):
        connection.request("GET", "/ready")
        if (response := connection.getresponse()).status == 200:
            return str(json.load(response)["model"])
    return None


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.send_signal(signal.SIGINT)  # Unlike SIGTERM, it skips the grace period.
    try:
        process.wait(40)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
