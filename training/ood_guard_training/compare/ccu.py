"""CCU: densities of valid images and of outliers take the confidence away far from the data.

p(y | x) = w softmax(x)_y + (1 - w) / classes, where w = p_in(x) / (p_in(x) + p_out(x)).

Meinke and Hein: Towards neural networks that provably know when they don't know, ICLR 2020.
"""

import warnings

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.decomposition import PCA
from sklearn.mixture import GaussianMixture
from torch import Tensor

from ood_guard_training.compare.judges import Fitted, Judge, Judgement

_DIMENSIONS, _COMPONENTS, _IMAGES_PER_COMPONENT = 64, 100, 20


def scorer(fitted: Fitted) -> Judge:
    valid = _rows(fitted.valid)
    dimensions = min(_DIMENSIONS, len(valid) // 4, valid.shape[1] // 2)
    metric = PCA(dimensions, whiten=True, random_state=0).fit(valid)
    inside, outside = (_mixture(metric.transform(x)) for x in (valid, _rows(fitted.outliers)))
    # The paper's guarantee: outliers' Gaussians are the wider ones, so they win far from all data.
    outside.covariances_ = outside.covariances_.clip(min=2 * inside.covariances_.max())
    outside.precisions_cholesky_ = outside.covariances_**-0.5

    def judge(inputs: Tensor) -> Judgement:
        logits, points = fitted.network(inputs).double(), metric.transform(_rows(inputs))
        ratio = torch.from_numpy(inside.score_samples(points) - outside.score_samples(points))
        return Judgement(logits.argmax(dim=1), -calibrated(logits, ratio.to(logits)).amax(dim=1))

    return judge


def calibrated(logits: Tensor, log_density_ratio: Tensor) -> Tensor:
    trust = log_density_ratio.sigmoid()[:, None]
    return trust * logits.softmax(dim=1) + (1 - trust) / logits.shape[1]


def _mixture(points: NDArray[np.float64]) -> GaussianMixture:
    count = min(_COMPONENTS, 1 + len(points) // _IMAGES_PER_COMPONENT)
    mixture = GaussianMixture(count, covariance_type="spherical", reg_covar=1e-2, random_state=0)
    with warnings.catch_warnings(action="ignore"):  # A mixture that has not converged will do.
        return mixture.fit(points)


def _rows(inputs: Tensor) -> NDArray[np.float64]:
    return inputs.flatten(1).cpu().double().numpy()
