"""Data sets in NumPy files. The images are memory-mapped, never loaded whole."""

import tempfile
import zipfile
import zlib
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ood_guard.errors import GuardError
from ood_guard.samples import Sample, class_name

_FAULTS = (ValueError, EOFError, zipfile.BadZipFile, zlib.error)
_LABEL_ARRAYS = ("labels", "classes")


def read_npz(path: Path) -> list[Sample]:
    """An archive of `images` and, optionally, `labels` and `classes`."""
    try:
        with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as scratch:
            found = [name.removesuffix(".npy") for name in archive.namelist()]
            if "images" not in found:
                raise GuardError(
                    f"{path} has no array named 'images', only {found}. "
                    "Save it with np.savez(path, images=..., labels=...)."
                )
            arrays = {
                name: np.load(archive.extract(f"{name}.npy", scratch), mmap_mode="r")
                for name in ("images", *_LABEL_ARRAYS)
                if name in found
            }
    except _FAULTS as error:
        raise _unreadable(path, error) from error
    return _samples(path, arrays)


def read_npy(path: Path) -> list[Sample]:
    """An array of images. `images.npy` takes its labels from `labels.npy` and `classes.npy`."""
    files = {"images": path}
    if path.stem == "images":
        files |= {name: file for name in _LABEL_ARRAYS if (file := path.with_stem(name)).exists()}
    try:
        return _samples(path, {name: np.load(file, mmap_mode="r") for name, file in files.items()})
    except _FAULTS as error:
        raise _unreadable(path, error) from error


def _unreadable(path: Path, error: Exception) -> GuardError:
    return GuardError(
        f"{path} is damaged or holds Python objects ({error}). "
        "Save it again with plain arrays of numbers or strings."
    )


def _samples(path: Path, arrays: dict[str, NDArray[Any]]) -> list[Sample]:
    images = np.asarray(arrays["images"])
    if images.ndim == 3 and images.shape[2] in (3, 4):
        images = images[None]  # One colour image, not a stack of grey ones three pixels wide.
    if images.ndim not in (3, 4):
        raise GuardError(f"{path} has images of shape {images.shape}; expected N x H x W x 3.")
    labels = _labels(path, arrays, len(images)) if "labels" in arrays else [None] * len(images)
    return [
        Sample(f"{path}[{index}]", partial(images.__getitem__, index), label)
        for index, label in enumerate(labels)
    ]


def _labels(path: Path, arrays: dict[str, NDArray[Any]], count: int) -> list[str | None]:
    labels = arrays["labels"]
    if labels.shape not in ((count,), (count, 1)):
        raise GuardError(
            f"{path} has {count} images but labels of shape {labels.shape}. Give one label each."
        )
    values = labels.ravel().tolist()
    if "classes" not in arrays or labels.dtype.kind in "SU":
        return [class_name(value) for value in values]
    names = dict(enumerate(map(class_name, arrays["classes"].ravel().tolist())))
    if unknown := set(values) - names.keys():
        raise GuardError(
            f"{path} has the label {min(unknown)}, but only {len(names)} classes, counted from 0."
        )
    return [names[value] for value in values]
