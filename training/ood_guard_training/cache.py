"""Decoded images on disk, so that memory does not grow with the data set."""

import os
from collections.abc import Sequence
from typing import IO

import numpy as np
from numpy.typing import ArrayLike

from ood_guard.calibration import digest
from ood_guard.errors import ImageError
from ood_guard.images import Pixels, Preprocessing
from ood_guard.parallel import parallel_map
from ood_guard.progress import Track
from ood_guard.samples import Sample, Skipped
from ood_guard_training.duplicates import thumbnail
from ood_guard_training.recipe import Recipe
from ood_guard_training.views import views


class ImageCache:
    """The model's input for each view of each image. View 0 is the image as given."""

    def __init__(self, file: IO[bytes], preprocessing: Preprocessing, recipe: Recipe) -> None:
        self.preprocessing = preprocessing
        self.samples: list[Sample] = []
        self.digests: list[int] = []
        self.thumbnails: list[Pixels] = []
        self.skipped: list[Skipped] = []
        self._file = file
        self._recipe = recipe

    def add(self, samples: Sequence[Sample], area: float, what: str, track: Track) -> list[int]:
        """Read the samples, cropping down to `area`. Returns the indices of the readable ones."""
        first = len(self.samples)

        def read(position: int) -> tuple[Pixels, int, Pixels] | ImageError:
            rng = np.random.default_rng([self._recipe.seed, first + position])
            try:
                source = samples[position].read()
                pixels = views(source, self.preprocessing, self._recipe.views, area, rng)
            except ImageError as error:
                return error
            return pixels, digest(pixels[0]), thumbnail(pixels[0])

        if not samples:
            return []
        results = track(parallel_map(read, range(len(samples)), chunk=4), what, len(samples))
        for sample, result in zip(samples, results, strict=True):
            if isinstance(result, ImageError):
                self.skipped.append(Skipped(sample.name, result.message))
            else:
                self._file.write(result[0].tobytes())
                self.samples.append(sample)
                self.digests.append(result[1])
                self.thumbnails.append(result[2])
        self._file.flush()
        return list(range(first, len(self.samples)))

    def read(self, images: ArrayLike, seeds: ArrayLike = 0) -> Pixels:
        """One view of each image, chosen by its seed. Safe to call from several threads."""
        side, count = self.preprocessing.size, self._recipe.views
        places = np.asarray(images) * count + np.asarray(seeds) % count
        pixels = np.empty((len(places), side, side, 3), np.uint8)
        for place, target in zip(places.tolist(), pixels, strict=True):
            os.preadv(self._file.fileno(), [target.data], place * target.nbytes)
        return pixels
