"""The data that needs no download: scikit-learn's 8 x 8 digits, and its two photos."""

from functools import partial

import numpy as np
from sklearn.datasets import load_digits, load_sample_images

from ood_guard.samples import Sample


def digit_samples() -> list[Sample]:
    """Every sixth digit is a test image."""
    digits = load_digits()
    images = (digits.images * 255 / 16).round().astype(np.uint8)
    return [
        Sample(
            f"digit {i}", partial(images.__getitem__, i), str(label), "train" if i % 6 else "test"
        )
        for i, label in enumerate(digits.target)
    ]


def photo_samples() -> list[Sample]:
    """Square tiles of a temple and of a flower."""
    side = 96
    tiles = [
        photo[top : top + side, left : left + side]
        for photo in load_sample_images().images
        for top in range(0, photo.shape[0] - side, side // 2)
        for left in range(0, photo.shape[1] - side, side // 2)
    ]
    return [Sample(f"tile {i}", partial(tiles.__getitem__, i)) for i in range(len(tiles))]
