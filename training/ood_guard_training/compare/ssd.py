"""SSD+: features from a supervised contrastive loss, scored by Mahalanobis distance.

Sehwag, Chiang and Mittal: A unified framework for self-supervised outlier detection, ICLR 2021.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from ood_guard_training.compare.judges import Fitted, Judge, Judgement
from ood_guard_training.compare.library import gaussians

PROJECTION = 128
_TEMPERATURE = 0.5


def contrastive(valid: Tensor, labels: Tensor, outliers: Tensor) -> dict[str, Tensor]:
    """-mean log softmax(z . z' / t) over the other images z' of z's class, among all others."""
    itself = torch.eye(len(valid), dtype=torch.bool, device=valid.device)
    similarities = normalize(valid) @ normalize(valid).T / _TEMPERATURE
    surprise = -similarities.masked_fill(itself, -1e9).log_softmax(dim=1)
    kin = (labels[:, None] == labels) & ~itself
    each = (surprise * kin).sum(dim=1) / kin.sum(dim=1).clamp(min=1)
    return {"contrastive_loss": each.sum() / kin.any(dim=1).sum().clamp(min=1)}


def scorer(fitted: Fitted) -> Judge:
    """The label is that of the nearest class mean."""
    # On a frozen backbone, the projection is all that has learnt anything.
    learnt = fitted.network if isinstance(fitted.features, nn.Identity) else fitted.features
    detector = gaussians(fitted, lambda inputs: normalize(learnt(inputs)))

    def judge(inputs: Tensor) -> Judgement:
        embedded = normalize(learnt(inputs))
        nearest = torch.cdist(embedded, detector.mu).argmin(dim=1)
        return Judgement(fitted.labels.unique()[nearest], detector.predict_features(embedded))

    return judge
