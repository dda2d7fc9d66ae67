"""Copies of one picture, also when they were resized or saved in another format."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist

from ood_guard.images import Pixels

_SIDE = 16
# Root-mean-square differences of thumbnails, in grey levels. Saving a photo again changes 1 to 3.
_MOST = 6.0
_SHARE_OF_CLOSE = 0.25
_NEIGHBOURS = 16


def thumbnail(pixels: Pixels) -> Pixels:
    return np.asarray(Image.fromarray(pixels).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))


def copy_tolerance(thumbnails: Sequence[Pixels]) -> float:
    """Tighter where many pictures are much alike, as those of a few fixed cameras are."""
    some = np.reshape(thumbnails[:: 1 + len(thumbnails) // 200], (-1, 3 * _SIDE**2))
    differences = pdist(some) / np.sqrt(some.shape[1])
    close = np.quantile(differences[differences > 0], 0.03) if differences.any() else 0
    return min(_MOST, _SHARE_OF_CLOSE * float(close))


def group_copies(thumbnails: Sequence[Pixels], tolerance: float) -> NDArray[np.int64]:
    """A group number for each thumbnail. Copies share theirs."""
    flat = np.stack(thumbnails).reshape(len(thumbnails), -1)
    _, first, inverse = np.unique(flat.view(f"V{flat.shape[1]}").ravel(), True, True)
    distinct = flat[first]
    # Averaging never enlarges a difference, so copies are neighbours among these 16 averages too.
    coarse = (
        distinct.reshape(-1, 4, _SIDE // 4, 4, 3 * _SIDE // 4).mean(axis=(2, 4)).reshape(-1, 16)
    )
    gaps, others = KDTree(coarse).query(coarse, _NEIGHBOURS, distance_upper_bound=4 * tolerance)
    pairs = np.column_stack([np.isfinite(gaps).nonzero()[0], others[np.isfinite(gaps)]])
    parts = []
    for part in np.array_split(pairs, 1 + len(pairs) // 10_000):
        differences = distinct[part[:, 0]].astype(np.float32) - distinct[part[:, 1]]
        parts.append(part[np.square(differences).mean(axis=1) <= tolerance**2])
    copies = np.concatenate(parts)
    graph = coo_array((np.ones(len(copies)), tuple(copies.T)), shape=(len(distinct),) * 2)
    return np.asarray(connected_components(graph, directed=False)[1][inverse], dtype=np.int64)
