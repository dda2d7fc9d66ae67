"""Data sets in NumPy files. The images are memory-mapped, never loaded whole."""

import logging
import math
import os
import re
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from ood_guard.errors import GuardError
from ood_guard.samples import Sample, class_name, label_of

logger = logging.getLogger(__name__)

_FAULTS = (ValueError, EOFError, zipfile.BadZipFile, zlib.error)
_LABEL_ARRAYS = ("labels", "classes")
_BATCH_NAME = re.compile(r"train_data_batch_\d+\.npz|val_data\.npz")
# Unpacking verifies the checksum, so it is skipped only where a copy would be costly.
_ALWAYS_UNPACKED_BYTES = 64_000_000
# A zip member's header ends with the lengths of its name and extra field, which follow it.
_ZIP_HEADER = struct.Struct("<26xHH")


@dataclass(slots=True, eq=False)
class _Row:
    """Reads one image. It takes a fifth of the memory of a `partial`."""

    images: NDArray[Any]
    index: int

    def __call__(self) -> NDArray[Any]:
        return np.asarray(self.images[self.index])


def array_samples(
    origin: str, images: NDArray[Any], labels: Iterable[str | None], split: str | None = None
) -> list[Sample]:
    return [
        Sample(origin, _Row(images, row), label, split, row) for row, label in enumerate(labels)
    ]


def read_npz(path: Path) -> list[Sample]:
    """An archive of `images` and, optionally, `labels` and `classes`, or an ImageNet batch."""
    try:
        with zipfile.ZipFile(path) as archive:
            found = [name.removesuffix(".npy") for name in archive.namelist()]
            arrays = {name: _member(path, archive, name) for name in _LABEL_ARRAYS if name in found}
            if "images" in found:
                images = _member(path, archive, "images")
            elif "data" in found and (side := _side(rows := _member(path, archive, "data"))):
                images = rows.reshape(len(rows), 3, side, side).transpose(0, 2, 3, 1)
            else:
                raise GuardError(
                    f"{path} has no array named 'images', only {found}. "
                    "Save it with np.savez(path, images=..., labels=...)."
                )
    except _FAULTS as error:
        raise _unreadable(path, error) from error
    if "labels" not in found and len(found) > 1:
        logger.warning("%s has no array named 'labels', only %s.", path, found)
    split = path.name.partition("_")[0] if is_batch(path.name) else None
    return _samples(path, arrays | {"images": images}, split)


def is_batch(name: str) -> bool:
    """Whether a file is named like those of Downsampled ImageNet (Chrabaszcz et al., 2017)."""
    return _BATCH_NAME.fullmatch(name) is not None


def read_batches(*paths: Path) -> list[Sample]:
    """Downsampled ImageNet's files, with batch 2 before batch 10 and the validation set last."""
    ordered = sorted(
        paths, key=lambda path: (path.name.startswith("val"), len(path.name), path.name)
    )
    return [sample for path in ordered for sample in read_npz(path)]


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
    return np.asarray(npy.open_memmap(file, mode="r"))


def _member(path: Path, archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
    member = archive.getinfo(f"{name}.npy")
    if member.compress_type == zipfile.ZIP_STORED and member.file_size > _ALWAYS_UNPACKED_BYTES:
        return _mapped_in_place(path, member)
    with tempfile.TemporaryDirectory() as scratch:
        return _mapped(archive.extract(member, scratch))


def _mapped_in_place(path: Path, member: zipfile.ZipInfo) -> NDArray[Any]:
    with path.open("rb") as file:
        file.seek(member.header_offset)
        lengths = _ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size))
        end = file.seek(sum(lengths), os.SEEK_CUR) + member.file_size
        is_short = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0
        shape, is_fortran, dtype = read_header(file)
        if dtype.hasobject or file.tell() + math.prod(shape) * dtype.itemsize > end:
            raise ValueError(f"{member.filename} is not a whole array of numbers")
        order: Literal["C", "F"] = "F" if is_fortran else "C"
        return np.asarray(np.memmap(file, dtype, "r", file.tell(), shape, order))


def _side(rows: NDArray[Any]) -> int | None:
    """The side of the images, if each row can be a square's red, green and blue planes."""
    if rows.ndim != 2 or rows.dtype != np.uint8:
        return None
    side = math.isqrt(rows.shape[1] // 3)
    return side if 3 * side * side == rows.shape[1] else None


def _unreadable(path: Path, error: Exception) -> GuardError:
    return GuardError(
        f"{path} is damaged or holds Python objects ({error}). "
        "Save it again with plain arrays of numbers or strings."
    )


def _samples(path: Path, arrays: dict[str, NDArray[Any]], split: str | None = None) -> list[Sample]:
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
    return array_samples(str(path), images, labels, split)


def _labels(path: Path, arrays: dict[str, NDArray[Any]], count: int) -> list[str | None]:
    labels = arrays["labels"]
    if labels.shape not in ((count,), (count, 1)):
        raise GuardError(
            f"{path} has {count} images but labels of shape {labels.shape}. Give one label each."
        )
    values = labels.ravel().tolist()
    if "classes" not in arrays or labels.dtype.kind in "SU":
        return list(map(cache(label_of), values))  # The rows of a class share one string.
    names = dict(enumerate(map(class_name, arrays["classes"].ravel().tolist())))
    if unknown := set(values) - names.keys():
        raise GuardError(
            f"{path} has the label {min(unknown)}, but only {len(names)} classes, counted from 0."
        )
    return [names[value] for value in values]
