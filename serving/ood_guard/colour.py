"""Any bit depth, colour space and transparency to 8-bit sRGB on white."""

import io
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops, ImageCms

from ood_guard.errors import ImageError


def to_srgb(image: Image.Image) -> Image.Image:
    """An RGB picture that looks as `image` does. The image itself is left as it is."""
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = _from_deep_grey(image)
    if isinstance(key := image.info.get("transparency"), tuple) and max(key) > 255:
        image = image.copy()  # Pillow cuts 16-bit pixels to 8 bits, but not the transparent colour.
        image.info["transparency"] = tuple(level >> 8 for level in key)
    alpha = None
    if image.has_transparency_data:
        if image.mode not in ("LA", "RGBA"):  # Converting to the same mode would copy it.
            image = image.convert("LA" if image.mode in ("1", "L", "La") else "RGBA")
        alpha = image.getchannel("A")
    if image.mode not in ("RGB", "L", "CMYK"):
        image = image.convert("L" if image.mode in ("1", "LA") else "RGB")
    if isinstance(profile, bytes) and (transform := _transform(profile, image.mode)):
        image = transform.apply(image)
    if image.mode != "RGB":
        image = image.convert("RGB")
    if alpha is not None:
        image.paste("white", mask=ImageChops.invert(alpha))  # In place: by now it is our copy.
    return image


def to_bytes(values: NDArray[Any]) -> NDArray[np.uint8]:
    """8-bit levels from uint16, from whole numbers up to 255, or from fractions of white."""
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind == "u" and values.dtype.itemsize == 2:
        return np.asarray(values >> 8, np.uint8)
    if values.dtype.kind in "biuf" and values.min() >= 0:
        if values.dtype.kind in "bf" and values.max() <= 1:
            return np.asarray(np.rint(values * np.float32(255)), np.uint8)
        if values.max() <= 255 and (values == np.rint(values)).all():
            return values.astype(np.uint8)
    raise ImageError(
        "not_an_image",
        f"The brightness of these {values.dtype} values is unclear. "
        "Give whole numbers from 0 to 255, or fractions from 0 to 1, not normalised.",
    )


def _from_deep_grey(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips 16-bit grey at 255, which turns it white."""
    values = np.asarray(image)
    if image.mode == "I" and values.min() >= 0 and 255 < values.max() <= 65535:
        values = values.astype(np.uint16)  # This 32-bit mode also carries 16-bit images.
    grey = Image.fromarray(to_bytes(values))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(to_bytes(values != image.info["transparency"])))
    return grey


@lru_cache(maxsize=16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """The way from a profile to sRGB; None if it is sRGB already, or is one that viewers ignore."""
    try:
        transform = ImageCms.buildTransform(
            ImageCms.ImageCmsProfile(io.BytesIO(profile)),
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
        )
    except OSError, ImageCms.PyCMSError:
        return None
    if mode == "RGB":
        colours = np.mgrid[0:256:51, 0:256:51, 0:256:51].reshape(3, 1, -1).T.astype(np.uint8)
        mapped = np.asarray(transform.apply(Image.fromarray(colours)), dtype=np.int16)
        if np.abs(mapped - colours).max() <= 1:
            return None
    return transform
