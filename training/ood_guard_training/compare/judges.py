"""What a scorer is given, and what it gives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor, nn


@dataclass(frozen=True)
class Fitted:
    """A trained network, and some of its training inputs: pixels, or a backbone's features."""

    features: nn.Module
    head: nn.Module
    classes: int
    valid: Tensor
    labels: Tensor
    outliers: Tensor

    @property
    def network(self) -> nn.Module:
        return nn.Sequential(self.features, self.head)


class Judgement(NamedTuple):
    labels: Tensor
    scores: Tensor


type Judge = Callable[[Tensor], Judgement]
type Scorer = Callable[[Fitted], Judge]

BATCH = 256


def by_logits(score: Callable[[Tensor], Tensor]) -> Scorer:
    def scorer(fitted: Fitted) -> Judge:
        def judge(inputs: Tensor) -> Judgement:
            logits = fitted.network(inputs)
            # In float32, the softmax of every confident image would be exactly one.
            return Judgement(logits.argmax(dim=1), score(logits.double()))

        return judge

    return scorer
