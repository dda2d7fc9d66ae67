"""The ordinary things that happen to a photo on its way to a server."""

import io
import math

import numpy as np
from PIL import Image

from ood_guard.images import ImageSource, Pixels, Preprocessing, decode

RENDITIONS = ("as_given", "jpeg_85", "webp_80", "enlarged", "reduced")

_WEBP_MAX_SIDE = 16383


def renditions(source: ImageSource, preprocessing: Preprocessing) -> Pixels:
    """The model's input for each of `RENDITIONS` of an image, stacked in that order."""
    picture = working_copy(source, preprocessing)
    versions = (
        source,
        encode(picture, "JPEG", 85),
        encode(picture, "WEBP", 80),
        scale(picture, 2, Image.Resampling.BICUBIC),
        scale(picture, min(1, preprocessing.size / min(picture.size)), Image.Resampling.LANCZOS),
    )
    return np.stack([preprocessing.pixels(version) for version in versions])


def working_copy(source: ImageSource, preprocessing: Preprocessing) -> Image.Image:
    """The picture, cut down to about a megapixel if the model's input is far smaller than that.

    Re-encoding 12 megapixels takes seconds. Its traces would be fainter at the model's input than
    those in the smaller copy are, so the copy is the harder test.
    """
    side = max(1024, 4 * preprocessing.source_size)
    picture = decode(source, side)
    factor = min(side / math.sqrt(math.prod(picture.size)), _WEBP_MAX_SIDE / max(picture.size))
    return scale(picture, factor, Image.Resampling.LANCZOS) if factor < 1 else picture


def scale(picture: Image.Image, factor: float, resampler: Image.Resampling) -> Image.Image:
    width, height = (max(1, round(side * factor)) for side in picture.size)
    return picture.resize((width, height), resampler)


def encode(picture: Image.Image, codec: str, quality: int) -> bytes:
    file = io.BytesIO()
    picture.save(file, codec, quality=quality)
    return file.getvalue()
