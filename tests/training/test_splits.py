from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ood_guard import GuardError
from ood_guard.threshold import Guarantee
from ood_guard_training.splits import Member, split_valid


def members(**sizes):
    """`cats_val=3` gives three distinct cats in the validation split."""
    kinds = [key.partition("_") for key, size in sizes.items() for _ in range(size)]
    return [Member(i, label, i, split or None) for i, (label, _, split) in enumerate(kinds)]


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.integers(0, 119), st.sampled_from([None, "val", "test"])), max_size=40),
    st.integers(0, 99),
)
def test_copies_never_straddle_splits_and_each_class_is_trained(copies, seed):
    data = members(a=80, b=40, rare=1)
    data += [Member(200 + i, data[of].label, of, part) for i, (of, part) in enumerate(copies)]
    split = split_valid(data, Guarantee(), seed, 5000)
    train, calibration, test = ({m.group for m in part} for part in vars(split).values())
    assert not (train & calibration or train & test or calibration & test)
    assert len(train | calibration | test) == 121
    assert len(split.calibration) == len(calibration) == 59
    assert "rare" in {member.label for member in split.train}


def test_a_fifth_of_each_class_is_held_out():
    split = split_valid(members(a=1000, b=500, c=20), Guarantee(), 0, 5000)
    held_out = Counter(member.label for member in split.calibration)
    assert held_out == pytest.approx({"a": 200, "b": 100, "c": 4}, abs=1)


def test_no_more_than_5000_are_held_out():
    assert len(split_valid(members(a=20_000, b=10_000), Guarantee(), 0, 5000).calibration) == 5000


def test_a_validation_split_sets_the_threshold_if_it_is_large_enough():
    large = split_valid(members(a_train=200, b_train=200, a_val=30, b_val=30), Guarantee(), 0, 5000)
    assert Counter(member.split for member in large.calibration) == {"val": 60}
    small = split_valid(members(a_train=200, b_train=200, a_val=5, b_val=5), Guarantee(), 0, 5000)
    assert (len(small.train), len(small.calibration)) == (328, 82)


def test_a_class_that_is_only_in_the_validation_split_is_trained_on():
    split = split_valid(members(a_train=200, a_val=60, b_val=2), Guarantee(), 0, 5000)
    assert Counter((m.label, m.split) for m in split.calibration) == {("a", "val"): 60}
    assert Counter(member.label for member in split.train) == {"a": 200, "b": 2}


def test_copies_do_not_count_towards_the_guarantee():
    data = [Member(i, "ab"[i % 2], i % 40) for i in range(400)]
    with pytest.raises(GuardError, match="40 distinct images, and 69 is the least"):
        split_valid(data, Guarantee(), 0, 5000)
