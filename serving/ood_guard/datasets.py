"""`DATA` to samples: folders are read here, tables and arrays in their own modules."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ood_guard.arrays import read_npy, read_npz
from ood_guard.errors import GuardError
from ood_guard.images import is_image
from ood_guard.samples import SPLITS, Sample, class_name
from ood_guard.tables import read_csv, read_parquet

_READERS = {
    ".npz": read_npz,
    ".npy": read_npy,
    ".csv": read_csv,
    ".tsv": read_csv,
    ".parquet": read_parquet,
}
_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}
# Formats that we cannot decode are here too, so that such files are listed as skipped.
_IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".avif", ".heic", ".heif"),
    *(".gif", ".bmp", ".tif", ".tiff", ".svg", ".psd", ".jxl", ".jp2", ".eps", ".ico", ".tga"),
    *(".ppm", ".pgm", ".dcm", ".cr3", ".raf"),
}


def read_dataset(data: str | os.PathLike[str]) -> list[Sample]:
    """The images of a folder, table or array file, or one image, in a fixed order."""
    given = os.path.expanduser(data)  # noqa: PTH111 - Path would respell "./photo.jpg"
    path = Path(given)
    try:
        if not given or not path.exists():
            raise GuardError(f"{given} does not exist. Check the path; this is {Path.cwd()}.")
        if path.is_dir():
            samples = _read_folder(given)
        elif reader := _READERS.get(path.suffix.lower()):
            samples = reader(path)
        else:
            samples = [Sample(given, partial(Path, given))]
    except OSError as error:
        raise GuardError(f"Cannot read {error.filename or given}: {error.strerror}.") from error
    if not samples:
        raise GuardError(f"{given} holds no images. Expected files such as {given}/CLASS/1.jpg.")
    return samples


def _read_folder(root: str) -> list[Sample]:
    files = list(_walk(Path(root), (), frozenset()))
    images = [
        parts
        for parts in files
        if Path(parts[-1]).suffix.lower() in _IMAGE_SUFFIXES or is_image(Path(root, *parts))
    ]
    if shards := [parts for parts in files if parts[-1].lower().endswith(".parquet")]:
        if len(images) <= len(shards):  # A Hugging Face download, perhaps with a cover picture.
            return [sample for parts in shards for sample in read_parquet(Path(root, *parts))]

    folders = {parts[0].lower() for parts in images if len(parts) > 1}
    named = {SPLITS[folder] for folder in folders if folder in SPLITS}
    # A lone "train" among other folders is a class, as in car, plane, train.
    has_splits = bool(named) and (folders <= SPLITS.keys() or ("train" in named and len(named) > 1))

    samples = []
    for parts in images:
        name = os.path.join(root, *parts)  # noqa: PTH118
        split = SPLITS.get(parts[0].lower()) if has_splits else None
        if has_splits and split is None:
            continue
        below = parts[1:] if has_splits else parts
        label = class_name(below[0]) if len(below) > 1 else None
        samples.append(Sample(name, partial(Path, name), label, split))
    return samples


def _walk(
    folder: Path, parts: tuple[str, ...], above: frozenset[Path]
) -> Iterator[tuple[str, ...]]:
    """The visible files below a folder. Links are followed, but not in circles."""
    real = folder.resolve()
    if real in above:
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith(".") or entry.name.lower() in _CLUTTER:
            continue
        if entry.is_dir():
            yield from _walk(Path(entry), (*parts, entry.name), above | {real})
        elif entry.is_file() or entry.is_symlink():
            yield (*parts, entry.name)
