"""What the tests that start real servers share."""

import io
import json
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPMessage
from typing import Any
from urllib.parse import urlsplit

import psutil
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from ood_guard.server.local import LocalServer
from ood_guard.server.local import running as serving
from ood_guard.server.ports import free_port

__all__ = ["free_port", "serving"]


@contextmanager
def in_background(server):
    """A server of the standard library, answering from a thread until the block ends."""
    with server:
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@dataclass(frozen=True)
class Response:
    status: int
    headers: HTTPMessage
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)


def wait_until[T](predicate: Callable[[], T], seconds: float = 30) -> T:
    """The predicate's first true value. Fails the test if none comes in time."""
    deadline = time.monotonic() + seconds
    while not (value := predicate()):
        assert time.monotonic() < deadline, f"{predicate} stayed false for {seconds} s"
        time.sleep(0.02)
    return value


def png(array: Any) -> bytes:
    file = io.BytesIO()
    Image.fromarray(array).save(file, "PNG")
    return file.getvalue()


def request(
    method: str, url: str, body: bytes | None = None, headers: Mapping[str, str] | None = None
) -> Response:
    """Unlike urllib: no proxy, no form content type, and no exception for an error status."""
    parts = urlsplit(url)
    with closing(HTTPConnection(parts.netloc, timeout=60)) as connection:
        connection.request(method, url.partition(parts.netloc)[2], body, dict(headers or {}))
        response = connection.getresponse()
        return Response(response.status, response.headers, response.read())


def get(url: str) -> Response:
    return request("GET", url)


def post(url: str, body: bytes, headers: Mapping[str, str] | None = None) -> Response:
    return request("POST", url, body, headers)


def post_files(url: str, files: Iterable[tuple[str, bytes]]) -> Response:
    """A multipart request of (field name, content) pairs."""
    boundary = "a-boundary-that-no-test-image-holds"
    head = '--{}\r\nContent-Disposition: form-data; name="{}"; filename="image"\r\n\r\n'
    parts = [head.format(boundary, name).encode() + content + b"\r\n" for name, content in files]
    body = b"".join(parts) + f"--{boundary}--\r\n".encode()
    return post(url, body, {"Content-Type": f"multipart/form-data; boundary={boundary}"})


def status_of(url: str) -> int | None:
    """The status of a GET, or None if nothing listens."""
    try:
        return get(url).status
    except OSError:
        return None


def metric(server: LocalServer, name: str, **labels: str) -> float:
    """The sum of the series that have this name and these labels. There must be one."""
    families = text_string_to_metric_families(get(server.metrics_url).body.decode())
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    values = [sample.value for sample in samples if labels.items() <= sample.labels.items()]
    assert values, f"no series {name} {labels}"
    return sum(values)


def jvm_of(server: LocalServer) -> psutil.Process:
    [jvm] = psutil.Process(server.process.pid).children()
    return jvm


def workers_of(server: LocalServer) -> list[psutil.Process]:
    return jvm_of(server).children()
