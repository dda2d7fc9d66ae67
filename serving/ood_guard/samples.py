"""A data set as the rest of the code sees it, whatever it is stored in."""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass

from ood_guard.images import ImageSource

SPLITS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


@dataclass(frozen=True, slots=True)
class Sample:
    """One image, not yet read."""

    name: str
    read: Callable[[], ImageSource]
    label: str | None = None
    split: str | None = None


@dataclass(frozen=True)
class Skipped:
    """An image that played no part, and why."""

    name: str
    reason: str


def class_name(value: object) -> str:
    """One spelling for a label, since macOS stores "é" as two characters and Linux as one."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    raw = value if isinstance(value, bytes) else str(value).encode(errors="surrogateescape")
    return unicodedata.normalize("NFC", raw.decode(errors="backslashreplace"))


def first_split(samples: list[Sample], *splits: str) -> list[Sample]:
    """The first of these splits that the data has, or else all of it."""
    for split in splits:
        if part := [sample for sample in samples if sample.split == split]:
            return part
    return samples
