"""Bytes to pixels: the one decoder and the one resize of training, calibration and serving."""

import io
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError
from pydantic import BaseModel, ConfigDict, Field

from ood_guard.colour import to_bytes, to_srgb
from ood_guard.errors import ImageError

Pixels: TypeAlias = NDArray[np.uint8]
ImageSource: TypeAlias = str | os.PathLike[str] | bytes | bytearray | Image.Image | NDArray[Any]

FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "GIF", "BMP", "TIFF")
MAX_PIXELS = 120_000_000

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Preprocessing(BaseModel):
    """How a picture becomes the model's input. It is stored with the weights."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    size: int = Field(ge=4, le=2048)
    crop: float | None = Field(default=None, gt=0, le=1)
    """Keep a central square of this share of the shorter side. None keeps the whole picture."""

    @property
    def source_size(self) -> int:
        """The shorter side from which the input can be made without enlarging."""
        return round(self.size / (self.crop or 1))

    def pixels(self, source: ImageSource) -> Pixels:
        """The model's input for an image: uint8, size x size x 3."""
        return self.resize(decode(source, self.source_size))

    def resize(self, picture: Image.Image) -> Pixels:
        box, resampler = None, Image.Resampling.BILINEAR
        if self.crop is not None:
            half = min(picture.size) * self.crop / 2
            x, y = picture.width / 2, picture.height / 2
            box, resampler = (x - half, y - half, x + half, y + half), Image.Resampling.BICUBIC
        return np.asarray(picture.resize((self.size, self.size), resampler, box, reducing_gap=3.0))


def decode(source: ImageSource, at_least: int | None = None) -> Image.Image:
    """The picture as a person sees it: upright, in sRGB, on white where it is transparent.

    A JPEG file is decoded at a half, quarter or eighth of its size if both sides then keep
    `at_least` pixels.
    """
    if not isinstance(source, str | os.PathLike | bytes | bytearray | Image.Image | np.ndarray):
        raise TypeError(f"Expected a path, bytes, a PIL image or an array, not {type(source)}.")
    try:
        if isinstance(source, np.ndarray):
            return _displayed(_from_array(source))
        if isinstance(source, Image.Image):
            return _displayed(source)
        with _stream(source) as stream:
            return _displayed(_identify(stream), at_least)
    except ImageError:
        raise
    except Exception as error:  # Decoders raise OSError, SyntaxError, EOFError and more.
        raise ImageError("damaged_image", f"The image is damaged or cut off: {error}") from error


def is_image(path: os.PathLike[str]) -> bool:
    """Whether the file starts like an image in one of our formats."""
    with suppress(Exception), _stream(path) as stream:
        return _identify(stream) is not None
    return False


@cache
def _prepare_pillow() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    if Image.MAX_IMAGE_PIXELS is not None:  # Pillow would warn about images within our limit.
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


def _stream(source: str | os.PathLike[str] | bytes | bytearray) -> IO[bytes]:
    if isinstance(source, bytes | bytearray):
        return io.BytesIO(source)
    try:
        return Path(source).open("rb")
    except OSError as error:
        raise ImageError("unreadable_file", f"Cannot read the file: {error.strerror}.") from error


def _identify(stream: IO[bytes]) -> Image.Image:
    _prepare_pillow()
    try:
        return Image.open(stream, formats=FORMATS)
    except UnidentifiedImageError:
        message = "This is not a JPEG, PNG, WebP, AVIF, HEIC, GIF, BMP or TIFF image."
        raise ImageError("not_an_image", message) from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise _too_large() from None


def _too_large() -> ImageError:
    message = f"The image has more than {MAX_PIXELS // 10**6} megapixels. Send a smaller copy."
    return ImageError("too_many_pixels", message)


def _displayed(image: Image.Image, at_least: int | None = None) -> Image.Image:
    if image.width * image.height > MAX_PIXELS:
        raise _too_large()
    if 0 in image.size:
        raise ImageError("not_an_image", "The image has no pixels.")
    if at_least and image.format in ("JPEG", "MPO"):
        image.draft(None, (at_least, at_least))
    image.load()
    turn = None
    with suppress(Exception):  # Viewers show a photo with broken EXIF data as it is stored.
        turn = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    picture = to_srgb(image)
    return picture if turn is None else picture.transpose(turn)


def _from_array(array: NDArray[Any]) -> Image.Image:
    """Grey, RGB or RGBA; channels last or first; 0 to 255, 0.0 to 1.0, or uint16."""
    channels = (1, 3, 4)
    if array.ndim == 3 and array.shape[2] not in channels and array.shape[0] in channels:
        array = np.moveaxis(array, 0, 2)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.size == 0 or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in channels)):
        message = f"An array of shape {array.shape} is no image: expected height x width x 3."
        raise ImageError("not_an_image", message)
    return Image.fromarray(to_bytes(array))
