"""An outlier pool that needs no download: procedural pictures, and valid ones taken apart."""

import string
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter, ImageFont
from scipy.spatial import KDTree

from ood_guard.images import Pixels
from ood_guard.samples import Sample

Field = NDArray[np.float64]


def synthetic_pool(count: int, side: int, valid: Sequence[Pixels], seed: int) -> list[Sample]:
    """Pictures drawn on demand. A quarter are made from `valid` images, in the user's colours."""

    def draw(index: int) -> Image.Image:
        rng = np.random.default_rng([seed, index])
        if index % 4 == 3 and len(valid):
            return _taken_apart(valid[int(rng.integers(len(valid)))], rng)
        return procedural(side, rng)

    return [Sample(f"synthetic {index}", partial(draw, index)) for index in range(count)]


def procedural(side: int, rng: Generator) -> Image.Image:
    """One or two patterns, warped, lit unevenly and a little out of focus, as a camera sees."""
    side = max(side, 32)
    picture = _pattern(side, rng)
    if rng.random() < 0.3:
        mask = _clouds(side, rng, slope=2.5)[..., None] > rng.uniform(0.4, 0.6)
        picture = np.where(mask, picture, _pattern(side, rng))
    if rng.random() < 0.6:
        warp = np.stack([_clouds(side, rng, slope=3) - 0.5 for _ in range(2)])
        y, x = (np.indices((side, side)) + warp * side * rng.uniform(0, 0.25)).astype(int) % side
        picture = picture[y, x]
    picture = picture * (1 + rng.uniform(0, 0.7) * (_clouds(side, rng)[..., None] - 0.5))
    image = Image.fromarray(picture.clip(0, 255).astype(np.uint8))
    return image.filter(ImageFilter.GaussianBlur(rng.uniform(0, side / 150)))


def _pattern(side: int, rng: Generator) -> Field:
    if rng.random() < 0.45:
        return _drawing(side, rng)
    fields: list[Callable[[int, Generator], Field]] = [_clouds, _clouds, _waves, _cells, _ramp]
    field = fields[rng.integers(len(fields))](side, rng)
    palette = _palette(rng, int(rng.integers(2, 6)))
    stops = np.linspace(0, 1, len(palette))
    return np.stack([np.interp(field, stops, channel) for channel in palette.T], axis=2)


def _palette(rng: Generator, count: int) -> Field:
    """Colours from vivid to grey; most things in the world are nearer to grey."""
    tint = rng.uniform(-1, 1, 3) + rng.uniform(-1, 1, (count, 3)) * rng.random()
    return (rng.uniform(0, 255, (count, 1)) + tint * 130 * rng.random()).clip(0, 255)


def _clouds(side: int, rng: Generator, slope: float | None = None) -> Field:
    """Noise from 0 to 1 whose spectrum falls as a power of the frequency."""
    frequency = np.hypot(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side) * rng.uniform(0.3, 3))
    spectrum = np.fft.rfft2(rng.standard_normal((side, side)))
    slope = rng.uniform(0, 2.2) if slope is None else slope
    noise = np.fft.irfft2(spectrum / (frequency + 1 / side) ** slope, (side, side))
    return np.asarray((noise - noise.min()) / np.ptp(noise), dtype=np.float64)


def _ramp(side: int, rng: Generator) -> Field:
    angle = rng.uniform(0, 2 * np.pi)
    y, x = np.indices((side, side)) / side - 0.5
    return np.asarray(0.5 + rng.random() * (x * np.cos(angle) + y * np.sin(angle)))


def _waves(side: int, rng: Generator) -> Field:
    """Stripes, checks and weaves."""
    frequency = np.exp(rng.uniform(2.5, 5.5))
    waves = [np.sin(frequency * _ramp(side, rng)) for _ in range(rng.integers(1, 4))]
    mixed = np.prod(waves, axis=0) if rng.random() < 0.5 else np.mean(waves, axis=0)
    return np.asarray(0.5 + 0.5 * np.tanh(mixed * np.exp(rng.uniform(0, 3))))


def _cells(side: int, rng: Generator) -> Field:
    """Spots, cracks and mosaics, from the distances to scattered points."""
    points = rng.uniform(0, side, (int(np.exp(rng.uniform(2, 6))), 2))
    distance, nearest = KDTree(points).query(np.indices((side, side)).transpose(1, 2, 0), k=2)
    first, second = distance[..., 0], distance[..., 1]
    field = (first, second - first, rng.random(len(points))[nearest[..., 0]])[rng.integers(3)]
    return np.asarray((field / field.max()) ** rng.uniform(0.3, 1.5))


def _drawing(side: int, rng: Generator) -> Field:
    """Overlapping shapes, strokes or text."""
    colours = [tuple(colour) for colour in _palette(rng, int(rng.integers(2, 12))).astype(int)]
    image = Image.new("RGB", (side, side), colours[0])
    pen, kind = ImageDraw.Draw(image), rng.integers(5)
    count = int(np.exp(rng.uniform(0.7, 3.5 if kind == 4 else 6)))
    font = ImageFont.load_default(max(6, side * rng.uniform(0.04, 0.25))) if kind == 4 else None
    for _ in range(count):
        colour = colours[rng.integers(1, len(colours))]
        centre, reach = rng.uniform(0, side, 2), side * rng.uniform(0.2, 1.2) / count**0.4
        corners = (centre + rng.uniform(-reach, reach, (rng.integers(3, 7), 2))).ravel().tolist()
        extent = reach * rng.uniform(0.3, 0.6, 2)
        box = [*(centre - extent), *(centre + extent)]
        if kind == 0:
            pen.ellipse(box, colour)
        elif kind == 1:
            pen.rectangle(box, colour)
        elif kind == 2:
            pen.polygon(corners, colour)
        elif kind == 3:
            pen.line(corners, colour, int(rng.integers(1, 2 + side // 40)), "curve")
        else:
            words = "".join(rng.choice(list(string.ascii_letters + " " * 10), 40))
            pen.text((centre[0] - side / 2, centre[1]), words, colour, font)
    return np.asarray(image, dtype=np.float64)


def _taken_apart(pixels: Pixels, rng: Generator) -> Image.Image:
    """A valid image's colours and grain without its subject."""
    side, kind = len(pixels), rng.integers(3)
    if kind == 0:  # Its tiles in another order.
        grid = min(side, int(rng.integers(4, 13)))
        tile = side // grid
        tiles = pixels[: grid * tile, : grid * tile].reshape(grid, tile, grid, tile, 3)
        tiles = rng.permutation(tiles.swapaxes(1, 2).reshape(-1, tile, tile, 3))
        result = tiles.reshape(grid, grid, tile, tile, 3).swapaxes(1, 2).reshape(-1, grid * tile, 3)
    elif kind == 1:  # Wallpaper from one small patch.
        tile = max(2, int(side * rng.uniform(0.05, 0.25)))
        y, x = rng.integers(side - tile, size=2)
        padding = ((0, side - tile), (0, side - tile), (0, 0))
        result = np.pad(pixels[y : y + tile, x : x + tile], padding, "symmetric")
    else:  # Its spectrum with random phases.
        phases = np.exp(1j * np.angle(np.fft.rfft2(rng.random((side, side)))))[..., None]
        spectrum = np.fft.rfft2(pixels, axes=(0, 1)) * phases
        result = np.fft.irfft2(spectrum, (side, side), axes=(0, 1)).clip(0, 255).astype(np.uint8)
    return Image.fromarray(result)
