import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from ood_guard import images
from ood_guard.errors import ImageError
from ood_guard.images import FORMATS, Preprocessing, decode, is_image

pillow_heif.register_heif_opener()
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:PIL.TiffImagePlugin")

BLOCKS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), dtype=np.uint8)
PHOTO = Image.fromarray(BLOCKS).resize((64, 48), Image.Resampling.BICUBIC)
ENCODINGS = {
    "jpeg": {"format": "JPEG"},
    "progressive": {"format": "JPEG", "progressive": True},
    "png": {"format": "PNG"},
    "webp": {"format": "WEBP"},
    "lossless": {"format": "WEBP", "lossless": True},
    "avif": {"format": "AVIF", "speed": 10},
    "heic": {"format": "HEIF"},
    "tiff": {"format": "TIFF"},
    "lzw": {"format": "TIFF", "compression": "tiff_lzw"},
    "gif": {"format": "GIF"},
    "bmp": {"format": "BMP"},
}
# How a camera stores an upright picture under each orientation, from the EXIF standard.
STORED = {
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a),
    7: lambda a: a[::-1, ::-1].swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def saved(picture, **options):
    file = io.BytesIO()
    picture.save(file, **options)
    return file.getvalue()


def gap(one, other):
    one, other = np.asarray(one, dtype=float), np.asarray(other, dtype=float)
    assert one.shape == other.shape
    return np.abs(one - other).mean()


def failure(source):
    with pytest.raises(ImageError) as caught:
        decode(source)
    return caught.value


def test_every_sample_file_decodes(shared_data):
    files = [f for f in (shared_data / "formats").glob("*/*") if "LICENSE" not in f.name]
    files = [file for file in files if file.suffix != ".README"]
    assert len(files) > 150
    for file in files:
        assert is_image(file), file
        pixels = Preprocessing(size=32).pixels(file)
        assert (pixels.shape, pixels.dtype) == ((32, 32, 3), np.uint8), file


def test_one_photo_saved_many_ways_agrees(shared_data):
    folder = shared_data / "formats" / "generated"
    reference = decode(folder / "reference.png")
    for name in ("lossless.webp", "lzw.tif", "rgb.bmp"):
        assert gap(decode(folder / name), reference) == 0
    for name in ("cmyk.jpg", "palette.gif", "progressive.jpg"):
        assert gap(decode(folder / name), reference) < 2
    assert gap(decode(folder / "gray.jpg"), reference.convert("L").convert("RGB")) < 2


def test_camera_orientations_agree(shared_data):
    files = sorted((shared_data / "formats" / "exif_orientation").glob("*.jpg"))
    upright, *others = map(Preprocessing(size=64).pixels, files)
    assert len(others) == 7
    assert max(gap(pixels, upright) for pixels in others) < 1.5  # Each shows its own number.


@pytest.mark.parametrize("encoding", [name for name in ENCODINGS if name not in ("gif", "bmp")])
def test_orientation_is_applied_exactly_once(encoding):
    for orientation, store in STORED.items():
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        stored = Image.fromarray(store(np.asarray(PHOTO)))
        file = saved(stored, exif=exif.tobytes(), **ENCODINGS[encoding])
        picture, opened = decode(file), Image.open(io.BytesIO(file))
        assert gap(picture, PHOTO) < 10, orientation
        for again in (opened, opened, picture, picture.copy()):
            assert gap(decode(again), picture) == 0, orientation


def test_broken_exif_leaves_the_photo_as_stored():
    assert gap(decode(saved(PHOTO, format="PNG", exif=b"Exif\0\0nonsense")), PHOTO) == 0


@pytest.mark.parametrize("codec", ["GIF", "PNG", "WEBP", "TIFF", "MPO"])
def test_the_first_of_several_pictures_counts(codec):
    red, blue = (Image.new("RGB", (16, 16), colour) for colour in ("red", "blue"))
    assert gap(decode(saved(red, format=codec, save_all=True, append_images=[blue])), red) < 2


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_cut_off_file_is_an_error(encoding):
    file = saved(PHOTO, **ENCODINGS[encoding])
    for length in np.linspace(16, len(file) - 30, 25, dtype=int):
        assert failure(file[:length]).code == "damaged_image", length


def test_a_cut_off_jpeg_is_an_error_at_reduced_size_too():
    file = saved(PHOTO.resize((640, 480)), format="JPEG", progressive=True)
    with pytest.raises(ImageError, match="cut off"):
        Preprocessing(size=32).pixels(file[:-100])


@pytest.mark.parametrize(
    "codec", ["DDS", "DIB", "EPS", "ICO", "JPEG2000", "PCX", "PPM", "QOI", "SGI", "TGA"]
)
def test_other_decoders_are_not_reached(codec, tmp_path, monkeypatch):
    file = tmp_path / "photo.jpg"
    file.write_bytes(saved(PHOTO, format=codec))
    assert Image.open(io.BytesIO(file.read_bytes())).format == codec
    reached = []
    for name in Image.OPEN.keys() - FORMATS:
        monkeypatch.setitem(Image.OPEN, name, (lambda *_, name=name: reached.append(name), None))
    assert failure(file).code == "not_an_image"
    assert not is_image(file)
    assert reached == []


@pytest.mark.parametrize("body", [b"", b"hello", b'{"image": 1}', b"<svg/>"])
def test_what_is_no_image_is_a_bad_request(body):
    error = failure(body)
    assert (error.code, error.status) == ("not_an_image", 400)


def test_a_file_that_cannot_be_read_gives_the_cause(tmp_path):
    assert "No such file" in failure(tmp_path / "gone.jpg").message
    assert failure(tmp_path).code == "unreadable_file"


def test_other_types_are_a_programming_error():
    with pytest.raises(TypeError, match="path, bytes"):
        decode(None)


def claiming(codec, width, height):
    """A small file whose header gives this size. Decoding would find it cut off."""
    file = bytearray(saved(PHOTO, format=codec))
    if codec == "PNG":
        file[16:24] = struct.pack(">II", width, height)
        file[29:33] = struct.pack(">I", zlib.crc32(file[12:29]))
    elif codec == "JPEG":
        struct.pack_into(">HH", file, file.index(b"\xff\xc0") + 5, height, width)
    else:
        struct.pack_into(*{"GIF": ("<HH", file, 6), "BMP": ("<II", file, 18)}[codec], width, height)
    return bytes(file)


@pytest.mark.parametrize("codec", ["PNG", "JPEG", "GIF", "BMP"])
@pytest.mark.parametrize("size", [(12_000, 10_001), (60_000, 60_000)])
def test_more_than_120_megapixels_is_refused_from_the_header(codec, size):
    with pytest.raises(ImageError, match="more than 120 megapixels") as caught:
        Preprocessing(size=32).pixels(claiming(codec, *size))
    assert caught.value.status == 413


@pytest.mark.filterwarnings("error")
def test_exactly_120_megapixels_is_decoded():
    assert failure(claiming("PNG", 12_000, 10_000)).code == "damaged_image"


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_the_limit_is_ours_in_every_format_and_precedes_decoding(encoding, monkeypatch):
    picture = PHOTO.resize((128, 128))
    file = saved(picture, **ENCODINGS[encoding])
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10_000)
    monkeypatch.setattr(images, "MAX_PIXELS", 128 * 128)
    monkeypatch.setattr(images, "_prepare_pillow", images._prepare_pillow.__wrapped__)
    assert gap(decode(file), picture) < 10

    monkeypatch.setattr(images, "MAX_PIXELS", 128 * 128 - 1)
    opened = Image.open(io.BytesIO(file))
    monkeypatch.setattr(type(opened), "load", lambda _: pytest.fail("decoded"))
    for source in (file, opened, np.asarray(picture)):
        assert failure(source).code == "too_many_pixels"


@settings(max_examples=40)
@given(
    short=st.integers(1, 4),
    long=st.integers(1, 100_000),
    tall=st.booleans(),
    crop=st.sampled_from([None, 0.875, 1.0]),
)
def test_any_aspect_ratio_keeps_its_colour(short, long, tall, crop):
    picture = Image.new("RGB", (short, long) if tall else (long, short), (200, 100, 50))
    pixels = Preprocessing(size=16, crop=crop).pixels(picture)
    assert gap(pixels, np.broadcast_to([200, 100, 50], (16, 16, 3))) <= 1


def test_cropping_keeps_the_centre_and_no_cropping_keeps_all():
    flag = np.zeros((40, 120), np.uint8)
    flag[:, 40:80] = 255
    assert Preprocessing(size=8, crop=0.5).pixels(flag).min() == 255
    assert Preprocessing(size=12).pixels(flag)[0, [0, 6, 11], 0].tolist() == [0, 255, 0]
    assert Preprocessing(size=224, crop=0.875).source_size == 256


def test_every_kind_of_source_agrees(tmp_path):
    path, array = tmp_path / "photo.png", np.asarray(PHOTO)
    PHOTO.save(path)
    sources = [path, str(path), path.read_bytes(), bytearray(path.read_bytes()), PHOTO, array]
    sources += [array / 255, (array / 255).astype(np.float16), array.astype(int)]
    sources += [array.astype(np.uint16) * 257, array.transpose(2, 0, 1), np.asfortranarray(array)]
    sources += [np.asarray(PHOTO.convert("RGBA")), Image.open(io.BytesIO(path.read_bytes()))]
    expected = PHOTO.resize((32, 32), Image.Resampling.BILINEAR)
    assert [gap(Preprocessing(size=32).pixels(s), expected) for s in sources] == [0] * len(sources)


def test_grey_arrays_agree():
    grey = np.asarray(PHOTO.convert("L"))
    for array in (grey, grey[..., None], grey[None]):
        assert gap(decode(array), np.dstack([grey] * 3)) == 0


@pytest.mark.parametrize("shape", [(), (12,), (0, 8, 3), (8, 8, 5), (1, 8, 8, 3)])
def test_an_array_of_another_shape_is_named(shape):
    assert f"shape {shape}" in failure(np.zeros(shape, np.uint8)).message


def test_a_large_jpeg_is_decoded_small_to_nearly_the_same_pixels():
    file = saved(PHOTO.resize((1280, 960), Image.Resampling.BICUBIC), format="JPEG")
    sizes = [decode(file, side).size for side in (None, 481, 480, 224, 8)]
    assert sizes == [(1280, 960), (1280, 960), (640, 480), (320, 240), (160, 120)]
    pixels = Preprocessing(size=224).pixels
    assert gap(pixels(file), pixels(Image.open(io.BytesIO(file)))) < 1


def test_the_callers_image_is_left_alone():
    opened = Image.open(io.BytesIO(saved(PHOTO, format="JPEG", comment=b"mine")))
    Preprocessing(size=8).pixels(opened)
    assert (opened.size, opened.info["comment"]) == (PHOTO.size, b"mine")
