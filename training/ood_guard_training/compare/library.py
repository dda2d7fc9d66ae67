"""The methods that pytorch-ood has, fitted to our loop."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from pytorch_ood.detector import EnergyBased, Mahalanobis, MaxSoftmax
from pytorch_ood.detector.odin import odin_preprocessing
from pytorch_ood.loss import OutlierExposureLoss
from torch import Tensor
from torch.nn.functional import cross_entropy

from ood_guard_training.compare.judges import BATCH, Fitted, Judge, Judgement, by_logits

_TEMPERATURE, _STEP = 1000, 0.0014

msp = by_logits(MaxSoftmax.score)
energy = by_logits(EnergyBased.score)


def odin(fitted: Fitted) -> Judge:
    """The softmax at a high temperature, after a small step towards the predicted class.

    Liang, Li and Srikant: Enhancing the reliability of OOD image detection, ICLR 2018.
    """
    step = _STEP * (fitted.valid.max() - fitted.valid.min()).item()

    def judge(inputs: Tensor) -> Judgement:
        labels = fitted.network(inputs).argmax(dim=1)
        moved = odin_preprocessing(fitted.network, inputs, labels, None, step, _TEMPERATURE)
        return Judgement(labels, MaxSoftmax.score(fitted.network(moved).double(), _TEMPERATURE))

    return judge


def mahalanobis(fitted: Fitted) -> Judge:
    """The distance to the nearest class mean, under the covariance that the classes share.

    Lee, Lee, Lee and Shin: A simple unified framework for detecting OOD samples, NeurIPS 2018.
    """
    detector = gaussians(fitted, fitted.features)

    def judge(inputs: Tensor) -> Judgement:
        features = fitted.features(inputs)
        return Judgement(fitted.head(features).argmax(dim=1), detector.predict_features(features))

    return judge


def gaussians(fitted: Fitted, embed: Callable[[Tensor], Tensor]) -> Mahalanobis:
    """One for each of `fitted.labels.unique()`."""
    embedded = torch.cat([embed(part) for part in fitted.valid.split(BATCH)])
    numbers = fitted.labels.unique(return_inverse=True)[1]
    detector = Mahalanobis(None).fit_features(embedded, numbers)
    # With fewer images than dimensions, most directions have no spread, and foreign images stray
    # along just those. They count as much as the quietest direction that has some.
    variances, directions = torch.linalg.eigh(detector.cov)
    noise = variances.max() * len(variances) * torch.finfo(variances.dtype).eps
    least = min(variances[variances > noise].tolist(), default=1)
    detector.precision = directions / variances.clamp(min=least) @ directions.T
    return detector


def classification(valid: Tensor, labels: Tensor, outliers: Tensor) -> dict[str, Tensor]:
    return {"class_loss": cross_entropy(valid, labels)}


@dataclass(frozen=True)
class OutlierExposure:
    """class loss + weight * the outliers' cross-entropy from the uniform distribution.

    Hendrycks, Mazeika and Dietterich: Deep anomaly detection with outlier exposure, ICLR 2019.
    """

    weight: float

    def __call__(self, valid: Tensor, labels: Tensor, outliers: Tensor) -> dict[str, Tensor]:
        exposure = OutlierExposureLoss(self.weight)(outliers, labels.new_full([len(outliers)], -1))
        return classification(valid, labels, outliers) | {"outlier_loss": exposure}
