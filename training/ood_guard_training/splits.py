"""Which valid images train, which set the threshold, and which test."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ood_guard.errors import GuardError
from ood_guard.threshold import Guarantee

TRAINING_ONLY = "training only"
"""The split of images that had a say in choosing the model, and so must not calibrate it."""

_CALIBRATION_SHARE = 0.2
_LEAST_TRAINING = 10


@dataclass(frozen=True, slots=True)
class Member:
    index: int
    label: str
    group: int
    """Shared by the copies of one picture."""
    split: str | None = None


@dataclass(frozen=True)
class Split:
    train: list[Member]
    calibration: list[Member]
    """One image of each group, since copies would make the guarantee look surer than it is."""
    test: list[Member]

    @property
    def on_validation(self) -> bool:
        return all(member.split == "val" for member in self.calibration)


def require_images(images: int, classes: int, guarantee: Guarantee) -> None:
    needed = guarantee.minimum_images + max(_LEAST_TRAINING, classes)
    if images < needed:
        raise GuardError(
            f"There are {images} distinct images, and {needed} is the least that will do: a "
            f"guarantee of {guarantee} holds out {guarantee.minimum_images} for calibration. "
            "Add images, or lower --tpr or --confidence."
        )


def split_valid(members: Sequence[Member], guarantee: Guarantee, seed: int, most: int) -> Split:
    """Calibrate on the user's validation split if it is large enough, or else hold out a fifth.

    `most` limits either, unless the guarantee needs more.
    """
    most = max(most, guarantee.minimum_images)
    rng = np.random.default_rng(seed)
    test = [member for member in members if member.split == "test"]
    usable = _without([member for member in members if member.split != "test"], test)
    validation = one_per_group(member for member in usable if member.split == "val")
    # A class that is only in the validation split has to be learnt from there.
    trained = {member.label for member in _without(usable, validation)}
    validation = _without(validation, [m for m in usable if m.label not in trained])
    if len(validation) >= guarantee.minimum_images:
        chosen = rng.permutation(len(validation))[:most]
        calibration = [validation[position] for position in sorted(chosen)]
    else:
        calibration = _hold_out(usable, guarantee, most, rng)
    return Split(_without(usable, calibration), calibration, test)


def one_per_group(members: Iterable[Member]) -> list[Member]:
    first: dict[int, Member] = {}
    for member in members:
        first.setdefault(member.group, member)
    return list(first.values())


def _hold_out(
    members: Sequence[Member], guarantee: Guarantee, most: int, rng: np.random.Generator
) -> list[Member]:
    """The same share of each class, but never a class's last image."""
    shuffled = [members[position] for position in rng.permutation(len(members)).tolist()]
    spared = {member.label: member for member in shuffled}
    distinct = one_per_group(shuffled)
    require_images(len(distinct), len(spared), guarantee)

    by_class = defaultdict(list)
    barred = [member for member in members if member.split == TRAINING_ONLY]
    for member in _without(distinct, [*spared.values(), *barred]):
        by_class[member.label].append(member)
    places: dict[Member, float] = {}
    for part in by_class.values():
        offset = rng.random()
        places |= {member: (turn + offset) / (len(part) + 1) for turn, member in enumerate(part)}
    guarantee.require(len(places))
    count = min(most, max(round(_CALIBRATION_SHARE * len(distinct)), guarantee.minimum_images))
    return sorted(sorted(places, key=places.__getitem__)[:count], key=lambda member: member.index)


def _without(members: Iterable[Member], others: Iterable[Member]) -> list[Member]:
    groups = {other.group for other in others}
    return [member for member in members if member.group not in groups]
