"""Data sets in NumPy files. The images are memory-mapped, never loaded whole."""

import logging
import tempfile
import zipfile
import zlib
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import open_memmap
from numpy.typing import NDArray

from ood_guard.errors import GuardError
from ood_guard.samples import Sample, class_name, label_of

logger = logging.getLogger(__name__)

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
            if "labels" not in found and len(found) > 1:
                logger.warning("%s has no array named 'labels', only %s.", path, found)
            arrays = {
                name: _mapped(archive.extract(f"{name}.npy", scratch))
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
        return _samples(path, {name: _mapped(file) for name, file in files.items()})
    except _FAULTS as error:
        raise _unreadable(path, error) from error


def _mapped(file: str | Path) -> NDArray[Any]:
    return np.asarray(open_memmap(file, mode="r"))


def _unreadable(path: Path, error: Exception) -> GuardError:
    return GuardError(
        f"{path} is damaged or holds Python objects ({error}). "
        "Save it again with plain arrays of numbers or strings."
    )


def _samples(path: Path, arrays: dict[str, NDArray[Any]]) -> list[Sample]:
    images = arrays["images"]
    if images.ndim == 3 and images.shape[2] in (3, 4):
        images = images[None]  # One colour image, not a stack of grey ones three pixels wide.
    if images.ndim == 3 and len(images) == 3 and "labels" not in arrays:
        raise GuardError(
            f"{path} has the shape {images.shape}: one colour image, or three grey ones? "
            "Save one as H x W x 3, or three as 3 x H x W x 1."
        )
    if not (images.ndim == 3 or (images.ndim == 4 and {1, 3, 4} & set(images.shape[1::2]))):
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
        return [label_of(value) for value in values]
    names = dict(enumerate(map(class_name, arrays["classes"].ravel().tolist())))
    if unknown := set(values) - names.keys():
        raise GuardError(
            f"{path} has the label {min(unknown)}, but only {len(names)} classes, counted from 0."
        )
    return [names[value] for value in values]
