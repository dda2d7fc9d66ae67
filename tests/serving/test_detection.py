from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ood_guard.detection import detection

ENERGIES = st.lists(st.integers(0, 30), min_size=1, max_size=60)


@pytest.mark.parametrize(
    ("valid", "foreign", "fpr95", "auroc", "aupr"),
    [
        ([1, 2], [3, 4], 0, 1, 1),
        ([3, 4], [1, 2], 1, 0, (1 / 3 + 2 / 4) / 2),
        ([1], [1, 1, 1], 1, 1 / 2, 1 / 4),
        ([1, 2, 4], [3, 5], 1 / 2, 5 / 6, (1 + 1 + 3 / 4) / 3),
        # The threshold is 19. The foreign images lie above 18, 19, 20 and 20 valid ones.
        (range(1, 21), [18.5, 19.5, 21, 22], 1 / 4, 77 / 80, (18 + 19 / 20 + 20 / 22) / 20),
    ],
)
def test_by_arithmetic(valid, foreign, fpr95, auroc, aupr):
    assert astuple(detection(valid, foreign)) == pytest.approx((fpr95, auroc, aupr))


@settings(max_examples=50)
@given(ENERGIES, ENERGIES)
def test_against_the_definitions(valid, foreign):
    valid, foreign = np.array(valid), np.array(foreign)
    threshold = min(e for e in valid if 20 * (valid <= e).sum() >= 19 * len(valid))
    pairs = np.sign(foreign - valid[:, None])
    precisions = [(valid <= e).sum() / (np.r_[valid, foreign] <= e).sum() for e in valid]
    expected = (foreign <= threshold).mean(), (pairs.mean() + 1) / 2, np.mean(precisions)
    assert astuple(detection(valid, foreign)) == pytest.approx(expected)
