import pytest

from ood_guard_monitoring.promql import Expr, duration

A, B, C = Expr("a"), Expr("b"), Expr("c")


@pytest.mark.parametrize(
    ("expr", "text"),
    [
        (A - B - C, "a - b - c"),
        (A - (B - C), "a - (b - c)"),
        (A / (B * C), "a / (b * c)"),
        ((A + B) * C, "(a + b) * c"),
        (1 + 2 * A - 1 / B, "1 + 2 * a - 1 / b"),
        ((1 - A) ** 2, "(1 - a) ^ 2"),
        ((A**2) ** 3, "(a ^ 2) ^ 3"),
        (abs(A - B) ** 0.5, "sqrt(abs(a - b))"),
    ],
)
def test_brackets_keep_pythons_order(expr, text):
    assert str(expr) == text


@pytest.mark.parametrize(
    ("seconds", "text"), [(3600, "1h"), (120, "2m"), (90, "90s"), (0.25, "250ms"), (1.5, "1500ms")]
)
def test_duration(seconds, text):
    assert duration(seconds) == text
