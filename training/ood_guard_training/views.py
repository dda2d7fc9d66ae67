"""Random views, which give valid images and outliers the same mix of file histories.

Without them a network learns how the outliers were resized or compressed, and then rejects valid
images that were saved another way.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageFilter

from ood_guard.images import Pixels, Preprocessing
from ood_guard.renditions import encode, scale
from ood_guard_training.recipe import Areas, Recipe, Variation

_RESAMPLERS = tuple(Image.Resampling)
_BLURRED = 0.6


@dataclass(frozen=True)
class Viewer:
    preprocessing: Preprocessing
    recipe: Recipe
    detail: int
    """The side of a typical valid image, up to the input's.

    Where that is less, views are made at this size and then enlarged, as valid images are.
    Otherwise outliers would be the sharp ones, and any small picture would pass.
    """

    def views(
        self, picture: Image.Image, as_given: Pixels, how: Variation, rng: Generator
    ) -> Pixels:
        """The model's input for the picture as given, then for the recipe's random views."""
        small = self.detail < self.preprocessing.size
        at = Preprocessing(size=self.detail) if small else self.preprocessing
        others = [
            _random_view(_crop(picture, how.areas, rng), at, self.recipe.history, rng)
            for _ in range(self.recipe.views - 1)
        ]
        others = [_blur(view, how.blur, rng) for view in others]
        if not small:
            return np.stack([as_given, *others])
        first = self.preprocessing.pixels(at.resize(picture)) if how.from_pool else as_given
        return np.stack([first, *map(self.preprocessing.pixels, others)])


def _blur(pixels: Pixels, most: float, rng: Generator) -> Pixels:
    if not most or rng.random() >= _BLURRED:
        return pixels
    gaussian = ImageFilter.GaussianBlur(most * math.sqrt(rng.random()))
    return np.asarray(Image.fromarray(pixels).filter(gaussian))


def _crop(picture: Image.Image, areas: Areas, rng: Generator) -> Image.Image:
    kept = np.array(picture.size) * math.sqrt(rng.uniform(*areas))
    left, top = rng.uniform(0, np.array(picture.size) - kept)
    return picture.crop((left, top, left + kept[0], top + kept[1])) if min(kept) >= 1 else picture


def _random_view(
    picture: Image.Image, preprocessing: Preprocessing, history: float, rng: Generator
) -> Pixels:
    """Resized by any resampler. With a history, maybe to a larger size, and mostly compressed."""
    plain = history < 1 and rng.random() >= history
    side = preprocessing.source_size * (1 if plain else 2 ** rng.choice([0, rng.uniform(0, 1.3)]))
    factor = min(side / min(picture.size), 4 * side / max(picture.size))
    picture = scale(picture, factor, _RESAMPLERS[rng.integers(len(_RESAMPLERS))])
    codec = "" if plain else rng.choice(["JPEG", "JPEG", "WEBP", ""])
    return preprocessing.pixels(
        encode(picture, codec, int(rng.integers(60, 96))) if codec else picture
    )
