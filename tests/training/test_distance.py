"""The distance term of a network that was trained whole."""

import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize

from ood_guard_training.distance import DistanceHead
from ood_guard_training.poem.data import class_by_class


@given(st.integers(0, 99))
def test_it_lowers_all_logits_by_the_shrunk_mahalanobis_distance(seed):
    torch.manual_seed(seed)
    labels, last = torch.arange(90) % 3 * 2, torch.nn.Linear(8, 5)
    features = torch.randn(90, 8) * torch.linspace(0.1, 1, 8) + 3 * torch.eye(8)[labels]
    points, queries = normalize(features), torch.randn(20, 8)
    means = torch.stack([points[labels == label].mean(dim=0) for label in (0, 2, 4)])
    residuals = points - means[labels // 2]
    covariance = residuals.T.cov(correction=0)
    precision = (covariance + covariance.trace() / 8 * torch.eye(8)).inverse()

    def length(offsets):
        return (offsets @ precision * offsets).sum(dim=-1).sqrt()

    nearest = length(normalize(queries)[:, None] - means).amin(dim=1, keepdim=True)
    expected = last(queries) - 7 * (nearest / length(residuals).mean() - 1)
    found = DistanceHead(last, features, labels, weight=7)(queries)
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


def test_classes_of_one_image_give_finite_logits():
    head = DistanceHead(torch.nn.Identity(), torch.eye(3), torch.arange(3), weight=1)
    assert head(torch.ones(1, 3)).isfinite().all()


def test_a_small_class_is_among_the_first_images():
    labels = torch.tensor([-1, 0, 0, 0, 2, 2, 1])
    assert class_by_class(torch.arange(1, 7), labels).tolist() == [1, 4, 6, 2, 5, 3]
