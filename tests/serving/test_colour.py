import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image, ImageCms

from ood_guard.colour import to_bytes, to_srgb
from ood_guard.errors import ImageError
from ood_guard.images import decode

pillow_heif.register_heif_opener()

RAMP = np.arange(256, dtype=np.uint8).reshape(16, 16)
WHITE = [255, 255, 255]


def seen(picture, codec, **options):
    """The pixels that the guard gets from the picture once it is a file."""
    file = io.BytesIO()
    picture.save(file, codec, **options)
    return np.asarray(decode(file.getvalue()), dtype=int)


def profile(space, connection=b"XYZ ", **tags):
    """A minimal ICC profile."""
    start, table, body = 132 + 12 * len(tags), b"", b""
    for name, data in tags.items():
        table += struct.pack(">4sII", name.encode(), start + len(body), len(data))
        body += data
    header = struct.pack(">I4xI4s4s4s", start + len(body), 0x02100000, b"mntr", space, connection)
    header = (header + bytes(12) + b"acsp").ljust(128, b"\0")
    return header + struct.pack(">I", len(tags)) + table + body


def xyz(*values):
    return struct.pack(">4s4x3i", b"XYZ ", *(round(65536 * value) for value in values))


LINEAR = b"curv" + bytes(8)
LINEAR_GREY = profile(b"GRAY", kTRC=LINEAR, wtpt=xyz(0.9642, 1, 0.8249))
# sRGB's primaries with red and blue exchanged, and no gamma.
LINEAR_BGR = profile(
    b"RGB ",
    rXYZ=xyz(0.1431, 0.0606, 0.7141),
    gXYZ=xyz(0.3851, 0.7169, 0.0971),
    bXYZ=xyz(0.4361, 0.2225, 0.0139),
    **dict.fromkeys(["rTRC", "gTRC", "bTRC"], LINEAR),
)


def gamma(*levels):
    return [255 * (1.055 * (level / 255) ** (1 / 2.4) - 0.055) for level in levels]


def deep_png(row, transparent=None):
    """One row of 16-bit grey or RGB, which Pillow cannot write."""
    row = np.asarray(row, ">u2")
    chunks = {b"IHDR": struct.pack(">IIBB3x", len(row), 1, 16, 0 if row.ndim == 1 else 2)}
    if transparent is not None:
        chunks[b"tRNS"] = np.asarray(transparent, ">u2").tobytes()
    chunks |= {b"IDAT": zlib.compress(b"\0" + row.tobytes()), b"IEND": b""}
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        for kind, data in chunks.items()
    )


@pytest.mark.parametrize(("codec", "dtype"), [("PNG", "<u2"), ("TIFF", "<u2"), ("TIFF", ">u2")])
def test_16_bit_grey_agrees_with_8_bit(codec, dtype):
    deep = Image.fromarray((RAMP.astype(int) * 257).astype(dtype))
    assert (seen(deep, codec) == RAMP[..., None]).all()


def test_16_bit_colour_agrees_with_8_bit():
    colours = np.random.default_rng(0).integers(0, 256, (50, 3))
    assert (np.asarray(decode(deep_png(colours * 257)))[0] == colours).all()


@pytest.mark.parametrize(
    "values", [RAMP.astype(np.int32), RAMP.astype(np.int32) * 257, RAMP / np.float32(255)]
)
def test_32_bit_grey_agrees_with_8_bit(values):
    assert (seen(Image.fromarray(values), "TIFF") == RAMP[..., None]).all()


@pytest.mark.parametrize("level", [-1000, 1 << 20])
def test_grey_of_unknown_range_is_refused_not_clipped(level):
    with pytest.raises(ImageError, match="brightness"):
        seen(Image.new("I", (4, 4), level), "TIFF")


@pytest.mark.parametrize("values", [[-0.5, 1.2], [0.0, 2.5], [0, 256], [np.nan], [np.inf], ["a"]])
def test_values_of_unclear_brightness_are_refused(values):
    with pytest.raises(ImageError, match="from 0 to 255, or fractions from 0 to 1"):
        to_bytes(np.array(values))


def test_levels():
    assert to_bytes(np.array([0, 0.2, 1])).tolist() == [0, 51, 255]
    assert to_bytes(np.array([0.0, 1.0, 200.0])).tolist() == [0, 1, 200]
    assert to_bytes(np.array([0, 1])).tolist() == [0, 1]
    assert to_bytes(np.array([False, True])).tolist() == [0, 255]


@settings(max_examples=30)
@given(arrays(np.uint8, (3, 3, 4)), st.sampled_from(["PNG", "TIFF", "WEBP"]))
def test_transparency_is_flattened_on_white(rgba, codec):
    alpha = rgba[..., 3:] / 255
    pixels = seen(Image.fromarray(rgba), codec, lossless=True, exact=True)
    assert pixels == pytest.approx(rgba[..., :3] * alpha + 255 * (1 - alpha), abs=0.51)


@pytest.mark.parametrize("codec", ["PNG", "TIFF", "WEBP", "AVIF", "HEIF", "GIF"])
@pytest.mark.parametrize("hidden", [(0, 0, 0), (0, 200, 90)])
def test_colour_under_transparent_pixels_has_no_effect(codec, hidden):
    picture = Image.new("RGBA", (16, 16), (*hidden, 0))
    assert (seen(picture, codec, exact=True, icc_profile=LINEAR_BGR) == 255).all()


@pytest.mark.parametrize(("mode", "colour"), [("1", 0), ("L", 7), ("P", 0), ("RGB", (1, 2, 3))])
def test_a_colour_marked_transparent_is_white(mode, colour):
    assert (seen(Image.new(mode, (2, 2), colour), "PNG", transparency=colour) == 255).all()


@pytest.mark.parametrize("row", [[0x1234, 0x2020], [[0x1234, 0x5678, 0x9ABC], [0x2020] * 3]])
def test_a_16_bit_colour_marked_transparent_is_white(row):
    assert np.asarray(decode(deep_png(row, row[0]))).tolist() == [[WHITE, [32, 32, 32]]]


@pytest.mark.parametrize("codec", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF"])
def test_a_colour_profile_is_honoured(codec):
    picture = Image.new("RGB", (16, 16), (200, 100, 50))
    pixels = seen(picture, codec, icc_profile=LINEAR_BGR)
    assert pixels[8, 8] == pytest.approx(gamma(50, 100, 200), abs=3)


@pytest.mark.parametrize("mode", ["P", "RGBA"])
def test_a_profile_is_honoured_with_a_palette_or_alpha(mode):
    picture = Image.new("RGB", (2, 2), (204, 102, 51)).convert(mode)
    pixels = seen(picture, "PNG", icc_profile=LINEAR_BGR)
    assert pixels[0, 0] == pytest.approx(gamma(51, 102, 204), abs=1)


@pytest.mark.parametrize(("mode", "level"), [("L", 64), ("LA", (64, 255)), ("I;16", 64 * 257)])
def test_a_grey_profile_is_honoured(mode, level):
    pixels = seen(Image.new(mode, (2, 2), level), "PNG", icc_profile=LINEAR_GREY)
    assert pixels[0, 0] == pytest.approx(gamma(64, 64, 64), abs=1)


def test_srgb_broken_and_unfitting_profiles_change_nothing():
    colours = np.random.default_rng(0).integers(0, 256, (16, 16, 3), dtype=np.uint8)
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for icc in (srgb, b"nonsense", LINEAR_BGR[:150], LINEAR_GREY):
        assert (seen(Image.fromarray(colours), "PNG", icc_profile=icc) == colours).all()


@pytest.mark.parametrize("codec", ["JPEG", "TIFF"])
def test_cmyk_is_not_inverted(codec):
    inks = {(0, 0, 0, 0): WHITE, (255, 0, 0, 0): [0, 255, 255], (0, 255, 255, 128): [127, 0, 0]}
    for ink, colour in inks.items():
        assert seen(Image.new("CMYK", (8, 8), ink), codec)[4, 4] == pytest.approx(colour, abs=2)


def test_a_cmyk_profile_is_honoured():
    # A press on which only the black ink shows: a table from the 16 corners of CMYK to L*a*b*.
    table = struct.pack(">4s4x3Bx9i", b"mft1", 4, 3, 2, *(np.eye(3, dtype=int) << 16).ravel())
    table += bytes(range(256)) * 4 + bytes([255, 128, 128, 0, 128, 128]) * 8 + bytes(range(256)) * 3
    press = profile(b"CMYK", b"Lab ", A2B0=table)
    for ink, colour in {(255, 0, 0, 0): WHITE, (0, 0, 0, 128): [118] * 3}.items():
        pixels = seen(Image.new("CMYK", (8, 8), ink), "JPEG", icc_profile=press)
        assert pixels[4, 4] == pytest.approx(colour, abs=2)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "PA", "RGBA", "RGBX", "YCbCr", "HSV", "LAB"])
def test_every_mode_keeps_black_and_white(mode):
    board = np.array([[[0, 0, 0], WHITE]], np.uint8)
    picture = to_srgb(Image.fromarray(board).convert(mode))
    assert np.asarray(picture, dtype=int) == pytest.approx(board.astype(int), abs=2)
