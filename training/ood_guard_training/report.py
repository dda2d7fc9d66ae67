"""The page that shows why, and how far, to trust a trained guard."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import PurePath

import numpy as np
from matplotlib.figure import Figure

from ood_guard import pages
from ood_guard.bundle import Manifest
from ood_guard.evaluation import Evaluation, Judged
from ood_guard.images import Pixels
from ood_guard.samples import Sample, Skipped
from ood_guard.threshold import Reference

GALLERY_IMAGES = 18
MINED_EPOCHS = 6

_RENDITION_NAMES = {
    "as_given": "As given",
    "jpeg_85": "Saved as JPEG, quality 85",
    "webp_80": "Saved as WebP, quality 80",
    "enlarged": "Enlarged twofold",
    "reduced": "Reduced to the model's input size",
}


@dataclass(frozen=True)
class Findings:
    """What a training run has to show."""

    manifest: Manifest
    evaluation: Evaluation
    on_calibration_images: bool
    """Whether the valid images are those that set the threshold, and so no test of it."""
    training_images: int
    mined: Sequence[Sequence[Pixels]]
    """A few of each epoch's mined outliers."""
    lookalikes: Sequence[Sample]
    """Images of the pool that were left out because they look like the user's classes."""
    copies: Sequence[Skipped]
    skipped: Sequence[Skipped]
    notes: Sequence[str]
    seconds: float


@dataclass(frozen=True)
class _Gallery:
    total: int
    tiles: list[pages.Tile]


def render(findings: Findings, figures: Mapping[str, Figure]) -> str:
    """The report as one HTML page. `figures` are those of `plots.figures`."""
    evaluation, variants = findings.evaluation, findings.manifest.variants
    summary = evaluation.summary()
    variant = next((v for v in variants if v.threshold == summary["threshold"]), variants[0])
    reference = Reference(variant.energies.values())
    rejected = [image for image in evaluation.valid if image.verdict.ood]
    context = {
        "findings": findings,
        "manifest": findings.manifest,
        "summary": summary,
        "precision": variant.name,
        "calibration_images": reference.images,
        "rejection_rates": reference.rejection_rates(variant.threshold),
        "rendition_names": _RENDITION_NAMES,
        "figures": {name: _figure_uri(figure) for name, figure in figures.items()},
        "rejected": _mistakes(rejected),
        "passed": {
            name: _mistakes([image for image in images if not image.verdict.ood])
            for name, images in evaluation.foreign.items()
        },
        "mined": _mined(findings.mined),
        "lookalikes": _lookalikes(findings.lookalikes),
        "skipped": list(dict.fromkeys([*findings.skipped, *evaluation.skipped])),
    }
    return pages.render("ood_guard_training", "report.html", context)


def _mistakes(images: Sequence[Judged]) -> _Gallery:
    """Wrongly flagged or wrongly accepted images, the furthest from the threshold first."""
    worst = sorted(images, key=lambda image: -abs(image.verdict.energy - image.verdict.threshold))
    tiles = []
    for image in worst[:GALLERY_IMAGES]:
        verdict = image.verdict
        label = (image.sample.label if verdict.ood else None) or f"as {verdict.label}"
        file = PurePath(image.sample.name).name
        tiles.append(pages.tile(image.sample, label, f"energy {verdict.energy:.2f}", file))
    return _Gallery(len(images), tiles)


def _mined(epochs: Sequence[Sequence[Pixels]]) -> dict[int, list[pages.Tile]]:
    numbered = [(number, images) for number, images in enumerate(epochs, 1) if len(images)]
    return {
        number: [
            pages.tile(Sample(f"Mined in epoch {number}", partial(np.asarray, pixels)))
            for pixels in images
        ]
        for number, images in _spread(numbered, MINED_EPOCHS)
    }


def _lookalikes(samples: Sequence[Sample]) -> _Gallery:
    shown = _spread(samples, GALLERY_IMAGES)
    return _Gallery(len(samples), [pages.tile(one, PurePath(one.name).name) for one in shown])


def _spread[T](items: Sequence[T], limit: int) -> list[T]:
    """At most `limit` items at even steps, with the first and the last."""
    return [items[round(i)] for i in np.linspace(0, len(items) - 1, min(limit, len(items)))]


def _figure_uri(figure: Figure) -> str:
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None})
    return pages.data_uri(file.getvalue(), "image/svg+xml")
