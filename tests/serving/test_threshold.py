from fractions import Fraction
from math import comb

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pydantic import ValidationError

from ood_guard.errors import GuardError
from ood_guard.threshold import Guarantee, Reference

PERCENTS = st.sampled_from([50, 75, 80, 90, 95, 99])


def chance_of_keeping(tpr, images, rank):
    """That fewer than `rank` energies fall below the true quantile, in exact arithmetic."""
    return 1 - sum(
        comb(images, i) * tpr**i * (1 - tpr) ** (images - i) for i in range(rank, images + 1)
    )


@pytest.mark.parametrize(("images", "rank"), [(59, 59), (92, 92), (93, 92), (124, 122)])
def test_ranks_are_those_of_wilks_tables(images, rank):
    assert Guarantee().rank(images) == rank


@given(PERCENTS, PERCENTS, st.integers(0, 80))
def test_the_rank_is_the_least_that_keeps_the_guarantee(tpr, confidence, extra):
    guarantee = Guarantee(tpr=tpr / 100, confidence=confidence / 100)
    tpr, confidence = Fraction(tpr, 100), Fraction(confidence, 100)
    least = guarantee.minimum_images
    assert 1 - tpr ** (least - 1) < confidence <= 1 - tpr**least
    images = least + extra
    rank = guarantee.rank(images)
    assert chance_of_keeping(tpr, images, rank) >= confidence
    assert chance_of_keeping(tpr, images, rank - 1) <= confidence


@pytest.mark.parametrize("images", [59, 200, 1000])
def test_simulated_coverage_holds_where_a_percentile_fails(images):
    # With uniform energies, a threshold is also the share of valid images that it accepts.
    runs = np.random.default_rng(0).random((1000, images))
    ours = np.array([Guarantee().threshold([run]) for run in runs.tolist()])
    assert 0.935 < (ours >= 0.95).mean() < 0.985
    assert (np.percentile(runs, 95, axis=1) >= 0.95).mean() < 0.55


def test_the_highest_threshold_of_the_renditions_ships():
    energies = np.random.default_rng(0).permutation(100) + 1.0
    assert Guarantee().threshold([energies]) == 99
    assert Guarantee().threshold([energies, energies + 5, energies - 5]) == 104


def test_too_few_images_give_the_number_needed():
    with pytest.raises(GuardError, match=r"95% TPR with 95% confidence needs 59 .* there are 58"):
        Guarantee().threshold([range(58)])


@pytest.mark.parametrize("value", [0, 1, 95, float("nan")])
@pytest.mark.parametrize("field", ["tpr", "confidence"])
def test_only_probabilities_are_accepted(field, value):
    with pytest.raises(ValidationError):
        Guarantee(**{field: value})


def test_p_values_by_arithmetic():
    reference = Reference([[4, 1, 3, 2], [0, 0, 0, 9]])
    energies = [-5, 1, 1.5, 3, 4.5, 9, 10]
    assert [reference.p_value(e) for e in energies] == [1, 1, 4 / 5, 3 / 5, 2 / 5, 2 / 5, 1 / 5]
    assert (reference.images, reference.median) == (4, 1.5)


@given(arrays(int, (3, 7), elements=st.integers(0, 9)), st.integers(-1, 10))
def test_the_p_value_is_the_largest_over_the_renditions(energies, energy):
    each = (1 + (energies >= energy).sum(axis=1)) / 8
    assert Reference(energies).p_value(energy) == each.max()


def test_rejection_rates_by_arithmetic():
    reference = Reference([[4, 1, 3, 2], [0, 0, 0, 1]])
    assert reference.rejection_rates(3) == [2 / 5, 1 / 5]


def test_the_expected_rejection_rate_comes_true():
    runs = np.random.default_rng(0).random((1000, 200)).tolist()
    thresholds = [Guarantee().threshold([run]) for run in runs]
    (expected,) = Reference(runs[:1]).rejection_rates(thresholds[0])
    assert 1 - np.mean(thresholds) == pytest.approx(expected, abs=0.001)
