"""PromQL written as Python arithmetic, so that one formula serves Prometheus and NumPy."""

from dataclasses import dataclass

_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "^": 3}
_ATOM = 4


@dataclass(frozen=True)
class Expr:
    """A selector, a function call, or arithmetic on those. `str` gives its PromQL."""

    text: str
    precedence: int = _ATOM

    def __str__(self) -> str:
        return self.text

    def __add__(self, other: Expr | float) -> Expr:
        return _binary(self, "+", other)

    def __radd__(self, other: float) -> Expr:
        return _binary(other, "+", self)

    def __sub__(self, other: Expr | float) -> Expr:
        return _binary(self, "-", other)

    def __rsub__(self, other: float) -> Expr:
        return _binary(other, "-", self)

    def __mul__(self, other: Expr | float) -> Expr:
        return _binary(self, "*", other)

    def __rmul__(self, other: float) -> Expr:
        return _binary(other, "*", self)

    def __truediv__(self, other: Expr | float) -> Expr:
        return _binary(self, "/", other)

    def __rtruediv__(self, other: float) -> Expr:
        return _binary(other, "/", self)

    def __pow__(self, exponent: float) -> Expr:
        return Expr(f"sqrt({self})") if exponent == 0.5 else _binary(self, "^", exponent)

    def __abs__(self) -> Expr:
        return Expr(f"abs({self})")


def _binary(left: Expr | float, operator: str, right: Expr | float) -> Expr:
    level = _PRECEDENCE[operator]
    # `^` groups from the right, the others from the left.
    left_level = level + 1 if operator == "^" else level
    return Expr(f"{_operand(left, left_level)} {operator} {_operand(right, level + 1)}", level)


def _operand(value: Expr | float, level: int) -> str:
    if isinstance(value, Expr):
        return str(value) if value.precedence >= level else f"({value})"
    return f"{value:.15g}"


def duration(seconds: float) -> str:
    """The shortest spelling in one unit: `2m`, `90s`, `250ms`."""
    milliseconds = round(seconds * 1000)
    for unit, size in (("h", 3_600_000), ("m", 60_000), ("s", 1000)):
        if milliseconds % size == 0:
            return f"{milliseconds // size}{unit}"
    return f"{milliseconds}ms"
