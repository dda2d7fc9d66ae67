"""Requests at a steady rate, to try out a server and its alerts."""

import json
import math
import os
import random
import re
import time
import urllib.request
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from http.client import HTTPException
from pathlib import Path
from typing import Literal
from urllib.error import HTTPError
from urllib.parse import urlsplit

from ood_guard.errors import GuardError, ImageError
from ood_guard.images import ImageSource, decode
from ood_guard.renditions import encode
from ood_guard.samples import Sample, Skipped

type Kind = Literal["valid", "foreign"]
type Answer = bool | str
"""Whether the image was flagged, or else what went wrong."""

REPORT_SECONDS = 5

_IN_FLIGHT = 32
_TIMEOUT_SECONDS = 30
_PATIENCE = 20


class Endpoint:
    def __init__(self, url: str, api_key: str | None = None) -> None:
        self.url, self._api_key = url, api_key
        if not re.fullmatch(r"https?://[!-~]+", url) or not (host := _host(url)):
            raise GuardError(
                f"{url} is not a URL. Give one such as http://127.0.0.1:8080/predictions/guard."
            )
        # A proxy would take "localhost" to mean itself.
        proxies: dict[str, str] | None = {} if host in ("127.0.0.1", "::1", "localhost") else None
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler(proxies))

    def ask(self, image: bytes) -> Answer:
        """Raises `GuardError` if no other image would fare better."""
        status, body = self._post(image)
        with suppress(ValueError, LookupError, TypeError):
            return bool(json.loads(body)["ood"])  # With status 422 under `--on-ood reject`.
        if status in (401, 403):
            raise GuardError(f"{self.url} refused the request. Set OOD_GUARD_API_KEY to its key.")
        if status < 400 or status in (404, 405, 501):
            raise GuardError(
                f"{self.url} gave no verdict (HTTP {status}). "
                "The --url must end in /predictions/NAME, with the name of the model."
            )
        return f"HTTP {status}"

    def _post(self, image: bytes) -> tuple[int, bytes]:
        headers = {"Content-Type": "application/octet-stream"}
        request = urllib.request.Request(self.url, image, headers)
        if self._api_key:
            request.add_unredirected_header("Authorization", f"Bearer {self._api_key}")
        try:
            try:
                response = self._opener.open(request, timeout=_TIMEOUT_SECONDS)
            except HTTPError as error:
                response = error
            with response:
                return response.status, response.read(1 << 20)
        except (OSError, HTTPException) as error:
            raise ConnectionError(getattr(error, "reason", error)) from error


@dataclass
class Counts:
    judged: Counter[Kind] = field(default_factory=Counter)
    flagged: Counter[Kind] = field(default_factory=Counter)
    failed: Counter[str] = field(default_factory=Counter)

    @property
    def sent(self) -> int:
        return self.judged.total() + self.failed.total()

    def add(self, kind: Kind, answer: Answer) -> None:
        if isinstance(answer, str):
            self.failed[answer] += 1
        else:
            self.judged[kind] += 1
            self.flagged[kind] += answer

    def __str__(self) -> str:
        line = f"{self.sent} sent"
        if self.judged:
            flagged = self.flagged.total()
            kinds = ", ".join(f"{self.flagged[k]} of {n} {k}" for k, n in self.judged.items())
            line += f", {flagged / self.judged.total():.1%} flagged ({kinds})"
        return line + "".join(f", {n} failed ({fault})" for fault, n in self.failed.items())


class Replay:
    """Sends each set in a shuffled order, and starts over when it runs out."""

    def __init__(
        self, endpoint: Endpoint, valid: Sequence[Sample], foreign: Sequence[Sample]
    ) -> None:
        self.skipped: list[Skipped] = []
        self._endpoint = endpoint
        self._images = {
            "valid": self._files(valid, "valid"),
            "foreign": self._files(foreign, "foreign"),
        }
        for images in self._images.values():
            next(images)  # An unreadable set is an error now, not after the first phase.
        self._unanswered = _PATIENCE - 1  # The first request must be answered.

    def run(self, seconds: float, rate: float, share: float) -> Iterator[Counts]:
        """Yield the running counts every few seconds and at the end.

        A slow server gets fewer requests, not a longer run.
        """
        counts = Counts()
        pending: deque[tuple[Kind, Future[Answer]]] = deque()
        start = reported = time.monotonic()
        with ThreadPoolExecutor(_IN_FLIGHT) as pool:
            for index in range(max(1, round(seconds * rate))):
                time.sleep(max(0, start + index / rate - time.monotonic()))
                is_foreign = math.floor((index + 1) * share) > math.floor(index * share)
                kind: Kind = "foreign" if is_foreign else "valid"
                pending.append((kind, pool.submit(self._endpoint.ask, next(self._images[kind]))))
                while pending and (pending[0][1].done() or len(pending) >= _IN_FLIGHT or not index):
                    self._collect(*pending.popleft(), counts)
                if time.monotonic() > start + seconds:
                    break
                if time.monotonic() > reported + REPORT_SECONDS:
                    reported += REPORT_SECONDS * ((time.monotonic() - reported) // REPORT_SECONDS)
                    yield counts
            while pending:
                self._collect(*pending.popleft(), counts)
        yield counts

    def _collect(self, kind: Kind, answer: Future[Answer], counts: Counts) -> None:
        try:
            counts.add(kind, answer.result())
            self._unanswered = 0
        except ConnectionError as error:
            counts.add(kind, "no answer")
            self._unanswered += 1
            if self._unanswered >= _PATIENCE:
                raise GuardError(
                    f"No server answers at {self._endpoint.url} ({error}). "
                    "Start one with `ood-guard serve MODEL`, or give its --url."
                ) from error

    def _files(self, samples: Sequence[Sample], kind: Kind) -> Iterator[bytes]:
        readable = deque(random.Random(0).sample(samples, len(samples)))
        while readable:
            sample = readable.popleft()
            try:
                yield _file(sample.read())
                readable.append(sample)
            except ImageError as error:
                self.skipped.append(Skipped(sample.name, error.message))
        last = self.skipped[-1]
        raise GuardError(f"None of the {kind} images can be read. {last.name}: {last.reason}")


def _file(source: ImageSource) -> bytes:
    """A file as it is, since that is what a client would send; an array as PNG."""
    if isinstance(source, bytes | bytearray):
        return bytes(source)
    if not isinstance(source, str | os.PathLike):
        return encode(decode(source), "PNG", 100)
    try:
        return Path(source).read_bytes()
    except OSError as error:
        raise ImageError("unreadable_file", f"Cannot read the file: {error.strerror}.") from error


def _host(url: str) -> str | None:
    with suppress(ValueError):
        parts = urlsplit(url)
        return parts.hostname if parts.port != 0 else None  # Reading the port checks it.
    return None
