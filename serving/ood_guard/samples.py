"""A data set as the rest of the code sees it, whatever it is stored in."""

import logging
import math
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass

from ood_guard.images import ImageSource

logger = logging.getLogger(__name__)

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

    origin: str
    read: Callable[[], ImageSource]
    label: str | None = None
    split: str | None = None
    row: int | None = None
    """Its place in an array. A million rows share one origin, instead of a name each."""

    @property
    def name(self) -> str:
        return self.origin if self.row is None else f"{self.origin}[{self.row}]"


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


def label_of(value: object) -> str | None:
    """The class that a cell names, or None if it is empty."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    return class_name(value) or None


def first_split(samples: list[Sample], *splits: str) -> list[Sample]:
    """The first of these splits that the data has, or else all of it."""
    for split in splits:
        if part := [sample for sample in samples if sample.split == split]:
            if strays := [sample.name for sample in samples if sample.split is None]:
                message = "Leaving out %d image(s) outside train, val and test, such as %s."
                logger.warning(message, len(strays), strays[0])
            return part
    return samples
