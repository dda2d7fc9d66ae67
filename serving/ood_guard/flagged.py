"""A bounded sample of the images that a server flagged, in a folder that its workers share.

The images lie in the folder as they were sent, so it is `DATA` as it stands. Each has a record in
a hidden subfolder. Only an image with a record is ever deleted.
"""

import hashlib
import io
import logging
import math
import os
import queue
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import AwareDatetime, BaseModel, Field, FiniteFloat

from ood_guard.errors import GuardError
from ood_guard.guard import Verdict
from ood_guard.images import FORMATS, decode

RECORDS = ".records"
HALF_LIFE_SECONDS = 6 * 3600

_QUEUE_IMAGES = 256
_QUEUE_BYTES = 64 << 20
_SUFFIXES = {"JPEG": "jpg", "MPO": "jpg", "HEIF": "heic"}
_RECORD_NAME = re.compile(r"(-?\d+)_(\d+)_([0-9a-f]{16}\.[a-z]{3,4})\.json")

logger = logging.getLogger(__name__)


class Record(BaseModel):
    time: AwareDatetime
    verdict: Verdict
    features: list[FiniteFloat] = Field(min_length=1)


class Entry(NamedTuple):
    """What the name of a record says, so that one listing is enough to decide what must go."""

    priority: int
    size: int
    image: str

    def record_file(self, folder: Path) -> Path:
        return folder / RECORDS / f"{self.priority}_{self.size}_{self.image}.json"


class _Offer(NamedTuple):
    image: bytes
    verdict: Verdict
    features: NDArray[Any]
    time: float


class FlaggedImages:
    """Keeps a random sample of flagged images in which the recent ones weigh more.

    Keeping the newest would lose a night's incident within minutes on a busy server, and a uniform
    sample would hardly change after a month. So an image's weight halves every `HALF_LIFE_SECONDS`.
    """

    def __init__(self, folder: Path, limit: int = 1000, byte_limit: int = 1 << 30) -> None:
        self._folder, self._limit, self._byte_limit = folder, limit, byte_limit
        self._offers: queue.SimpleQueue[_Offer | None] = queue.SimpleQueue()
        self._waiting_bytes = 0
        self._lock = threading.Lock()
        self._refused_priority = self._refused_at = self._warned_at = -math.inf
        self._thread = threading.Thread(target=self._work, name="flagged-images", daemon=True)
        self._thread.start()

    def offer(self, image: bytes, verdict: Verdict, features: NDArray[Any]) -> None:
        """Return at once. The image is dropped if it passed, or if the disk is behind."""
        with self._lock:
            behind = self._offers.qsize() >= _QUEUE_IMAGES or self._waiting_bytes >= _QUEUE_BYTES
            if verdict.ood and not behind:
                self._waiting_bytes += len(image)
                self._offers.put(_Offer(image, verdict, np.copy(features), time.time()))

    def close(self) -> None:
        """Write what is waiting, unless the disk hangs."""
        self._offers.put(None)
        self._thread.join(timeout=10)

    def _work(self) -> None:
        while offer := self._offers.get():
            try:
                self._consider(offer)
            except Exception as error:  # Whatever it was, the next image may fare better.
                if time.monotonic() > self._warned_at + 60:
                    self._warned_at = time.monotonic()
                    logger.warning("Cannot keep flagged images in %s: %s", self._folder, error)
            with self._lock:
                self._waiting_bytes -= len(offer.image)

    def _consider(self, offer: _Offer) -> None:
        priority = _priority(offer)
        # A busy server refuses nearly all, and need not list the folder each time to know it.
        if priority <= self._refused_priority and time.monotonic() < self._refused_at + 1:
            return
        prepare_folder(self._folder)
        kept = entries(self._folder)
        if len(kept) >= self._limit and all(priority < entry.priority for entry in kept):
            self._refused_priority = min(entry.priority for entry in kept)
            self._refused_at = time.monotonic()
            return
        record = _record(offer)
        entry = Entry(priority, len(offer.image) + len(record), _file_name(offer.image))
        with _locked(self._folder):
            if not os.path.lexists(self._folder / entry.image) and self._make_room(entry):
                # In this order, a crash leaves no image that would never be deleted.
                _write(entry.record_file(self._folder), record, self._folder)
                _write(self._folder / entry.image, offer.image, self._folder)

    def _make_room(self, new: Entry) -> bool:
        """Delete what the new entry displaces, and say whether it has earned a place."""
        kept = entries(self._folder)
        for stale in set(_recorded(self._folder)) - set(kept):
            stale.record_file(self._folder).unlink(missing_ok=True)
        count = size = 0
        staying = set()
        for entry in sorted([*kept, new], reverse=True):
            if count < self._limit and size + entry.size <= self._byte_limit:
                count, size = count + 1, size + entry.size
                staying.add(entry)
        for entry in set(kept) - staying:
            (self._folder / entry.image).unlink(missing_ok=True)
            entry.record_file(self._folder).unlink(missing_ok=True)
        return new in staying


def prepare_folder(folder: Path) -> None:
    """Make the folder, or say why images cannot be kept there."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / RECORDS).mkdir(mode=0o700, exist_ok=True)
        os.close(_open_private(folder / RECORDS / "lock"))
    except OSError as error:
        raise GuardError(
            f"Cannot write to {folder}: {error.strerror}. Give --keep-flagged another folder."
        ) from error


def entries(folder: Path) -> list[Entry]:
    """The kept images, without those that a person has since moved or deleted."""
    present = set(os.listdir(folder))  # noqa: PTH208 - a Path for each would take ten times as long
    return [entry for entry in _recorded(folder) if entry.image in present]


def _recorded(folder: Path) -> list[Entry]:
    matches = map(_RECORD_NAME.fullmatch, os.listdir(folder / RECORDS))  # noqa: PTH208
    return [Entry(int(match[1]), int(match[2]), match[3]) for match in matches if match]


def _priority(offer: _Offer) -> int:
    """Log weight plus Gumbel noise, in millionths: the highest k are a weighted sample.

    The noise comes from the content, so sending a file again and again does not better its odds.
    """
    uniform = (int.from_bytes(hashlib.sha256(offer.image).digest()[:6]) + 0.5) / 2**48
    log_weight = math.log(2) * offer.time / HALF_LIFE_SECONDS
    return round(1e6 * (log_weight - math.log(-math.log(uniform))))


def _file_name(image: bytes) -> str:
    """A hash of the pixels, since a stuck camera sends one frame with ever new metadata."""
    digest = hashlib.sha256(decode(image, at_least=256).tobytes()).hexdigest()
    with Image.open(io.BytesIO(image), formats=FORMATS) as opened:
        kind = str(opened.format)
    return f"{digest[:16]}.{_SUFFIXES.get(kind, kind.lower())}"


def _record(offer: _Offer) -> bytes:
    record = Record(
        time=datetime.fromtimestamp(offer.time, UTC),
        verdict=offer.verdict,
        features=offer.features.astype(float).ravel().round(5).tolist(),
    )
    return record.model_dump_json().encode()


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """One writer at a time. The system frees the lock of a worker that is killed."""
    import fcntl  # Windows has none, and can still review a folder.

    with os.fdopen(_open_private(folder / RECORDS / "lock"), "wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _write(path: Path, content: bytes, folder: Path) -> None:
    partial = folder / RECORDS / "partial"
    try:
        with os.fdopen(_open_private(partial), "wb") as file:
            file.write(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _open_private(path: Path) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o600)
