"""The frame of our HTML pages: one file each, with no script and nothing to fetch."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from PIL import Image

from ood_guard import __version__
from ood_guard.console import percent, printable
from ood_guard.errors import ImageError
from ood_guard.images import decode
from ood_guard.renditions import encode
from ood_guard.samples import Sample

THUMBNAIL_SIDE = 160


@dataclass(frozen=True)
class Tile:
    """One picture of a gallery."""

    uri: str | None
    """None if the image can no longer be read."""
    name: str
    captions: tuple[str, ...] = ()


def render(package: str, template: str, context: Mapping[str, object]) -> str:
    """Fill a template of the package's `templates` folder, which may extend `page.html`."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader("ood_guard")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": percent, "count": _count}
    page = environment.get_template(template).render(context, ood_guard_version=__version__)
    return printable(page)  # A file name may hold surrogates, which UTF-8 cannot.


def tile(sample: Sample, *captions: str) -> Tile:
    return Tile(thumbnail_uri(thumbnail(sample)), sample.name, captions)


def thumbnail(sample: Sample) -> Image.Image | None:
    """A small copy of what the guard saw, or None if the file has gone or changed since."""
    try:
        picture = decode(sample.read(), THUMBNAIL_SIDE).copy()
    except ImageError:
        return None
    picture.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    return picture


def thumbnail_uri(picture: Image.Image | None) -> str | None:
    if picture is None:
        return None
    if max(picture.size) <= THUMBNAIL_SIDE // 2:  # Shown enlarged, where JPEG's blocks would show.
        return data_uri(encode(picture, "PNG", 100), "image/png")
    return data_uri(encode(picture, "JPEG", 80), "image/jpeg")


def data_uri(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
