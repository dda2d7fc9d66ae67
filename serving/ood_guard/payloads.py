"""The images in a request: a raw body, multipart fields, or KServe v1's JSON."""

import binascii
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ood_guard.errors import ImageError
from ood_guard.server.settings import MAX_IMAGES

_JSON_START = re.compile(rb"(\xef\xbb\xbf)?\s*[{\[]")
_JSON_FORM = 'JSON must look like {"instances": [{"b64": "..."}]}.'
# Parsed, 32 MB of tiny JSON values would take gigabytes. Base64 has no commas.
_MAX_COMMAS = 16 * MAX_IMAGES


@dataclass(frozen=True)
class Payload:
    images: list[bytes | ImageError]
    several: bool
    """Whether the reply is a list of predictions, as it is for KServe even with one image."""


def read_payload(fields: Mapping[str, object], repeated: Sequence[str] = ()) -> Payload:
    """Raises `ImageError` if the request as a whole is at fault. No image is decoded yet."""
    if repeated:
        raise ImageError(
            "repeated_field",
            f"Several files share the field name {repeated[0][:100]!r}, and TorchServe keeps only "
            "the last. Give each file its own field name.",
        )
    # On its route /invocations, TorchServe passes the model's name on as a field.
    values = [value for name, value in fields.items() if name != "model_name"]
    _check_count(0 if values in ([b""], [""]) else len(values))
    if len(values) == 1 and (instances := _instances(values[0])) is not None:
        _check_count(len(instances))
        return Payload([_from_instance(instance) for instance in instances], several=True)
    return Payload([_from_field(value) for value in values], several=len(values) > 1)


def _check_count(images: int) -> None:
    if images == 0:
        raise ImageError("bad_request", "The request has no image. Try `curl -T photo.jpg URL`.")
    if images > MAX_IMAGES:
        message = f"The request has {images} images, and the limit is {MAX_IMAGES}. Split it."
        raise ImageError("too_many_images", message)


def _instances(value: object) -> list[object] | None:
    """The instances, if the value is JSON. A stock TorchServe may have parsed it already."""
    if isinstance(value, str):
        value = value.encode(errors="replace")
    if isinstance(value, bytes | bytearray):
        if not _JSON_START.match(value):
            return None
        if value.count(b",") > _MAX_COMMAS:
            message = f"The JSON has more values than {MAX_IMAGES} images need. {_JSON_FORM}"
            raise ImageError("too_many_images", message)
        try:
            value = json.loads(value)
        except ValueError, RecursionError:
            raise ImageError("bad_request", f"This is not valid JSON. {_JSON_FORM}") from None
    if isinstance(value, dict) and isinstance(instances := value.get("instances"), list):
        return instances
    raise ImageError("bad_request", _JSON_FORM)


def _from_field(value: object) -> bytes | ImageError:
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    return ImageError("not_an_image", "This is text, not an image.")


def _from_instance(instance: object) -> bytes | ImageError:
    """KServe's clients also wrap the image in one of these names, or give the bare string."""
    for name in ("data", "image", "image_bytes", "b64"):
        if isinstance(instance, dict) and name in instance:
            instance = instance[name]
    if not isinstance(instance, str):
        return ImageError("bad_request", f"The instance has no image. {_JSON_FORM}")
    try:
        return binascii.a2b_base64("".join(instance.splitlines()), strict_mode=True)
    except ValueError:
        return ImageError("bad_request", "The instance is not valid base64.")
