"""What the user asked for, read and checked before any long work starts."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from statistics import median

from ood_guard.datasets import read_dataset
from ood_guard.errors import GuardError, ImageError
from ood_guard.evaluation import read_foreign_sets
from ood_guard.images import decode
from ood_guard.samples import Sample, Skipped, first_split
from ood_guard.threshold import Guarantee
from ood_guard_training.digits import digit_samples, photo_samples
from ood_guard_training.recipe import Recipe
from ood_guard_training.splits import require_images

_TINY_BELOW = 32


@dataclass(frozen=True)
class Sources:
    """Where the images are. Without `data`, the digits are used."""

    data: str | None = None
    outliers: str | None = None
    known_foreign: Sequence[str] = ()
    ood: Sequence[str] = ()
    test: str | None = None
    """Valid images to measure on, in place of the test split of `data`."""


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    guarantee: Guarantee
    valid: list[Sample]
    pool: list[Sample] = field(default_factory=list)
    known: list[Sample] = field(default_factory=list)
    foreign: dict[str, list[Sample]] = field(default_factory=dict)
    """Measured at the end, and never trained on."""
    skipped: list[Skipped] = field(default_factory=list)


def plan(
    sources: Sources, recipe: str | None, overrides: Mapping[str, object], guarantee: Guarantee
) -> Job:
    samples = digit_samples() if sources.data is None else read_dataset(sources.data)
    if not any(sample.split in (None, "train") for sample in samples):
        first = "val" if any(sample.split == "val" for sample in samples) else "test"
        samples = [replace(s, split=None) if s.split == first else s for s in samples]
    if sources.test is not None:
        samples = [sample for sample in samples if sample.split != "test"]
        test = first_split(read_dataset(sources.test), "test", "val")
        samples += [replace(sample, split="test") for sample in test]
    valid = [sample for sample in samples if sample.label is not None]
    classes = require_classes(valid)
    require_images(sum(sample.split != "test" for sample in valid), len(classes), guarantee)

    if recipe is None:
        pretrained = overrides.get("backbone") or overrides.get("weights")
        recipe = "tiny" if not pretrained and typical_side(valid) < _TINY_BELOW else "accurate"
    foreign = read_foreign_sets(sources.ood)
    job = Job(
        Recipe.load(recipe, overrides),
        guarantee,
        valid,
        pool=[] if sources.outliers is None else read_dataset(sources.outliers),
        known=[sample for data in sources.known_foreign for sample in read_dataset(data)],
        foreign={"photos": photo_samples()} if sources.data is None and not foreign else foreign,
        skipped=[Skipped(s.name, "The image has no class.") for s in samples if s.label is None],
    )
    for images in (job.valid, job.pool, job.known, *job.foreign.values()):
        _require_readable(images)
    return job


def _require_readable(samples: Sequence[Sample]) -> None:
    fault = ""
    for sample in samples:
        try:
            decode(sample.read(), _TINY_BELOW)
            return
        except ImageError as error:
            fault = fault or f"{sample.name}: {error}"
    if fault:
        raise GuardError(f"No image of one data set can be read. {fault}")


def require_classes(samples: Sequence[Sample]) -> list[str]:
    """The classes in the order of the model's outputs."""
    classes = sorted({s.label for s in samples if s.label is not None and s.split != "test"})
    if len(classes) < 2:
        found = f"only one class, {classes[0]!r}" if classes else "no readable labelled images"
        raise GuardError(
            f"The data has {found}. A classifier needs two classes or more: put each in its own "
            "folder, such as DATA/cats and DATA/dogs, or give labels."
        )
    if unknown := sorted({str(sample.label) for sample in samples} - set(classes)):
        raise GuardError(
            f"The classes {unknown} have test images only. Add training images, or remove them."
        )
    return classes


def typical_side(samples: Sequence[Sample], most: int = _TINY_BELOW) -> int:
    """The longer side of a typical image, up to a size from which it makes no difference."""
    sides = []
    for sample in samples[:: 1 + len(samples) // 15]:
        with suppress(ImageError):
            sides.append(min(most, max(decode(sample.read(), most).size)))
    return round(median(sides or [most]))
