"""The private folder of one server: its model, settings, sockets and metric files."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ood_guard.errors import GuardError

_PREFIX = "ood-guard-serve-"
_CLAIM = "claimed"
# A socket's path may have 103 bytes on macOS and 107 on Linux, and ours add about 45 to this.
_LONGEST_PARENT = 55


@contextmanager
def workspace() -> Iterator[Path]:
    """A folder that only this user can enter. It is locked while in use, and then removed."""
    parent = _parent()
    _remove_abandoned(parent)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        (folder / _CLAIM).touch()
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        os.close(lock)


def _parent() -> Path:
    candidates = (os.environ.get("TMPDIR", ""), "/tmp", "/var/tmp")
    usable = [
        path
        for path in (Path(name).resolve() for name in candidates if name)
        if path.is_dir() and os.access(path, os.W_OK) and len(bytes(path)) <= _LONGEST_PARENT
    ]
    if not usable:
        raise GuardError(
            "The server needs a temporary folder. Set TMPDIR to a writable one, "
            f"with a path of at most {_LONGEST_PARENT} characters."
        )
    # TorchServe unpacks a native library there, which cannot be loaded from a noexec mount.
    return min(usable, key=lambda path: os.statvfs(path).f_flag & getattr(os, "ST_NOEXEC", 0))


def _remove_abandoned(parent: Path) -> None:
    """A supervisor that was killed outright could not remove its folder, but did lose its lock."""
    for folder in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                if os.fstat(lock).st_uid == os.getuid() and (folder / _CLAIM).exists():
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(folder)
            finally:
                os.close(lock)
