"""pytorch-ood's detectors on the same features, each in several settings."""

from collections.abc import Callable, Iterator

import torch
from pytorch_ood.detector import KNN, RMD, EnergyBased, Mahalanobis, ViM
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch.nn.functional import normalize

Score = Callable[[Tensor], Tensor]


def detectors(features: Tensor, labels: Tensor) -> Iterator[tuple[str, Score]]:
    """Named as `detector: setting`. A higher score is more foreign."""
    for k in (1, 10, 50):
        yield f"kNN: k={k}", KNN(None, k=k).fit_features(features, labels).predict_features
    for scaling, scaled in (("raw", torch.clone), ("normalised", lambda x: 20 * normalize(x))):
        for name, score in _on_any_scale(scaled(features), labels):
            yield f"{name} {scaling}", lambda x, score=score, scaled=scaled: score(scaled(x))


def _on_any_scale(features: Tensor, labels: Tensor) -> Iterator[tuple[str, Score]]:
    yield "Mahalanobis:", Mahalanobis(None).fit_features(features, labels).predict_features
    yield "RMD:", RMD(None).fit_features(features, labels).predict_features
    for strength in (0.01, 1):
        probe = LogisticRegression(C=strength, max_iter=500).fit(features, labels)
        w, b = torch.tensor(probe.coef_).float(), torch.tensor(probe.intercept_).float()
        yield f"Energy: C={strength}", lambda x, w=w, b=b: EnergyBased.score(x @ w.T + b)
        for dimensions in (64, 128, 256):
            vim = ViM(None, dimensions, w, b).fit_features(features, labels)
            yield f"ViM: C={strength} d={dimensions}", vim.predict_features
