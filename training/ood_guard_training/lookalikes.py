"""Pool images that show the user's own classes. Boundary mining would pick exactly those."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

_REFERENCE_IMAGES = 10_000


def find_lookalikes(valid: Tensor, pool: Tensor) -> Tensor:
    """The positions in `pool` of features that are as near to `valid` as valid images are.

    Half of the valid images in a pool are nearer than the median valid image, and hardly any
    foreign one is. That count limits how many are taken, so a clean pool keeps its hardest images.
    """
    valid = normalize(valid[:: 1 + len(valid) // _REFERENCE_IMAGES])
    own, theirs = _nearness(valid, valid, rank=2), _nearness(pool, valid, rank=1)
    plausible = int((theirs > own.quantile(0.01)).sum())
    typical = int((theirs > own.median()).sum())
    return theirs.topk(min(plausible, 4 * typical)).indices


def _nearness(queries: Tensor, reference: Tensor, rank: int) -> Tensor:
    parts = normalize(queries).split(1024)
    return torch.cat([(part @ reference.T).topk(rank).values[:, -1] for part in parts])
