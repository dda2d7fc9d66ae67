"""The data sets that users give by name. Each public function is an entry point."""

import os
import socket
import sys
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from http.client import HTTPException
from pathlib import Path
from typing import Any

from ood_guard.arrays import array_samples
from ood_guard.console import err, printable
from ood_guard.errors import INSTALL_TRAINING, GuardError, one_line
from ood_guard.paths import expand_home
from ood_guard.samples import Sample

_COMPLETE = ".complete"
_SILENCE_SECONDS = 60
_FAULTS = (OSError, HTTPException, RuntimeError, EOFError, tarfile.TarError)


def cifar10() -> list[Sample]:
    with _fetching("cifar10") as (datasets, root):
        return _cifar(datasets.CIFAR10, root)


def cifar100() -> list[Sample]:
    with _fetching("cifar100") as (datasets, root):
        return _cifar(datasets.CIFAR100, root)


def svhn() -> list[Sample]:
    """The test split."""
    with _fetching("svhn") as (datasets, root):
        test = datasets.SVHN(root, "test", download=True)
    images = test.data.transpose(0, 2, 3, 1)
    return array_samples("svhn/test", images, map(str, test.labels), "test")


def dtd() -> list[Sample]:
    """All the textures: papers test on the three splits together."""
    with _fetching("dtd") as (datasets, root):
        _finish_unpacking(datasets, root, "dtd/dtd-r1.0.1.tar.gz", "dtd/dtd")
        datasets.DTD(root, download=True)
    files = sorted(root.glob("dtd/dtd/images/*/*.jpg"))
    return [Sample(str(file), partial(Path, file), file.parent.name) for file in files]


def places365() -> list[Sample]:
    """The validation split, at 256 pixels."""
    with _fetching("places365") as (datasets, root):
        _finish_unpacking(datasets, root, "val_256.tar", "val_256")
        places = datasets.Places365(root, "val", small=True, download=True)
    # The categories are filed under their first letter, as in "/a/airfield".
    classes = {index: name.split("/", 2)[-1] for name, index in places.class_to_idx.items()}
    return [Sample(file, partial(Path, file), classes[index], "val") for file, index in places.imgs]


def _cifar(dataset: Any, root: Path) -> list[Sample]:
    samples = []
    for split in ("train", "test"):
        part = dataset(root, train=split == "train", download=True)
        labels = [part.classes[target] for target in part.targets]
        samples += array_samples(f"{root.name}/{split}", part.data, labels, split)
    return samples


def _cache_folder() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(expand_home(os.environ.get("OOD_GUARD_CACHE") or Path(caches, "ood-guard")))


@contextmanager
def _fetching(name: str) -> Iterator[tuple[Any, Path]]:
    """`torchvision.datasets` and the set's folder, for one process at a time."""
    try:
        from filelock import FileLock
        from torchvision import datasets
    except ImportError as error:
        raise GuardError(f"{name} needs torchvision. {INSTALL_TRAINING}") from error
    root = _cache_folder() / name
    try:
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / ".lock"), redirect_stdout(sys.stderr), _socket_timeout():
            if not (root / _COMPLETE).exists():
                err.print(printable(f"Fetching {name} into {root}."))
            yield datasets, root
            (root / _COMPLETE).write_bytes(b"")
    except _FAULTS as error:
        raise GuardError(
            f"Cannot fetch {name} into {root}: {one_line(error)}. Try again, copy its files there, "
            "or set OOD_GUARD_CACHE to another folder."
        ) from error


@contextmanager
def _socket_timeout() -> Iterator[None]:
    """torchvision sets none, and would wait for ever on a host that has stalled."""
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_SILENCE_SECONDS)
    try:
        yield
    finally:
        socket.setdefaulttimeout(before)


def _finish_unpacking(datasets: Any, root: Path, archive: str, folder: str) -> None:
    """torchvision takes a folder that exists for complete, even if unpacking was interrupted."""
    if (root / archive).exists() and (root / folder).exists() and not (root / _COMPLETE).exists():
        datasets.utils.extract_archive(str(root / archive))
