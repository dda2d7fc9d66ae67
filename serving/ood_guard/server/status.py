"""The metrics port: `/metrics` and `/ready`."""

import json
import socket
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from prometheus_client import CollectorRegistry, disable_created_metrics, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from ood_guard.bundle import Manifest
from ood_guard_monitoring.metrics import FrontendMetrics

_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Status:
    """Joins the supervisor's metrics to those that the workers, dead or alive, wrote to files."""

    def __init__(self, manifest: Manifest, worker_files: Path, ready: Callable[[], bool]) -> None:
        disable_created_metrics()
        self._manifest = manifest
        self._ready = ready
        self._registry = CollectorRegistry()
        self.metrics = FrontendMetrics(manifest.name, manifest.version, self._registry)
        self.metrics.ready.set_function(ready)
        MultiProcessCollector(self._registry, str(worker_files))

    def answer(self, path: str) -> tuple[int, str, bytes]:
        """The status, content type and body for a GET."""
        if path == "/ready":
            ready = self._ready()
            body = {"ready": ready, "model": self._manifest.name, "version": self._manifest.version}
            return 200 if ready else 503, "application/json", json.dumps(body).encode() + b"\n"
        if path == "/metrics":
            try:
                return 200, _METRICS_TYPE, generate_latest(self._registry)
            except struct.error:  # A starting worker has made its file but not yet filled it.
                return 503, "text/plain", b"A worker is starting. Try again.\n"
        return 404, "text/plain", b"This port serves /metrics and /ready.\n"

    @contextmanager
    def served(self, listener: socket.socket) -> Iterator[None]:
        answer = self.answer

        class Handler(BaseHTTPRequestHandler):
            timeout = 10

            def do_GET(self) -> None:
                status, content_type, body = answer(self.path.partition("?")[0])
                self.send_response(status)
                self.send_header("Content-Type", content_type)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                if self.command == "GET":
                    self.wfile.write(body)

            def do_HEAD(self) -> None:
                self.do_GET()

            def handle(self) -> None:
                with suppress(ConnectionError):
                    super().handle()

            def log_message(self, format: str, *args: object) -> None:
                """Scrapes and health checks would drown the log."""

        server = ThreadingHTTPServer(listener.getsockname(), Handler, bind_and_activate=False)
        server.socket.close()
        server.socket = listener
        threading.Thread(target=server.serve_forever, args=(0.2,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
