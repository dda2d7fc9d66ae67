"""Kept flagged images in groups of similar ones: a page to look at, and folders to train on."""

import hashlib
import os
import shlex
import shutil
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics import silhouette_score
from sklearn.preprocessing import normalize

from ood_guard import flagged, pages
from ood_guard.errors import GuardError
from ood_guard.parallel import parallel_map
from ood_guard.progress import Track, untracked
from ood_guard.samples import Sample, Skipped

MAX_GROUPS = 12

# In grey levels, between pictures reduced to 16 x 16.
_FAINT = 4
# A p-value. With the fewest calibration images, 59, even the most foreign image gets 1/60.
_BORDERLINE = 0.017


@dataclass(frozen=True)
class Kept:
    path: Path
    record: flagged.Record
    tile: pages.Tile
    outline: NDArray[np.float32]
    """The picture in grey, 16 x 16."""


@dataclass(frozen=True)
class Group:
    name: str
    images: list[Kept]
    """Of one model version, with similar ones side by side."""

    @property
    def version(self) -> str:
        return self.images[0].record.verdict.version

    @property
    def label(self) -> str:
        """The class that most of them would have been given."""
        return Counter(image.record.verdict.label for image in self.images).most_common(1)[0][0]

    @property
    def period(self) -> tuple[datetime, datetime]:
        times = [image.record.time for image in self.images]
        return min(times), max(times)

    @property
    def hint(self) -> str | None:
        """What the pixels and the verdicts suggest, if anything."""
        outlines = np.stack([image.outline for image in self.images])
        if np.median(outlines.std(axis=(1, 2))) < _FAINT:
            return "Most are blank: a covered, dark or broken camera?"
        if len(outlines) > 2 and np.median(outlines.std(axis=0)) < _FAINT:
            return "They are nearly the same picture: a stuck camera, or a placeholder?"
        if median(image.record.verdict.p_value for image in self.images) > _BORDERLINE:
            return "Most are only just over the threshold. Look closely: they may be valid."
        return None


@dataclass(frozen=True)
class Review:
    groups: list[Group]
    skipped: list[Skipped]
    copies: Path
    """A subfolder for each group. The server may drop an image at any time; these stay."""

    @property
    def train_option(self) -> str:
        return f"--known-foreign {shlex.quote(str(self.copies))}"


def write_review(folder: Path, out: Path, track: Track = untracked) -> Review:
    """Write the page, and beside it the groups. Both are private, as the kept images are."""
    if out.is_dir():
        raise GuardError(f"{out} is a folder. Give --out a file name, such as review.html.")
    images, skipped = _read_folder(folder, track)
    groups = group(images)
    review = Review(groups, skipped, _copies_folder(groups, folder, out))
    page = pages.render("ood_guard", "review.html", {"review": review, "folder": folder})
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".review-", dir=out.parent) as scratch:
            if not review.copies.exists():  # Or else a person may have weeded it already.
                _copy(groups, Path(scratch, "groups")).rename(review.copies)
            draft = Path(scratch, "page")
            draft.touch(mode=0o600)
            draft.write_text(page, encoding="utf-8")
            draft.replace(out)
    except OSError as error:
        raise GuardError(f"Cannot write {out}: {error.strerror}. Give another --out.") from error
    return review


def group(images: Sequence[Kept]) -> list[Group]:
    """The largest group comes first. Features of different models cannot be compared."""
    by_model: dict[tuple[str, int], list[Kept]] = {}
    for image in images:
        key = image.record.verdict.version, len(image.record.features)
        by_model.setdefault(key, []).append(image)
    parts = [
        [alike[index] for index in cluster]
        for alike in by_model.values()
        for cluster in _clusters(np.array([image.record.features for image in alike]))
    ]
    parts.sort(key=len, reverse=True)
    return [Group(f"group-{number:02}", part) for number, part in enumerate(parts, 1)]


def _clusters(features: NDArray[np.float64]) -> list[list[int]]:
    """Ward's clusters of the features' directions, each in the order of the tree's leaves.

    A person merges two groups at a glance but must split one image by image. So of the cuts that
    have nearly the best silhouette, this takes the finest.
    """
    if len(features) < 4:
        return [list(range(len(features)))]
    distances = pdist(normalize(features))
    tree, square = hierarchy.ward(distances), squareform(distances)
    counts = range(2, min(MAX_GROUPS, len(features) // 2) + 1)
    cuts = [hierarchy.fcluster(tree, count, "maxclust") for count in counts]
    scores = [
        silhouette_score(square, cut, metric="precomputed") if cut.max() > 1 else 0 for cut in cuts
    ]
    good = max(scores) - 0.2 * abs(max(scores))
    cut = [cut for cut, score in zip(cuts, scores, strict=True) if score >= good][-1]
    order = hierarchy.leaves_list(tree)
    return [order[cut[order] == label].tolist() for label in np.unique(cut)]


def _read_folder(folder: Path, track: Track) -> tuple[list[Kept], list[Skipped]]:
    try:
        entries = sorted(flagged.entries(folder), key=lambda entry: entry.image)
    except FileNotFoundError, NotADirectoryError:
        raise GuardError(
            f"{folder} is not a folder of flagged images. Give the one that "
            f"`ood-guard serve --keep-flagged` fills, with its hidden {flagged.RECORDS} folder."
        ) from None
    except OSError as error:
        raise GuardError(
            f"Cannot read {folder}: {error.strerror}. Run this as the user who runs the server."
        ) from error
    if not entries:
        raise GuardError(f"{folder} holds no flagged images yet. Try again after some traffic.")
    results = list(track(parallel_map(partial(_read, folder), entries), "Reading", len(entries)))
    skipped = [result for result in results if isinstance(result, Skipped)]
    if images := [result for result in results if isinstance(result, Kept)]:
        return images, skipped
    raise GuardError(f"None of {folder} can be read. {skipped[0].name}: {skipped[0].reason}")


def _read(folder: Path, entry: flagged.Entry) -> Kept | Skipped:
    path = folder / entry.image
    try:
        record = flagged.Record.model_validate_json(entry.record_file(folder).read_bytes())
    except OSError, ValidationError:
        return Skipped(str(path), "Its record is damaged or gone.")
    if (picture := pages.thumbnail(Sample(entry.image, partial(Path, path)))) is None:
        return Skipped(str(path), "The image is damaged or gone.")
    tile = pages.Tile(pages.thumbnail_uri(picture), entry.image, (entry.image,))
    return Kept(path, record, tile, np.asarray(picture.convert("L").resize((16, 16)), np.float32))


def _copies_folder(groups: Sequence[Group], folder: Path, out: Path) -> Path:
    """Named after its content, so that a later review never overwrites a person's choices."""
    names = [[image.path.name for image in group.images] for group in groups]
    name = f"{out.stem}-{hashlib.sha256(str(names).encode()).hexdigest()[:6]}"
    # Among the kept images it is hidden, or they would all count twice as DATA.
    return out.with_name(f".{name}" if out.resolve().is_relative_to(folder.resolve()) else name)


def _copy(groups: Sequence[Group], target: Path) -> Path:
    target.mkdir(mode=0o700)
    for group in groups:
        (target / group.name).mkdir()
        for image in group.images:
            copy = target / group.name / image.path.name
            try:
                os.link(image.path, copy)
            except FileNotFoundError:  # The server has dropped it meanwhile.
                continue
            except OSError:  # Another file system, or one without hard links.
                shutil.copy(image.path, copy)
    return target
