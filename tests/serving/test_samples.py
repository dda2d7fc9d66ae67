import pytest
from hypothesis import given
from hypothesis import strategies as st

from ood_guard.samples import Sample, class_name, first_split, label_of


@pytest.mark.parametrize(
    ("value", "name"),
    [
        ("cafe\u0301", "caf\u00e9"),
        ("café".encode(), "café"),
        ("caf\udce9", "caf\\xe9"),  # A Latin-1 folder name, as Python lists it.
        (3.0, "3"),
        (2.5, "2.5"),
        (0, "0"),
        ("007", "007"),
        ("nan", "nan"),
    ],
)
def test_a_class_has_one_spelling(value, name):
    assert class_name(value) == label_of(value) == name


@given(st.text() | st.binary())
def test_any_name_can_be_stored_and_read_again(value):
    name = class_name(value)
    assert class_name(name.encode()) == name


@pytest.mark.parametrize("value", [None, "", b"", float("nan")])
def test_an_empty_cell_is_no_class(value):
    assert label_of(value) is None


def test_the_first_split_that_exists_is_taken(caplog):
    train, val = (Sample(split, bytes, split=split) for split in ("train", "val"))
    assert first_split([train, val], "test", "val", "train") == [val]
    assert first_split([train, val], "test") == [train, val]
    assert caplog.text == ""


def test_images_in_no_split_are_not_left_out_silently(caplog):
    train = Sample("a.jpg", bytes, split="train")
    assert first_split([train, Sample("stray.jpg", bytes)], "train") == [train]
    assert "1 image(s) outside train, val and test, such as stray.jpg" in caplog.text
