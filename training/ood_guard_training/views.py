"""Random views, which give valid images and outliers the same mix of file histories.

Without them a network learns how the outliers were resized or compressed, and then rejects valid
images that were saved another way.
"""

import math

import numpy as np
from numpy.random import Generator
from PIL import Image

from ood_guard.images import ImageSource, Pixels, Preprocessing, decode
from ood_guard.renditions import encode, scale

_RESAMPLERS = tuple(Image.Resampling)


def views(
    source: ImageSource, preprocessing: Preprocessing, count: int, area: float, rng: Generator
) -> Pixels:
    """The model's input for the image as given, then for `count - 1` random views of it."""
    picture = decode(source, preprocessing.source_size)
    others = [_random_view(picture, preprocessing, area, rng) for _ in range(count - 1)]
    return np.stack([preprocessing.resize(picture), *others])


def _random_view(
    picture: Image.Image, preprocessing: Preprocessing, area: float, rng: Generator
) -> Pixels:
    """A crop that keeps at least `area`, resized by any resampler, and mostly compressed."""
    kept = np.array(picture.size) * math.sqrt(rng.uniform(area, 1))
    left, top = rng.uniform(0, np.array(picture.size) - kept)
    if min(kept) >= 1:
        picture = picture.crop((left, top, left + kept[0], top + kept[1]))

    side = preprocessing.source_size * 2 ** rng.choice([0, rng.uniform(0, 1.3)])
    factor = min(side / min(picture.size), 4 * side / max(picture.size))
    picture = scale(picture, factor, _RESAMPLERS[rng.integers(len(_RESAMPLERS))])
    codec = rng.choice(["JPEG", "JPEG", "WEBP", ""])
    return preprocessing.pixels(
        encode(picture, codec, int(rng.integers(60, 96))) if codec else picture
    )
