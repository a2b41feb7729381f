"""Numbers that keep a size's name through the algebra: `2 / N` does not become ½ when N is 4."""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np


class Size(NamedTuple):
    name: str
    length: int
    is_root: bool = False  # it stands for the square root of `length`


class Sized(float):
    """A coefficient times powers of sizes. Products keep them, and so do sums of like terms."""

    coefficient: Any
    powers: dict[Size, int]

    def __repr__(self) -> str:
        return f"Sized({self.coefficient!r}, {sorted(self.powers.items())})"

    def __eq__(self, other: object) -> bool:
        return repr(self) == repr(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = float.__hash__

    def __mul__(self, other: Any) -> Any:
        coefficient, powers = parts(other)
        joined = {x: self.powers.get(x, 0) + powers.get(x, 0) for x in self.powers | powers}
        return sized(self.coefficient * coefficient, joined)

    def __truediv__(self, other: Any) -> Any:
        return self * _inverse(other)

    def __rtruediv__(self, other: Any) -> Any:
        return _inverse(self) * other

    def __neg__(self) -> Any:
        return self * -1

    def __add__(self, other: Any) -> Any:
        coefficient, powers = parts(other)
        if powers == self.powers or not coefficient:
            return sized(self.coefficient + coefficient, self.powers)
        return float(self) + float(other)

    __rmul__, __radd__ = __mul__, __add__


def sized(coefficient: Any, powers: dict[Size, int]) -> Any:
    powers = {size: n for size, n in powers.items() if n}
    if not powers or not coefficient:
        return coefficient
    factors = (size.length ** (n / 2 if size.is_root else n) for size, n in powers.items())
    number = Sized(float(coefficient) * math.prod(factors))
    number.coefficient, number.powers = coefficient, powers
    return number


def parts(number: Any) -> tuple[Any, dict[Size, int]]:
    if isinstance(number, Sized):
        return number.coefficient, number.powers
    return exact(number), {}


def _inverse(number: Any) -> Any:
    coefficient, powers = parts(number)
    return sized(1 / coefficient, {size: -n for size, n in powers.items()})


def as_ratio(number: Any) -> tuple[Any, Any]:
    """What stands above the line, and what below."""
    coefficient, powers = parts(number)
    top, bottom = coefficient, Fraction(1)
    if isinstance(coefficient, Fraction):
        top, bottom = Fraction(coefficient.numerator), Fraction(coefficient.denominator)
    above = sized(top, {size: n for size, n in powers.items() if n > 0})
    return above, sized(bottom, {size: -n for size, n in powers.items() if n < 0})


def added_up(number: Any, count: int) -> Any:
    """The sum of `count` copies of `number`, in which N copies of 1/N make 1."""
    same = [x for x, n in parts(number)[1].items() if n < 0 and x[1:] == (count, False)]
    return exact(number * (sized(1, {same[0]: 1}) if same else count))


def exact(value: Any) -> Any:
    """A whole number, or a rounded ratio of small ones, as a Fraction. Anything else as a float."""
    if isinstance(value, Sized):
        return value
    if isinstance(value, Fraction):
        return value if max(abs(value.numerator), value.denominator) < 2**53 else float(value)
    value = float(str(value) if isinstance(value, np.floating) else value)  # float32's 0.1 is 0.1
    if not abs(value) < 2**53:
        return value
    if value.is_integer():
        return Fraction(int(value))
    ratio = Fraction(value).limit_denominator(10_000)
    return ratio if float(ratio) == value and len(repr(value)) > 12 else value
