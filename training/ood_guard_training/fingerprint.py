"""Short hashes by which two runs can be told to have had the same data."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ood_guard.parallel import parallel_map
from ood_guard.paths import expand_home
from ood_guard.samples import Sample
from ood_guard_training.recipe import Recipe


class Fingerprint(NamedTuple):
    content: str
    """Changes with the images, their labels and their parts, but not with their names or order."""
    order: str
    """Changes with their order too."""


def fingerprint(*sets: Sequence[Sample]) -> Fingerprint:
    content, order = hashlib.sha256(), hashlib.sha256()
    for samples in sets:
        hashes = list(parallel_map(_hash, samples, chunk=64))
        content.update(b"".join(sorted(hashes)) + b"|")
        order.update(b"".join(hashes) + b"|")
    return Fingerprint(content.hexdigest()[:16], order.hexdigest()[:16])


def settings_of(recipe: Recipe, *sets: Sequence[Sample]) -> dict[str, Any]:
    """What a run must share with another to go on from its checkpoints."""
    content, order = fingerprint(*sets)
    return recipe.model_dump() | {
        "data_fingerprint": content,
        "image_order": order,  # A checkpoint knows images by their place.
        "weights_fingerprint": _weights_fingerprint(recipe.weights),
    }


def _weights_fingerprint(weights: str | None) -> str | None:
    """A checkpoint is often saved over by a later one."""
    if not weights or not (path := Path(expand_home(weights))).is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _hash(sample: Sample) -> bytes:
    source = sample.read()
    try:
        content = source.read_bytes() if isinstance(source, Path) else np.asarray(source).tobytes()
    except OSError:
        content = b""
    return hashlib.sha256(ascii((sample.label, sample.split)).encode() + content).digest()
