"""Copies of one picture, also when they were resized or saved in another format."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist

from ood_guard.images import Pixels

_SIDE = 16
THUMBNAIL_SHAPE = (_SIDE, _SIDE, 3)
# Root-mean-square differences of thumbnails, in grey levels. Saving a photo again changes 1 to 3.
_MOST = 6.0
_SHARE_OF_CLOSE = 0.25
_NEIGHBOURS = 16
# The share of two pictures' edges that differ: under a tenth for copies, and one if unrelated.
_MOST_EDGES = 0.25


def thumbnail(pixels: Pixels) -> Pixels:
    return np.asarray(Image.fromarray(pixels).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))


def copy_tolerance(thumbnails: Pixels) -> float:
    """Tighter where many pictures are much alike, as those of a few fixed cameras are."""
    some = np.reshape(thumbnails[:: 1 + len(thumbnails) // 200], (-1, 3 * _SIDE**2))
    differences = pdist(some) / np.sqrt(some.shape[1])
    close = np.quantile(differences[differences > 0], 0.03) if differences.any() else 0
    return min(_MOST, _SHARE_OF_CLOSE * float(close))


class Originals:
    """Thumbnails, among which to look for those of other pictures."""

    def __init__(self, thumbnails: Pixels, tolerance: float) -> None:
        self._thumbnails = thumbnails
        self._tree = KDTree(_coarse(thumbnails))
        self._tolerance = tolerance

    def copies(self, thumbnails: Pixels) -> NDArray[np.int64]:
        """Rows of two positions: a thumbnail's, and that of an original which it is a copy of."""
        reach = 4 * self._tolerance + 1e-6
        gaps, near = self._tree.query(_coarse(thumbnails), _NEIGHBOURS, distance_upper_bound=reach)
        pairs = np.column_stack([np.isfinite(gaps).nonzero()[0], near[np.isfinite(gaps)]])
        parts = []
        for part in np.array_split(pairs, 1 + len(pairs) // 10_000):
            one, other = thumbnails[part[:, 0]].astype(np.float32), self._thumbnails[part[:, 1]]
            close = np.square(one - other).mean(axis=(1, 2, 3)) <= self._tolerance**2
            parts.append(part[close][_same_edges(one[close], other[close])])
        return np.concatenate(parts)


def group_copies(thumbnails: Pixels, tolerance: float) -> NDArray[np.int64]:
    """A group number for each thumbnail. Copies share theirs."""
    flat = thumbnails.reshape(len(thumbnails), -1)
    _, first, inverse = np.unique(flat.view(f"V{flat.shape[1]}").ravel(), True, True)
    distinct = thumbnails[first]
    copies = Originals(distinct, tolerance).copies(distinct)
    graph = coo_array((np.ones(len(copies)), tuple(copies.T)), shape=(len(distinct),) * 2)
    return np.asarray(connected_components(graph, directed=False)[1][inverse], dtype=np.int64)


def _same_edges(one: NDArray[np.float32], other: Pixels) -> NDArray[np.bool_]:
    """Tells apart small or clear things on one backdrop, whose pixels hardly differ."""

    def edges(thumbnails: NDArray[np.number]) -> NDArray[np.float64]:
        grey = thumbnails.mean(axis=3)
        return np.asarray(sum(np.square(np.diff(grey, axis=n)).mean(axis=(1, 2)) for n in (1, 2)))

    rounding = 2  # All that a blank picture has.
    return edges(one - other) <= _MOST_EDGES * (edges(one) + edges(other) + rounding)


def _coarse(thumbnails: Pixels) -> NDArray[np.float64]:
    """16 averages. Averaging never enlarges a difference, so copies are neighbours here too."""
    blocks = thumbnails.reshape(-1, 4, _SIDE // 4, 4, 3 * _SIDE // 4)
    return np.asarray(blocks.mean(axis=(2, 4)).reshape(-1, 16))
