"""A short hash by which two runs can be told to have had the same data."""

import hashlib
from pathlib import Path

import numpy as np

from ood_guard.parallel import parallel_map
from ood_guard.samples import Sample
from ood_guard_training.job import Job


def fingerprint(job: Job) -> str:
    """Changes with the images, their labels and their parts, but not with their names or order."""
    total = hashlib.sha256()
    for samples in (job.valid, job.pool, job.known):
        total.update(b"".join(sorted(parallel_map(_hash, samples, chunk=64))) + b"|")
    return total.hexdigest()[:16]


def _hash(sample: Sample) -> bytes:
    source = sample.read()
    try:
        content = source.read_bytes() if isinstance(source, Path) else np.asarray(source).tobytes()
    except OSError:
        content = b""
    return hashlib.sha256(ascii((sample.label, sample.split)).encode() + content).digest()
