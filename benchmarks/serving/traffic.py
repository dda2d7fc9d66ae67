"""The images to send, and wrk to send them."""

import io
import json
import subprocess
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
from PIL import Image

SIZES = {"32 px": (32, 32), "VGA": (640, 480), "12 MP": (4032, 3024)}


@dataclass(frozen=True)
class Load:
    per_second: float
    p50_ms: float
    p99_ms: float


def photo() -> Image.Image:
    from sklearn.datasets import load_sample_image

    return Image.fromarray(load_sample_image("china.jpg"))


def jpeg(picture: Image.Image, size: tuple[int, int]) -> bytes:
    """An enlarged photo gets sensor noise, or it would be far quicker to decode than a phone's."""
    pixels = np.asarray(picture.resize(size, Image.Resampling.BICUBIC))
    if size[0] > 2 * picture.width:
        noise = np.random.default_rng(0).normal(0, 4, (*pixels.shape[:2], 1)).astype(np.float32)
        pixels = (pixels + noise).clip(0, 255).astype(np.uint8)
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=90)
    return file.getvalue()


def post(url: str, body: bytes) -> tuple[int, bytes]:
    parts = urlsplit(url)
    with closing(HTTPConnection(parts.netloc, timeout=60)) as connection:
        connection.request("POST", parts.path, body)
        response = connection.getresponse()
        return response.status, response.read()


def wrk(url: str, file: Path, connections: int, seconds: int) -> Load:
    script = Path(__file__).with_name("post.lua")
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=60s", "-s", script]
    output = subprocess.check_output([*command, url, "--", file], text=True)
    result = json.loads(output.splitlines()[-1])
    if result.pop("failed"):
        raise SystemExit(f"Some requests to {url} failed:\n{output}")
    post(url, file.read_bytes())  # Its reply comes once wrk's last requests have left the queue.
    return Load(**result)
