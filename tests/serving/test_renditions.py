import io

import numpy as np
import pytest
from PIL import ExifTags, Image

from ood_guard.images import Preprocessing
from ood_guard.renditions import RENDITIONS, encode, renditions, scale, working_copy

BLOCKS = Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 8, 3), dtype=np.uint8))
PHOTO = BLOCKS.resize((128, 96), Image.Resampling.BICUBIC)
SMALL = Preprocessing(size=32)


def gaps(stack, pixels):
    return np.abs(stack.astype(float) - pixels).mean(axis=(1, 2, 3))


def test_the_first_is_what_is_served_and_the_others_differ_a_little():
    stack = renditions(PHOTO, SMALL)
    assert len({pixels.tobytes() for pixels in stack}) == len(RENDITIONS)
    as_given, *others = gaps(stack, SMALL.pixels(PHOTO))
    assert as_given == 0
    assert max(others) < 5


@pytest.mark.parametrize(("name", "codec", "quality"), [("jpeg", "JPEG", 85), ("webp", "WEBP", 80)])
def test_a_rendition_is_what_a_client_would_send(name, codec, quality):
    file = io.BytesIO()
    PHOTO.save(file, codec, quality=quality)
    rendition = renditions(PHOTO, SMALL)[RENDITIONS.index(f"{name}_{quality}")]
    assert (rendition == SMALL.pixels(file.getvalue())).all()


@pytest.mark.parametrize("codec", ["JPEG", "PNG"])
def test_no_rendition_of_a_rotated_photo_is_rotated_again(codec):
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = 6
    PHOTO.transpose(Image.Transpose.ROTATE_90).save(file, codec, exif=exif)
    assert gaps(renditions(file.getvalue(), SMALL), SMALL.pixels(PHOTO)).max() < 6


def test_a_tiny_image_is_not_enlarged_by_reducing():
    stack = renditions(BLOCKS, SMALL)
    assert (stack[RENDITIONS.index("reduced")] == stack[0]).all()


@pytest.mark.parametrize("size", [(1, 1), (1, 70_000), (20_000, 2)])
def test_any_shape_has_all_renditions(size):
    assert gaps(renditions(Image.new("RGB", size, (200, 100, 50)), SMALL), [200, 100, 50]).max() < 3


def test_only_large_photos_are_cut_down():
    assert working_copy(PHOTO, SMALL).size == PHOTO.size
    large = encode(Image.new("RGB", (4096, 1024)), "JPEG", 85)
    assert working_copy(large, SMALL).size == (2048, 512)
    assert working_copy(large, Preprocessing(size=512)).size == (4096, 1024)


def test_scaling_leaves_at_least_a_pixel():
    assert scale(Image.new("RGB", (100, 2)), 0.1, Image.Resampling.BOX).size == (10, 1)
