"""SOFL and NTOM, whose outliers have classes of their own, after those of the valid images.

Mohseni, Pitale, Yadawa and Wang: Self-supervised learning for generalizable OOD detection,
AAAI 2020. Chen, Li, Wu, Liang and Jha: ATOM, robustifying OOD detection using outlier mining,
ECML 2021.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from ood_guard_training.compare.judges import Fitted, Judge, Judgement
from ood_guard_training.compare.library import classification
from ood_guard_training.poem.miners import Candidates

_SKIPPED = 0.125


@dataclass(frozen=True)
class RejectClasses:
    """class loss + weight * the same for outliers, each labelled with a random reject class."""

    classes: int
    weight: float

    def __call__(self, valid: Tensor, labels: Tensor, outliers: Tensor) -> dict[str, Tensor]:
        drawn = torch.randint(self.classes, outliers.shape[1], [len(outliers)]).to(labels)
        rejection = self.weight * cross_entropy(outliers, drawn)
        return classification(valid, labels, outliers) | {"outlier_loss": rejection}


def odds(logits: Tensor, classes: int) -> Tensor:
    """The log odds of the reject classes. They rank as the probability does, and never saturate."""
    return logits[:, classes:].logsumexp(dim=1) - logits[:, :classes].logsumexp(dim=1)


def scorer(fitted: Fitted) -> Judge:
    def judge(inputs: Tensor) -> Judgement:
        logits = fitted.network(inputs)
        return Judgement(logits[:, : fitted.classes].argmax(dim=1), odds(logits, fitted.classes))

    return judge


def informative(candidates: Candidates, generator: torch.Generator) -> Tensor:
    """NTOM's miner: the hardest outliers but for the first eighth, which may not be foreign."""
    ranks = candidates.foreignness.argsort(stable=True).argsort()
    return -((ranks - int(_SKIPPED * len(ranks))) % len(ranks))
