"""What the supervisor and the workers tell each other, through files in a private folder."""

import fcntl
import mmap
import os
import secrets
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

VARIABLE = "OOD_GUARD_BOARD"

_TIME = struct.Struct("d")
_CLOSED = _TIME.size
# Under load, each worker is idle for a moment between two requests. That must not count as idle.
_CROWD_SECONDS = 0.2


class Board:
    """Locks and shared memory, so a request pays microseconds and a killed worker holds nothing."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.probe_secret = (folder / "secret").read_text()
        self._lock = os.open(folder / "state", os.O_RDWR)
        self._state = mmap.mmap(self._lock, 0)
        self._crowded_until = 0.0

    @classmethod
    def create(cls, folder: Path) -> Self:
        folder.mkdir()
        (folder / "secret").write_text(secrets.token_hex(16))
        (folder / "state").write_bytes(_TIME.pack(float("-inf")) + b"\0")
        return cls(folder)

    def note_success(self) -> None:
        self._state[: _TIME.size] = _TIME.pack(time.monotonic())

    def seconds_since_success(self) -> float:
        return time.monotonic() - float(_TIME.unpack_from(self._state)[0])

    def close(self) -> None:
        """From now on, workers refuse the requests that they take from the queue."""
        self._state[_CLOSED] = 1

    @property
    def closed(self) -> bool:
        return bool(self._state[_CLOSED])

    @contextmanager
    def working(self) -> Iterator[bool]:
        """Mark this worker as busy. Yields whether it has the machine to itself."""
        if not self._try_exclusive():
            self._crowded_until = time.monotonic() + _CROWD_SECONDS
        fcntl.flock(self._lock, fcntl.LOCK_SH)
        try:
            yield time.monotonic() >= self._crowded_until
        finally:
            fcntl.flock(self._lock, fcntl.LOCK_UN)

    def idle(self) -> bool:
        """Whether no worker holds a request."""
        idle = self._try_exclusive()
        fcntl.flock(self._lock, fcntl.LOCK_UN)
        return idle

    def note_loaded(self, description: str) -> None:
        self._post("loaded", description)

    def loaded(self) -> list[str]:
        return self._posted("loaded")

    def note_failure(self, cause: str) -> None:
        self._post("failed", cause)

    def failures(self) -> list[str]:
        return self._posted("failed")

    def _try_exclusive(self) -> bool:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def _post(self, kind: str, text: str) -> None:
        draft = self.folder / f"{os.getpid()}.draft"
        draft.write_text(text, encoding="utf-8", errors="replace")
        draft.replace(draft.with_suffix(f".{kind}"))

    def _posted(self, kind: str) -> list[str]:
        return [file.read_text(encoding="utf-8") for file in self.folder.glob(f"*.{kind}")]
