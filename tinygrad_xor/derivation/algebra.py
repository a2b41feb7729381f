"""School algebra on entrywise formulas: gather like terms, and cancel what divides."""

import contextlib
import math
from collections.abc import Iterable
from fractions import Fraction
from typing import Any

from ..ops import arithmetic as ops
from ..ops import reductions, shapes
from .sizes import Sized, as_ratio, exact
from .terms import LET, OVER, Number, Term, cast, filled, fit, make

type Powers = dict[Term, int]
type Product = tuple[Number, Powers]  # a coefficient, and the exponent of each factor

ONE = Fraction(1)
SUMS = (ops.add, ops.subtract)
MULTIPLIES = (ops.multiply, ops.absorbing_multiply)
DIVIDES = (ops.divide, OVER)
_PRODUCTS = (*MULTIPLIES, *DIVIDES, ops.negative, ops.square, ops.power, shapes.broadcast_to)
_REACH = 60  # larger formulas are left closed, which keeps the work for each step bounded
_MAX_EXPONENT = 8


def _is_open(term: Term) -> bool:
    """Whether to look inside. Booleans and unsigned integers have an arithmetic of their own."""
    return term.size <= _REACH and term.dtype.kind in "fi"


def _parts(term: Term) -> list[tuple[Term, int]] | None:
    """The factors and exponents that the last op of `term` joins, if it is a product."""
    if term.op is ops.astype and term.dtype.kind == "f":  # rounding can wait until the end
        source = term.args[0].dtype
        return [(term.args[0], 1)] if source.kind != "f" or source > term.dtype else None
    if term.op not in _PRODUCTS:
        return None
    if term.op is ops.power:
        n = term.args[1].number
        is_small = isinstance(n, Fraction) and n.denominator == 1 and abs(n) <= _MAX_EXPONENT
        return [(term.args[0], int(n or 0))] if is_small else None
    exponents = (1, -1) if term.op in DIVIDES else (2,) if term.op is ops.square else (1, 1)
    return list(zip(term.args, exponents, strict=False))


def _times(a: Product, b: Product, n: int = 1) -> Product:
    """`a * b**n`."""
    coefficient, powers = a[0], dict(a[1])
    for _ in range(abs(n)):
        coefficient = exact(coefficient * b[0] if n > 0 else coefficient / b[0])
    for factor, exponent in b[1].items():
        powers[factor] = powers.get(factor, 0) + exponent * n
    return coefficient, {factor: exponent for factor, exponent in powers.items() if exponent}


def as_product(term: Term, force: bool = False) -> Product:
    if term.number is not None and math.isfinite(term.number):
        return term.number, {}
    parts = _parts(term) if force or _is_open(term) else None
    if parts is None:
        return ONE, {term: 1}
    product: Product = (-ONE if term.op is ops.negative else ONE, {})
    for part, n in parts:
        factor = as_product(part)
        product = _times(product, (ONE, {part: 1}) if n < 0 and not factor[0] else factor, n)
    return product


def as_sum(term: Term, force: bool = False) -> list[Product]:
    if term.op not in SUMS or not (force or _is_open(term)):
        return [as_product(term, force)]
    sign = -1 if term.op is ops.subtract else 1
    return as_sum(term.args[0]) + [(sign * c, powers) for c, powers in as_sum(term.args[1])]


def _gathered(products: Iterable[Product]) -> list[Product]:
    like: dict[frozenset[tuple[Term, int]], Product] = {}
    for coefficient, powers in products:
        earlier, powers = like.get(key := frozenset(powers.items()), (0, powers))
        like[key] = exact(earlier + coefficient), powers
    return [product for product in like.values() if product[0]]


def _magnitude(value: Number) -> Number:
    return -value if value < 0 else value


def _literal(value: Number, like: Term) -> Term | int | float:
    if isinstance(value, Sized):
        return filled(value, (), like.dtype)
    return int(value) if isinstance(value, Fraction) and value.denominator == 1 else float(value)


def _holds_a_sum(term: Term) -> bool:
    if term.op is LET or term.size > _REACH:
        return False
    return term.op is reductions.total or any(map(_holds_a_sum, term.args))


def _chain(coefficient: Number, powers: Powers, like: Term) -> Term | int | float:
    """Multiply from left to right. A Σ goes last, where it is plain how far it reaches."""
    result: Term | int | float = _literal(coefficient, like)
    for factor in sorted(powers, key=lambda f: (f.dtype.kind != "f", _holds_a_sum(f))):
        n = powers[factor]
        if factor.dtype.kind != "f" and (n != 1 or not isinstance(result, Term)):
            factor = cast(factor, like.dtype)
        factor = factor if n == 1 else make(ops.power, factor, n)
        if isinstance(result, Term) or abs(result) != 1:
            result = make(ops.absorbing_multiply, result, factor)
        else:
            result = factor if result == 1 else make(ops.negative, factor)
    return result


def from_product(product: Product, like: Term) -> Term:
    coefficient, powers = product
    if not powers or not coefficient:
        return filled(coefficient, (), like.dtype)
    for factor, n in powers.items() if coefficient < 0 else ():
        # -(a - b) is b - a, but 1 - y keeps its familiar form among other factors.
        is_difference = factor.op is ops.subtract and n == 1 and _is_open(factor)
        if is_difference and (factor.args[0].number != 1 or len(powers) == 1):
            turned = make(ops.subtract, *factor.args[::-1])
            if turned not in powers:
                coefficient = -coefficient
                powers = {turned if f is factor else f: n for f, n in powers.items()}
                break
    top, bottom = as_ratio(coefficient)
    above = _chain(top, {f: n for f, n in powers.items() if n > 0}, like)
    below = _chain(bottom, {f: -n for f, n in powers.items() if n < 0}, like)
    return above if isinstance(above, Term) and below == 1 else make(OVER, above, below)


def _summand(product: Product, like: Term) -> Term | int | float:
    is_plain_number = not product[1] and product[0] == _literal(product[0], like)
    return _literal(product[0], like) if is_plain_number else from_product(product, like)


def from_sum(products: Iterable[Product], like: Term) -> Term:
    """The sum with its like terms gathered, and with what they all share taken out."""
    products = _gathered(products)
    if len(products) <= 1:
        return fit(from_product(products[0] if products else (0 * ONE, {}), like), like)
    size, first = _magnitude(products[0][0]), products[0][1]
    shared: Product = (
        size if all(_magnitude(c) == size for c, _ in products) and math.isfinite(size) else ONE,
        {f: n for f, n in first.items() if all(powers.get(f) == n for _, powers in products)},
    )
    rest = sorted((_times(product, shared, -1) for product in products), key=lambda p: p[0] < 0)
    total: Any = _summand(rest[0], like)
    for coefficient, powers in rest[1:]:
        op = ops.add if coefficient > 0 else ops.subtract
        total = make(op, total, _summand((_magnitude(coefficient), powers), like))
    return fit(from_product(_times(shared, (ONE, {total: 1})), like), like)


def add_up(terms: list[Term]) -> Term:
    if len(terms) == 1:
        return terms[0]
    return from_sum([product for term in terms for product in as_sum(term)], terms[0])


def gather(term: Term) -> Term | None:
    """Multiply out the numbers, and join repeated factors and like terms: `g x + g x = 2 g x`."""
    if term.dtype.kind != "f" or not (term.op in SUMS or _parts(term)):
        return None
    return from_sum(as_sum(term, force=True), term)


class _TooLong(Exception):
    """Multiplying out would take more work than it could save the reader."""


class _Expansion:
    """Multiplies out every bracket that is not a denominator."""

    def __init__(self, opens_names: bool) -> None:
        self.opens_names, self.work = opens_names, 0

    def times(self, a: list[Product], b: list[Product]) -> list[Product]:
        self.work += len(a) * len(b)
        if self.work > 4 * _REACH:
            raise _TooLong
        return _gathered(_times(x, y) for x in a for y in b)

    def factor(self, term: Term) -> list[Product]:
        inner = term.args[0] if term.op is LET and self.opens_names else term
        if _is_open(inner) and (inner.op in SUMS or (inner is not term and _parts(inner))):
            return self.expand(inner)
        return [(ONE, {term: 1})]

    def expand(self, term: Term) -> list[Product]:
        total = []
        for coefficient, powers in as_sum(term):
            part = self.times(
                [(coefficient, {})], [(ONE, {f: n for f, n in powers.items() if n < 0})]
            )
            for factor, n in powers.items():
                for _ in range(n):
                    part = self.times(part, self.factor(factor))
            total += part
        return _gathered(total)

    def quotient(self, top: list[Product], bottom: list[Product]) -> list[Product] | None:
        """Long division, or None if it leaves a remainder."""
        factors = list({f: None for _, powers in top + bottom for f in powers})

        def rank(product: Product) -> list[int]:
            return [product[1].get(factor, 0) for factor in factors]

        result: list[Product] = []
        for _ in range(len(top) if bottom else 0):
            result.append(_times(max(top, key=rank), max(bottom, key=rank), -1))
            top = _gathered(top + self.times([(-result[-1][0], result[-1][1])], bottom))
            if not top:
                return result
        return None

    def cancelled(self, term: Term) -> list[Product]:
        total = self.expand(term)
        for divisor in {f: None for _, powers in total for f, n in powers.items() if n == -1}:
            over = [_times(p, (ONE, {divisor: 1})) for p in total if p[1].get(divisor) == -1]
            if quotient := self.quotient(over, self.factor(divisor)):
                total = quotient + [p for p in total if p[1].get(divisor) != -1]
        return total


def _divides(term: Term, names: int = 2) -> bool:
    """Whether a denominator is in sight, behind at most this many names."""
    if term.op is LET:
        return names > 0 and _divides(term.args[0], names - 1)
    if not _is_open(term) or not (term.op in SUMS or _parts(term)):
        return False
    if term.op in DIVIDES and term.args[1].number is None:
        return True
    return any(_divides(arg, names) for arg in term.args)


def cancel(term: Term) -> Term | None:
    """Multiply out and divide, where that is shorter: `((1-t)/(1-y) - t/y) y (1-y) = y - t`."""
    if term.dtype.kind != "f" or term.op is LET or not _divides(term):
        return None
    shortest = term
    for opens_names in (True, False):  # in a tie, the form that needs fewer other lines
        with contextlib.suppress(_TooLong):
            other = from_sum(_Expansion(opens_names).cancelled(term), term)
            shortest = other if other.size < shortest.size else shortest
    return None if shortest is term else shortest
