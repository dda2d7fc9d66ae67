"""Mixed requests, a tenth of them bad: python benchmarks/serving/soak.py MODEL

Each good one must get exactly the library's verdict for its own image, and each bad one a 4xx.
"""

import argparse
import base64
import io
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

from contenders import Server
from PIL import Image
from traffic import photo

from ood_guard import Guard
from ood_guard.server.local import running

CLIENTS = 8
PARTS = 10


def encoded(picture: Image.Image, kind: str) -> bytes:
    file = io.BytesIO()
    picture.save(file, kind)
    return file.getvalue()


def multipart(fields: list[tuple[str, bytes]]) -> tuple[bytes, dict[str, str]]:
    head = '--next-part\r\nContent-Disposition: form-data; name="{}"; filename="f"\r\n\r\n'
    body = b"".join(head.format(name).encode() + content + b"\r\n" for name, content in fields)
    return body + b"--next-part--\r\n", {"Content-Type": "multipart/form-data; boundary=next-part"}


def cases(guard: Guard) -> list[tuple[bytes, dict[str, str], object]]:
    """A thousand requests as (body, headers, the right reply or None for a 4xx)."""
    rng, source, made = random.Random(0), photo(), []
    huge = encoded(Image.new("1", (11_000, 11_000)), "PNG")
    for index in range(100):
        images = []
        for kind in ("JPEG", "JPEG", "JPEG", "PNG", "PNG", "WEBP", "BMP"):
            x, y, side = rng.randrange(250), rng.randrange(250), rng.randrange(16, 160)
            images.append(encoded(source.crop((x, y, x + side, y + side)), kind))
        verdicts = [guard.predict(image).to_dict() for image in images]
        made += [(image, {}, verdict) for image, verdict in zip(images, verdicts, strict=True)]
        made.append(
            (*multipart([("a", images[0]), ("b", images[3])]), {"predictions": verdicts[:4:3]})
        )
        instances = {"instances": [{"b64": base64.b64encode(images[1]).decode()}]}
        made.append((json.dumps(instances).encode(), {}, {"predictions": verdicts[1:2]}))
        bad = [(body, {}) for body in (b"", rng.randbytes(999), images[3][:99], b"{", huge)]
        bad.append(multipart([("a", images[0]), ("a", images[1])]))
        made.append((*bad[index % len(bad)], None))
    return made


def wrong_replies(url: str, requests: list) -> int:
    wrong, parts = 0, urlsplit(url)
    with closing(HTTPConnection(parts.netloc, timeout=60)) as connection:
        for body, headers, expected in requests:
            connection.request("POST", parts.path, body, headers)
            response = connection.getresponse()
            reply = json.load(response)
            wrong += not (400 <= response.status < 500 if expected is None else reply == expected)
    return wrong


def soak(model: str, total: int) -> int:
    made = cases(Guard.load(model, "cpu"))
    requests = [made[index % len(made)] for index in range(total)]
    random.Random(0).shuffle(requests)
    wrong, memory = 0, []
    with running(model, "--device", "cpu") as local, ThreadPoolExecutor(CLIENTS) as pool:
        server, start = Server(local.url, local.process.pid, 0), time.monotonic()
        for part in range(PARTS):
            shares = [requests[part::PARTS][client::CLIENTS] for client in range(CLIENTS)]
            wrong += sum(pool.map(wrong_replies, [local.url] * CLIENTS, shares))
            memory.append(f"{server.megabytes():.0f}")
        print(f"{total:,} requests in {time.monotonic() - start:.0f} s, {wrong} wrong replies")
    print(f"Memory after each tenth, MB: {' '.join(memory)}")
    return wrong


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--requests", type=int, default=100_000)
    arguments = parser.parse_args()
    raise SystemExit(bool(soak(arguments.model, arguments.requests)))
