"""A job's images, decoded and each given its part."""

from dataclasses import dataclass
from itertools import batched

import numpy as np
import torch

from ood_guard.parallel import parallel_map
from ood_guard.progress import Track
from ood_guard.samples import Sample, Skipped
from ood_guard_training.cache import ImageCache
from ood_guard_training.duplicates import Originals, copy_tolerance, group_copies
from ood_guard_training.job import Job, require_classes
from ood_guard_training.poem.data import Roles
from ood_guard_training.splits import Member, one_per_group, split_valid
from ood_guard_training.synthetic import synthetic_pool

_MOST_HELD_OUT = 200


@dataclass(frozen=True)
class Corpus:
    cache: ImageCache
    classes: list[str]
    roles: Roles
    distinct: torch.Tensor
    """The training images, without copies."""
    calibration: list[Sample]
    test: list[Sample]
    held_out_outliers: list[Sample]
    """A tenth of the pool, to measure on when the user gives no foreign set."""
    has_own_pool: bool
    copies: list[Skipped]
    """The images that were left out in favour of another, whose name is in the reason."""
    notes: list[str]


def gather(job: Job, cache: ImageCache, track: Track) -> Corpus:
    recipe, samples = job.recipe, cache.samples
    rng = np.random.default_rng(recipe.seed)
    valid = cache.add(job.valid, recipe.valid_variation, "Reading images", track)
    require_classes(samples)
    some = [job.pool[i] for i in sorted(rng.permutation(len(job.pool))[: recipe.pool_size])]
    pool = cache.add(some, recipe.pool_variation, "Reading outliers", track)
    known = cache.add(job.known, recipe.valid_variation, "Reading known foreign", track)

    thumbnails = cache.thumbnails(valid + known)
    tolerance = copy_tolerance(thumbnails[: len(valid)])
    groups = group_copies(thumbnails, tolerance).tolist()
    # Where a picture is both labelled and confirmed as foreign, the confirmation wins.
    foreign = dict(zip(groups[len(valid) :], known, strict=True))
    members = [Member(i, str(samples[i].label), groups[i], samples[i].split) for i in valid]
    members = [member for member in members if member.group not in foreign]
    split = split_valid(members, job.guarantee, recipe.seed, recipe.calibration_size)
    classes = require_classes([samples[member.index] for member in split.train + split.test])
    unique = {(cache.digests[m.index], m.label): m for m in split.train}.values()
    train = [member.index for member in unique]
    used = {*train, *(member.index for member in split.calibration + split.test)}
    kept = {groups[i]: i for i in sorted(used)} | foreign
    spare = {i: kept[groups[i]] for i in valid if i not in used}
    own = _copies_in(pool, Originals(thumbnails[: len(valid)], tolerance), cache)
    unused = {
        "valid images, as copies of others or of known foreign ones": len(spare),
        "outliers, as copies of valid images": len(own),
        "outliers, beyond the recipe's pool_size": len(job.pool) - len(some),
    }
    pool = list({cache.digests[i]: i for i in pool if i not in own}.values())

    # Valid images taken apart teach a new network shapes. A pretrained one knows them.
    parts = [] if recipe.backbone else list(cache.read(rng.permutation(train)[:1000]))
    side = cache.viewer.detail * 3 // 2
    made = synthetic_pool(recipe.synthetic, side, parts, recipe.seed)
    synthetic = cache.add(made, recipe.pool_variation, "Drawing outliers", track)
    held_out = [] if job.foreign else _a_tenth(pool) or _a_tenth(synthetic)
    pool = sorted({*pool, *synthetic} - set(held_out))

    notes = [f"Left out: {count} of the {why}." for why, count in unused.items() if count]
    if any(member.split == "val" for member in members) and not split.on_validation:
        notes.append("The val split is too small for the guarantee, so it joined the rest.")
    numbers = {name: number for number, name in enumerate(classes)}
    labels = [numbers.get(str(sample.label), -1) for sample in samples]
    return Corpus(
        cache,
        classes,
        Roles(*(torch.tensor(part, dtype=torch.long) for part in (labels, train, pool, known))),
        distinct=torch.tensor([member.index for member in one_per_group(unique)]),
        calibration=[samples[member.index] for member in split.calibration],
        test=[samples[member.index] for member in split.test],
        held_out_outliers=[samples[i] for i in held_out],
        has_own_pool=bool(job.pool),
        copies=[
            Skipped(samples[copy].name, f"A copy of {samples[original].name}")
            for copy, original in (spare | own).items()
        ],
        notes=notes,
    )


def _a_tenth(images: list[int]) -> list[int]:
    """From end to end, since a pool is often sorted by class."""
    return images[9 :: max(10, len(images) // _MOST_HELD_OUT)][:_MOST_HELD_OUT]


def _copies_in(pool: list[int], originals: Originals, cache: ImageCache) -> dict[int, int]:
    """Each copy, and an original of it."""

    def among(images: tuple[int, ...]) -> list[tuple[int, int]]:
        return [(images[at], of) for at, of in originals.copies(cache.thumbnails(images)).tolist()]

    return dict(pair for part in parallel_map(among, batched(pool, 4096)) for pair in part)
