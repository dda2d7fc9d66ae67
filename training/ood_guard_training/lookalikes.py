"""Pool images that show the user's own classes. Boundary mining would pick exactly those."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ood_guard_training.poem import cluster

_REFERENCE_IMAGES = 10_000


def find_lookalikes(
    valid: Tensor, pool: Tensor, features: Callable[[Tensor], Iterable[Tensor]]
) -> Tensor:
    """The pool's images to leave out, nearest first. `features` streams those of any images.

    A look-alike is as near to the valid images as they are to each other.
    Half of the valid images in a pool are nearer than the median valid image, and hardly any
    foreign one is. That count limits how many are taken, so a clean pool keeps its hardest images.
    """
    reference = normalize(torch.cat(list(features(valid[:: 1 + len(valid) // _REFERENCE_IMAGES]))))
    own = _nearness(reference.split(1024), reference, rank=2)
    theirs = cluster.gathered(_nearness(features(cluster.share(pool)), reference, rank=1))
    plausible = int((theirs > own.quantile(0.01)).sum())
    typical = int((theirs > own.median()).sum())
    count = min(plausible, 4 * typical, len(pool) - len(pool) // 10 - 1)
    return pool[theirs.topk(count).indices]


def _nearness(queries: Iterable[Tensor], reference: Tensor, rank: int) -> Tensor:
    nearest = ((normalize(part) @ reference.T).topk(rank).values[:, -1] for part in queries)
    return torch.tensor([value for part in nearest for value in part.tolist()])
