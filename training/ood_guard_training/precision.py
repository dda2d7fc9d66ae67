"""Whether INT8 keeps a backbone's quality, judged image by image against float32."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ood_guard_training.kernel import held_out_scores

_TOLERATED = 0.005


@dataclass(frozen=True)
class Cost:
    """What INT8 loses, as fractions. Negative is a gain."""

    accuracy: float
    auroc: float
    acceptable: bool

    def __str__(self) -> str:
        return (
            f"On a sample of training and pool images INT8 changes accuracy by "
            f"{-100 * self.accuracy:+z.1f} points and AUROC by {-100 * self.auroc:+z.1f}"
        )


def int8_cost(exact: Tensor, quantised: Tensor, labels: Tensor) -> Cost:
    """From both features of `len(labels)` valid images followed by some outliers.

    A loss is acceptable unless it passes half a point by more than its standard error.
    """
    count = len(labels)
    outcomes = []
    for features in (exact, quantised):
        scores = held_out_scores(features[:count], labels, features[count:])
        right = scores[:count].argmax(dim=1) == labels
        best = scores.max(dim=1).values
        above = (best[:count, None] > best[None, count:]).double().mean(dim=1)
        outcomes.append(torch.stack([right.double(), above]))
    losses = outcomes[0] - outcomes[1]
    mean, error = losses.mean(dim=1), losses.std(dim=1) / count**0.5
    return Cost(mean[0].item(), mean[1].item(), bool((mean - error <= _TOLERATED).all()))
