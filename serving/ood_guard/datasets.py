"""`DATA` to samples: folders are read here, tables and arrays in their own modules."""

import logging
import os
import unicodedata
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from functools import cache, partial
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path

from ood_guard.arrays import is_batch, read_batches, read_npy, read_npz
from ood_guard.errors import GuardError
from ood_guard.images import is_image
from ood_guard.paths import exists, expand_home
from ood_guard.samples import SPLITS, Sample, class_name
from ood_guard.tables import read_csv, read_parquet

logger = logging.getLogger(__name__)

_READERS: dict[str, Callable[[Path], list[Sample]]] = {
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
    """The images of a folder, table, array file or standard set, or one image, in fixed order."""
    given = expand_home(data)
    path = Path(given)
    try:
        if is_standard_set(given):
            samples: list[Sample] = _standard_sets()[given].load()()
        elif not given or not exists(path):
            raise _missing(given)
        elif path.is_dir():
            samples = _read_folder(given)
        elif reader := _READERS.get(path.suffix.lower()):
            samples = reader(path)
        else:
            samples = [Sample(given, partial(Path, given))]
    except OSError as error:
        reason = error.strerror or error
        raise GuardError(f"Cannot read {error.filename or given}: {reason}.") from error
    if not samples:
        hint = f" Expected files such as {path / 'CLASS' / '1.jpg'}." if path.is_dir() else ""
        raise GuardError(f"{given} holds no images.{hint}")
    _note_lookalikes({sample.label for sample in samples if sample.label})
    return samples


def is_standard_set(data: str) -> bool:
    """Whether this is a name such as "cifar10". A file or folder of that name comes first."""
    return not os.path.lexists(data) and data in _standard_sets().names


@cache
def _standard_sets() -> EntryPoints:
    """Training supplies them. Listing them imports nothing."""
    return entry_points(group="ood_guard.datasets")


def _missing(given: str) -> GuardError:
    close = get_close_matches(given.lower(), _standard_sets().names - {given}, n=1, cutoff=0.85)
    hint = f" For the standard set, write {close[0]}." if close else ""
    return GuardError(f"{given} does not exist. Check the path; this is {Path.cwd()}.{hint}")


def _note_lookalikes(labels: set[str]) -> None:
    first: dict[str, str] = {}
    for label in sorted(labels):
        plain = unicodedata.normalize("NFKC", label).casefold().strip(" .")
        if first.setdefault(plain, label) != label:
            logger.warning("%r and %r count as different classes.", first[plain], label)


def _read_folder(root: str) -> list[Sample]:
    files = list(_walk(Path(root), (), frozenset()))
    images = [
        parts
        for parts in files
        if Path(parts[-1]).suffix.lower() in _IMAGE_SUFFIXES or is_image(Path(root, *parts))
    ]
    tables = [Path(root, *parts) for parts in files if parts[-1].lower().endswith(".parquet")]
    batches = [Path(root, *parts) for parts in files if is_batch(parts[-1])]
    for kind, shards, read in ("Parquet", tables, read_parquet), (".npz", batches, read_batches):
        # A download may have a cover picture, and a folder of photos a table of notes.
        if shards and len(images) <= len(shards):
            if images:
                message = "Reading the %s files in %s, not the %d image file(s) beside them."
                logger.warning(message, kind, root, len(images))
            return read(*shards)
        if shards:
            message = "Reading the image files in %s, not the %s files beside them."
            logger.warning(message, root, kind)

    has_splits = _has_splits(root, images)
    samples = []
    for parts in images:
        name = os.path.join(root, *parts)  # noqa: PTH118
        folders, split = parts[:-1], None
        if has_splits:
            split = SPLITS.get(parts[0].lower())
            folders = folders[1:] if split else ()
        label = class_name(folders[0]) if folders else None
        samples.append(Sample(name, partial(Path, name), label, split))
    return samples


def _has_splits(root: str, images: list[tuple[str, ...]]) -> bool:
    """Whether the top folders are splits. A lone "train" may be a class: car, plane, train."""
    folders = {parts[0] for parts in images if len(parts) > 1}
    named = {folder for folder in folders if folder.lower() in SPLITS}
    if named and (named == folders or len({SPLITS[folder.lower()] for folder in named}) > 1):
        return True
    for folder in named - {parts[0] for parts in images if len(parts) == 2}:
        message = "Taking %s for a class. If it is a split, give that folder as the data."
        logger.warning(message, Path(root, folder))
    return False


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
