"""How well energies part valid from foreign images. As in the POEM paper, valid is positive."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Detection:
    fpr95: float
    """The share of foreign images accepted by the lowest threshold that accepts 95% of valid."""
    auroc: float
    aupr: float


def detection(valid: ArrayLike, foreign: ArrayLike) -> Detection:
    from sklearn.metrics import average_precision_score, roc_auc_score

    valid, foreign = np.asarray(valid, dtype=float), np.asarray(foreign, dtype=float)
    is_valid = np.arange(len(valid) + len(foreign)) < len(valid)
    scores = -np.concatenate([valid, foreign])
    threshold = np.quantile(valid, 0.95, method="inverted_cdf")
    return Detection(
        fpr95=float((foreign <= threshold).mean()),
        auroc=float(roc_auc_score(is_valid, scores)),
        aupr=float(average_precision_score(is_valid, scores)),
    )
