"""Random views, which give valid images and outliers the same mix of file histories.

Without them a network learns how the outliers were resized or compressed, and then rejects valid
images that were saved another way.
"""

import math

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageFilter

from ood_guard.images import ImageSource, Pixels, Preprocessing, decode
from ood_guard.renditions import encode, scale
from ood_guard_training.recipe import Areas, Recipe, Variation

_RESAMPLERS = tuple(Image.Resampling)
_BLURRED = 0.6


def views(
    source: ImageSource,
    preprocessing: Preprocessing,
    recipe: Recipe,
    how: Variation,
    rng: Generator,
) -> Pixels:
    """The model's input for the image as given, then for the recipe's random views of it."""
    picture = decode(source, preprocessing.source_size)
    others = [
        _random_view(_crop(picture, how.areas, rng), preprocessing, recipe.history, rng)
        for _ in range(recipe.views - 1)
    ]
    return np.stack([preprocessing.resize(picture), *(_blur(v, how.blur, rng) for v in others)])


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
