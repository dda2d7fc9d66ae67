"""Pool images that show the user's own classes. Boundary mining would pick exactly those."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ood_guard_training.poem import cluster

_REFERENCE_IMAGES = 10_000


def find_lookalikes(valid: Tensor, pool: Tensor, features: Tensor) -> Tensor:
    """By a pretrained network's features: as near to the valid images as they are to each other."""
    reference = normalize(features[reference_images(valid)])

    def nearness(images: Tensor, rank: int = 1) -> Tensor:
        similarities = (normalize(features[part]) @ reference.T for part in images.split(1024))
        return listed(part.topk(rank).values[:, -1] for part in similarities)

    return most_alike(nearness(reference_images(valid), rank=2), pool, nearness, spread=4)


def most_alike(own: Tensor, pool: Tensor, score: Callable[[Tensor], Tensor], spread: int) -> Tensor:
    """The pool's images to leave out, highest score first. `own` has the valid images' scores.

    Half of the valid images in a pool beat the median valid image, and hardly any foreign one does.
    No more than `spread` times that count are taken, so a clean pool keeps its hardest images.
    """
    theirs = cluster.gathered(score(cluster.share(pool)))
    plausible = int((theirs > own.quantile(0.01)).sum())
    typical = int((theirs > own.median()).sum())
    count = min(plausible, spread * typical, len(pool) - len(pool) // 10 - 1)
    return pool[theirs.topk(count).indices]


def reference_images(valid: Tensor) -> Tensor:
    return valid[:: 1 + len(valid) // _REFERENCE_IMAGES]


def listed(parts: Iterable[Tensor]) -> Tensor:
    """Like `cat`. Keeping the small parts between the large batches would fragment the heap."""
    return torch.tensor([value for part in parts for value in part.tolist()])
