import base64
import io

import numpy as np
from PIL import ExifTags, Image

from ood_guard import pages
from ood_guard.samples import Sample


def shown(source):
    uri = pages.tile(Sample("name", lambda: source)).uri
    return Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2])))


def test_a_thumbnail_is_small_upright_and_without_metadata():
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = 6
    exif[ExifTags.Base.Artist] = "Somebody"
    Image.new("RGB", (800, 400), "red").save(file, "JPEG", exif=exif, comment="Somebody's garden")
    thumbnail = shown(file.getvalue())
    assert thumbnail.size == (80, 160)
    assert b"Somebody" not in thumbnail.fp.getvalue()


def test_a_tiny_image_is_shown_exactly():
    pixels = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    assert np.array_equal(shown(pixels), pixels)


def test_the_source_is_left_as_it_was():
    picture = Image.new("RGB", (400, 400))
    shown(picture)
    assert picture.size == (400, 400)


def test_a_file_that_has_gone_has_no_picture(tmp_path):
    tile = pages.tile(Sample("gone.jpg", lambda: tmp_path / "gone.jpg"), "caption")
    assert tile == pages.Tile(None, "gone.jpg", ("caption",))
