"""Bytes to pixels: the one decoder and the one resize of training, calibration and serving."""

import io
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError
from pydantic import BaseModel, ConfigDict, Field

from ood_guard.colour import to_bytes, to_srgb
from ood_guard.errors import ImageError

type Pixels = NDArray[np.uint8]
type ImageSource = str | os.PathLike[str] | bytes | bytearray | Image.Image | NDArray[Any]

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
    `at_least` pixels. The result has no metadata, so decoding it again changes nothing.
    """
    if not isinstance(source, str | os.PathLike | bytes | bytearray | Image.Image | np.ndarray):
        raise TypeError(f"Expected a path, bytes, a PIL image or an array, not {type(source)}.")
    try:
        if isinstance(source, np.ndarray):
            return _displayed(_from_array(source))
        if isinstance(source, Image.Image):
            _check_size(source)
            return _displayed(source)
        with _stream(source) as stream:
            image = _identify(stream)
            if at_least and image.format in ("JPEG", "MPO"):
                image.draft(None, (at_least, at_least))
            return _displayed(image)
    except ImageError:
        raise
    except Exception as error:  # Decoders raise OSError, SyntaxError, EOFError and more.
        raise ImageError("damaged_image", f"The image is damaged or cut off: {error}") from error


def is_image(path: os.PathLike[str]) -> bool:
    """Whether the file starts like an image in one of our formats."""
    with suppress(ImageError), _stream(path) as stream:
        return _claimed_format(stream) is not None
    return False


@cache
def _prepare_pillow() -> None:
    import pillow_heif

    Image.init()
    pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    if Image.MAX_IMAGE_PIXELS is not None:  # Pillow's AVIF decoder gives up at half this value.
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, 2 * MAX_PIXELS)


def _stream(source: str | os.PathLike[str] | bytes | bytearray) -> IO[bytes]:
    if isinstance(source, bytes | bytearray):
        return io.BytesIO(source)
    try:
        return Path(source).open("rb")
    except OSError as error:
        raise ImageError("unreadable_file", f"Cannot read the file: {error.strerror}.") from error


def _claimed_format(stream: IO[bytes]) -> str | None:
    """The format whose signature the file starts with, however broken the rest is."""
    _prepare_pillow()
    stream.seek(0)
    start = stream.read(16)
    signatures = {name: Image.OPEN[name][1] for name in FORMATS}
    return next((name for name, fits in signatures.items() if fits and fits(start)), None)


def _identify(stream: IO[bytes]) -> Image.Image:
    """The image, with only its header read."""
    _prepare_pillow()
    try:
        image = Image.open(stream, formats=FORMATS)
    except UnidentifiedImageError:
        if name := _claimed_format(stream):
            message = f"The image is damaged or cut off, or a kind of {name} that is not supported."
            raise ImageError("damaged_image", message) from None
        message = "This is not a JPEG, PNG, WebP, AVIF, HEIC, GIF, BMP or TIFF image."
        raise ImageError("not_an_image", message) from None
    except Image.DecompressionBombError, Image.DecompressionBombWarning:
        raise _too_large() from None
    _check_size(image)
    return image


def _check_size(image: Image.Image) -> None:
    if image.width * image.height > MAX_PIXELS:
        raise _too_large()
    if 0 in image.size:
        raise ImageError("not_an_image", "The image has no pixels.")


def _too_large() -> ImageError:
    message = f"The image has more than {MAX_PIXELS // 10**6} megapixels. Send a smaller copy."
    return ImageError("too_many_pixels", message)


def _displayed(image: Image.Image) -> Image.Image:
    image.load()  # Loading a TIFF turns it upright and removes the tag, so this comes first.
    turn = None
    with suppress(Exception):  # Viewers show a photo with broken EXIF data as it is stored.
        turn = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    picture = to_srgb(image)
    if turn is not None:
        picture = picture.transpose(turn)
    if picture.info:  # Pillow hands metadata on to every copy, where it would be applied again.
        picture = picture.copy() if picture is image else picture
        picture.info = {}
    return picture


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
    if array.shape[0] * array.shape[1] > MAX_PIXELS:
        raise _too_large()
    return Image.fromarray(to_bytes(array))
