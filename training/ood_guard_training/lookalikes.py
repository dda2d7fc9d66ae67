"""Pool images that show the user's own classes. Boundary mining would pick exactly those."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ood_guard_training.poem.data import Roles

_REFERENCE_IMAGES = 10_000


def without_lookalikes(roles: Roles, valid: Tensor, pool: Tensor) -> tuple[Roles, Tensor]:
    """The cleaned roles and the images left out, from features of valid images and of the pool.

    A look-alike is as near to the valid images as they are to each other.
    Half of the valid images in a pool are nearer than the median valid image, and hardly any
    foreign one is. That count limits how many are taken, so a clean pool keeps its hardest images.
    """
    valid = normalize(valid[:: 1 + len(valid) // _REFERENCE_IMAGES])
    own, theirs = _nearness(valid, valid, rank=2), _nearness(pool, valid, rank=1)
    plausible = int((theirs > own.quantile(0.01)).sum())
    typical = int((theirs > own.median()).sum())
    count = min(plausible, 4 * typical, len(pool) - len(pool) // 10 - 1)
    left_out = roles.pool[theirs.topk(count).indices]
    return replace(roles, pool=roles.pool[~torch.isin(roles.pool, left_out)]), left_out


def _nearness(queries: Tensor, reference: Tensor, rank: int) -> Tensor:
    parts = normalize(queries).split(1024)
    return torch.cat([(part @ reference.T).topk(rank).values[:, -1] for part in parts])
