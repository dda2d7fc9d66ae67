"""Decoded images on disk, so that memory does not grow with the data set."""

import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import IO

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ood_guard.calibration import digest
from ood_guard.errors import ImageError
from ood_guard.images import ImageSource, Pixels, decode
from ood_guard.parallel import parallel_map
from ood_guard.progress import Track
from ood_guard.samples import Sample, Skipped
from ood_guard_training.duplicates import THUMBNAIL_SHAPE, thumbnail
from ood_guard_training.recipe import Variation
from ood_guard_training.views import Viewer
from ood_guard_training.workers import processes

# For fewer images than this, starting processes takes longer than it saves.
_MANY = 4000


class ImageCache:
    """The model's input for each view of each image. View 0 is the image as given.

    An image's record holds its views and then its thumbnail.
    """

    def __init__(self, file: IO[bytes], viewer: Viewer) -> None:
        self.preprocessing = viewer.preprocessing
        self.samples: list[Sample] = []
        self.digests: list[int] = []
        self.skipped: list[Skipped] = []
        self._file = file
        self.viewer = viewer
        self._shape = (self.preprocessing.size, self.preprocessing.size, 3)
        self._record = viewer.recipe.views * math.prod(self._shape) + math.prod(THUMBNAIL_SHAPE)

    def add(self, samples: Sequence[Sample], how: Variation, what: str, track: Track) -> list[int]:
        """Read the samples and make their views. Returns the indices of the readable ones."""
        if not samples:
            return []
        first = len(self.samples)
        results = parallel_map(
            partial(_record, self.viewer, how),
            # A sample would take its whole data set along to another process.
            enumerate((sample.read() for sample in samples), first),
            chunk=8 if self.preprocessing.size > 64 else 64,
            workers=processes if len(samples) >= _MANY else ThreadPoolExecutor,
        )
        for sample, result in zip(samples, track(results, what, len(samples)), strict=True):
            if isinstance(result, ImageError):
                self.skipped.append(Skipped(sample.name, result.message))
            else:
                self._file.write(result[0])
                self.samples.append(sample)
                self.digests.append(result[1])
        self._file.flush()
        return list(range(first, len(self.samples)))

    def read(self, images: ArrayLike, seeds: ArrayLike = 0) -> Pixels:
        """One view of each image, chosen by its seed. Safe to call from several threads."""
        within = np.asarray(seeds) % self.viewer.recipe.views * math.prod(self._shape)
        return self._read(np.asarray(images) * self._record + within, self._shape)

    def thumbnails(self, images: ArrayLike) -> Pixels:
        ends = (np.asarray(images) + 1) * self._record
        return self._read(ends - math.prod(THUMBNAIL_SHAPE), THUMBNAIL_SHAPE)

    def _read(self, offsets: NDArray[np.int64], shape: tuple[int, ...]) -> Pixels:
        pixels = np.empty((len(offsets), *shape), np.uint8)
        for offset, target in zip(offsets.tolist(), pixels, strict=True):
            os.preadv(self._file.fileno(), [target.data], offset)
        return pixels


def _record(
    viewer: Viewer, how: Variation, numbered: tuple[int, ImageSource]
) -> tuple[bytes, int] | ImageError:
    number, source = numbered
    try:
        picture = decode(source, viewer.preprocessing.source_size)
    except ImageError as error:
        return error
    as_given = viewer.preprocessing.resize(picture)
    rng = np.random.default_rng([viewer.recipe.seed, number])
    views = viewer.views(picture, as_given, how, rng)
    return views.tobytes() + thumbnail(as_given).tobytes(), digest(as_given)
