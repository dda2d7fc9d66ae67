"""Decoded images on disk, so that memory does not grow with the data set."""

import math
import os
from collections.abc import Sequence
from typing import IO

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ood_guard.calibration import digest
from ood_guard.errors import ImageError
from ood_guard.images import Pixels, Preprocessing
from ood_guard.parallel import parallel_map
from ood_guard.progress import Track
from ood_guard.samples import Sample, Skipped
from ood_guard_training.duplicates import THUMBNAIL_SHAPE, thumbnail
from ood_guard_training.recipe import Recipe, Variation
from ood_guard_training.views import views


class ImageCache:
    """The model's input for each view of each image. View 0 is the image as given.

    An image's record holds its views and then its thumbnail.
    """

    def __init__(self, file: IO[bytes], preprocessing: Preprocessing, recipe: Recipe) -> None:
        self.preprocessing = preprocessing
        self.samples: list[Sample] = []
        self.digests: list[int] = []
        self.skipped: list[Skipped] = []
        self._file = file
        self._recipe = recipe
        self._shape = (preprocessing.size, preprocessing.size, 3)
        self._record = recipe.views * math.prod(self._shape) + math.prod(THUMBNAIL_SHAPE)

    def add(self, samples: Sequence[Sample], how: Variation, what: str, track: Track) -> list[int]:
        """Read the samples and make their views. Returns the indices of the readable ones."""
        first = len(self.samples)

        def read(position: int) -> tuple[bytes, int] | ImageError:
            rng = np.random.default_rng([self._recipe.seed, first + position])
            try:
                source = samples[position].read()
                pixels = views(source, self.preprocessing, self._recipe, how, rng)
            except ImageError as error:
                return error
            return pixels.tobytes() + thumbnail(pixels[0]).tobytes(), digest(pixels[0])

        if not samples:
            return []
        chunk = 4 if self.preprocessing.size > 64 else 64
        results = track(parallel_map(read, range(len(samples)), chunk), what, len(samples))
        for sample, result in zip(samples, results, strict=True):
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
        within = np.asarray(seeds) % self._recipe.views * math.prod(self._shape)
        return self._read(np.asarray(images) * self._record + within, self._shape)

    def thumbnails(self, images: ArrayLike) -> Pixels:
        ends = (np.asarray(images) + 1) * self._record
        return self._read(ends - math.prod(THUMBNAIL_SHAPE), THUMBNAIL_SHAPE)

    def _read(self, offsets: NDArray[np.int64], shape: tuple[int, ...]) -> Pixels:
        pixels = np.empty((len(offsets), *shape), np.uint8)
        for offset, target in zip(offsets.tolist(), pixels, strict=True):
            os.preadv(self._file.fileno(), [target.data], offset)
        return pixels
