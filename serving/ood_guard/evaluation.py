"""What a guard does to labelled valid images and to sets of foreign ones."""

import os
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from ood_guard.bundle import TRAINED_ON
from ood_guard.calibration import digest
from ood_guard.datasets import is_standard_set, read_dataset
from ood_guard.detection import detection
from ood_guard.errors import GuardError, ImageError
from ood_guard.guard import Guard, Verdict
from ood_guard.images import Pixels
from ood_guard.paths import expand_home
from ood_guard.progress import Track, untracked
from ood_guard.renditions import RENDITIONS, renditions
from ood_guard.runtime import Outputs
from ood_guard.samples import Sample, Skipped, first_split


@dataclass(frozen=True)
class Judged:
    sample: Sample
    verdicts: list[Verdict]
    """One per rendition, or only that of the image as given."""

    @property
    def verdict(self) -> Verdict:
        return self.verdicts[0]


@dataclass
class Evaluation:
    valid: list[Judged] = field(default_factory=list)
    foreign: dict[str, list[Judged]] = field(default_factory=dict)
    skipped: list[Skipped] = field(default_factory=list)
    trained_on: set[str] = field(default_factory=set)
    """The names of the images, valid or foreign, that the model has learnt from."""

    def without(self, names: Container[str]) -> Evaluation:
        def kept(images: list[Judged]) -> list[Judged]:
            return [image for image in images if image.sample.name not in names]

        foreign = {name: kept(images) for name, images in self.foreign.items()}
        return Evaluation(kept(self.valid), foreign, self.skipped)

    def caveats(self) -> list[str]:
        text = "The model was trained on {} of these images, so the figures flatter it."
        return [text.format(len(self.trained_on))] if self.trained_on else []

    def summary(self) -> dict[str, Any]:
        """The figures, as fractions. This is what `evaluate --json` prints."""
        by_class: dict[str, list[Judged]] = {}
        for image in self.valid:
            if image.sample.label is not None:
                by_class.setdefault(image.sample.label, []).append(image)
        energies = [image.verdict.energy for image in self.valid]
        by_rendition = zip(*(image.verdicts for image in self.valid), strict=True)
        return {
            "model": self.valid[0].verdict.model,
            "version": self.valid[0].verdict.version,
            "threshold": self.valid[0].verdict.threshold,
            **_valid_figures(self.valid),
            "renditions": dict(zip(RENDITIONS, map(_accept_rate, by_rendition), strict=False)),
            "classes": {label: _valid_figures(by_class[label]) for label in sorted(by_class)},
            "ood": {
                name: {
                    "images": len(images),
                    "ood_accept_rate": _accept_rate(image.verdict for image in images),
                    **asdict(detection(energies, [image.verdict.energy for image in images])),
                }
                for name, images in self.foreign.items()
            },
            "trained_on": len(self.trained_on),
            "skipped": [{"file": item.name, "reason": item.reason} for item in self.skipped],
        }


def read_foreign_sets(paths: Sequence[str]) -> dict[str, list[Sample]]:
    """Each set under its file or folder name, or under its whole path if names collide."""
    places = [Path(expand_home(path)).resolve() for path in paths]
    names = [place.name if os.path.isdir(place) else place.stem for place in places]  # noqa: PTH112
    keys = names if len(set(names)) == len(names) else paths
    return {key: read_foreign(path) for key, path in zip(keys, paths, strict=True)}


def read_foreign(data: str) -> list[Sample]:
    """All of a user's own set, but of a standard set the test split, as papers report it."""
    samples = read_dataset(data)
    return first_split(samples, "test") if is_standard_set(data) else samples


def read_test_sets(data: str, ood: Sequence[str]) -> tuple[list[Sample], dict[str, list[Sample]]]:
    """Valid images, from the test or validation split if there is one, and the foreign sets."""
    return first_split(read_dataset(data), "test", "val"), read_foreign_sets(ood)


def evaluate(
    guard: Guard,
    valid: Sequence[Sample],
    foreign: Mapping[str, Sequence[Sample]],
    track: Track = untracked,
    with_renditions: bool = True,
) -> Evaluation:
    labels = {sample.label for sample in valid if sample.label is not None}
    if unknown := sorted(labels - set(guard.manifest.classes)):
        raise GuardError(
            f"The model does not know the classes {unknown}; it has {guard.manifest.classes}. "
            "Rename them, or pass those images as --ood."
        )
    evaluation = Evaluation()
    learnt = set(guard.bundle.array(TRAINED_ON).tolist())

    def noted(sample: Sample, pixels: Pixels) -> Pixels:
        if digest(pixels[0]) in learnt:
            evaluation.trained_on.add(sample.name)
        return pixels

    def judge(
        name: str, samples: Sequence[Sample], prepare: Callable[[Sample], Pixels]
    ) -> list[Judged]:
        if not samples:
            return []
        outputs = track(guard.runtime.map(prepare, samples), f"Judging {name}", len(samples))
        results = [judged(guard, *pair) for pair in zip(samples, outputs, strict=True)]
        evaluation.skipped += [result for result in results if isinstance(result, Skipped)]
        if images := [result for result in results if isinstance(result, Judged)]:
            return images
        last = evaluation.skipped[-1]
        raise GuardError(f"None of {name} can be read. {last.name}: {last.reason}")

    def as_given(sample: Sample) -> Pixels:
        return noted(sample, guard.pixels(sample.read()))

    def rendered(sample: Sample) -> Pixels:
        return noted(sample, renditions(sample.read(), guard.manifest.preprocessing))

    evaluation.valid = judge("the valid images", valid, rendered if with_renditions else as_given)
    evaluation.foreign = {name: judge(name, images, as_given) for name, images in foreign.items()}
    return evaluation


def judged(guard: Guard, sample: Sample, outputs: Outputs | ImageError) -> Judged | Skipped:
    verdicts = []
    for row in range(1 if isinstance(outputs, ImageError) else len(outputs["energy"])):
        verdict = guard.verdict(outputs, row)
        if isinstance(verdict, ImageError):
            return Skipped(sample.name, verdict.message)
        verdicts.append(verdict)
    return Judged(sample, verdicts)


def _accept_rate(verdicts: Iterable[Verdict]) -> float:
    return fmean(not verdict.ood for verdict in verdicts)


def _valid_figures(images: Sequence[Judged]) -> dict[str, float | None]:
    right = [i.verdict.label == i.sample.label for i in images if i.sample.label is not None]
    return {
        "images": len(images),
        "accuracy": fmean(right) if right else None,
        "id_accept_rate": _accept_rate(image.verdict for image in images),
    }
