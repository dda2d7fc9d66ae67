"""The head on a frozen backbone: a linear layer on likenesses to training images.

Logits that are linear in the features grow without bound away from the data. Here each feature is
a Gaussian of the distance to one *anchor*, so far from all anchors the logits fade to zero and the
energy is high, also for kinds of image that the pool does not have.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

_SHARPNESS = 2.0
_JITTER = 1e-3
_NEIGHBOURS = 3
_MOMENTUM = 0.7


class Likeness(nn.Module):
    """exp(-d^2 / spread) to each anchor, where d is the distance between normalised features."""

    def __init__(self, anchors: Tensor, spread: float) -> None:
        super().__init__()
        self.anchors = nn.Buffer(normalize(anchors))
        self.spread = spread

    def forward(self, features: Tensor) -> Tensor:
        return torch.exp(self.exponents(features))

    def exponents(self, features: Tensor) -> Tensor:
        return (normalize(features) @ self.anchors.T - 1) * (2 / self.spread)

    def whitening(self) -> Tensor:
        """The matrix that makes likenesses Nystrom features, whose products give the kernel."""
        identity = torch.eye(len(self.anchors), dtype=torch.float64)
        lower = torch.linalg.cholesky(self(self.anchors).double() + _JITTER * identity)
        inverse: Tensor = torch.linalg.solve_triangular(lower, identity, upper=False)
        return inverse.T.float()


class KernelHead(nn.Module):
    """Weighted likenesses, all lowered by the distance to the nearest valid anchors.

    That term changes no class probability. It keeps the energy rising where the likenesses have
    faded, which is where the oddest valid images set the threshold.
    """

    def __init__(self, likeness: Likeness, weights: Tensor, valid: int, pull: float) -> None:
        """The first `valid` anchors are valid images."""
        super().__init__()
        self.likeness = likeness
        self.weights = nn.Buffer(weights)
        self.valid = valid
        self.pull = pull

    def forward(self, features: Tensor) -> Tensor:
        exponents = self.likeness.exponents(features)
        nearest = exponents[:, : self.valid].topk(min(_NEIGHBOURS, self.valid)).values
        return exponents.exp() @ self.weights + self.pull * nearest.mean(dim=1, keepdim=True)


def spread_of(valid: Tensor) -> float:
    """A kernel width in proportion to the mean squared distance between valid images."""
    mean_square = 2 - 2 * normalize(valid).mean(dim=0).square().sum().item()
    return max(mean_square, 1e-2) / _SHARPNESS


class PreconditionedSGD(torch.optim.SGD):
    """Descent on a linear layer with a ridge penalty, scaled by the inverse of its curvature.

    The curvature of kernel features spans five orders of magnitude. Plain descent would need
    thousands of steps where this needs about a hundred.
    """

    def __init__(
        self, layer: nn.Linear, moment: Tensor, ridge: float, rate: float, variance: float
    ) -> None:
        """`variance` is that of a batch's mean, for images whose own is one."""
        curvature = moment.double() + ridge * torch.eye(len(moment))
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(curvature)).float()
        # A batch errs in every direction that is fitted. Descent diverges once the rate, with its
        # momentum, times the sum of those errors passes two. So that is held to one.
        noise = variance * (inverse * moment).sum().item()
        rate = min(rate, (1 - _MOMENTUM) / noise) if noise > 0 else rate
        super().__init__([layer.weight], rate, momentum=_MOMENTUM, nesterov=True)
        layer.weight.register_hook(lambda grad: (grad + ridge * layer.weight.data) @ inverse)


def second_moment(parts: Iterable[Tensor]) -> Tensor:
    total, count = torch.zeros(()), 0
    for part in parts:
        total, count = total + part.T @ part, count + len(part)
    return total / count


def held_out_scores(valid: Tensor, labels: Tensor, outliers: Tensor) -> Tensor:
    """What a kernel ridge classifier would say of each image had it not seen that image.

    The closed form of leave-one-out: y_i - [K^-1 y]_i / [K^-1]_ii. Outliers have all-zero targets.
    """
    features = torch.cat([valid, outliers])
    targets = torch.zeros(len(features), int(labels.max()) + 1, dtype=torch.float64)
    targets[torch.arange(len(valid)), labels] = 1
    kernel = Likeness(features, spread_of(valid))(features).double()
    inverse: Tensor = torch.linalg.inv(kernel + 0.03 * torch.eye(len(features)))
    return targets - inverse @ targets / inverse.diagonal()[:, None]
