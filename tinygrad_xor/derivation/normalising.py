"""Knows `(x - μ) / σ`, as in batch norm and layer norm, whose gradient has three terms."""

import functools
import math
from typing import NamedTuple

import numpy as np

from ..ops import Array, reductions
from ..ops import arithmetic as ops
from ..ops.reductions import Axes
from .algebra import Product, as_product
from .by_hand import ratio_in
from .rewrites import padded, unshaped
from .symbols import count_of, divisions
from .terms import Shortcut, Term, bare, make


def _rule(g: Array, out: Array, shown: Array, x: Array, spread: Array, axis: Axes) -> Array:
    mean = functools.partial(np.mean, axis=axis, keepdims=True)
    return (g - mean(g) - out * mean(g * out)) / spread


NORMALISED = Shortcut.of("normalised", _rule)


class Normalised(NamedTuple):
    centred: Term
    spread: Term
    rest: Product  # the factors that multiply it on the same line


def find_normalised(term: Term) -> Normalised | None:
    if term.op not in (ops.multiply, ops.divide):
        return None
    coefficient, powers = as_product(term, force=True)
    for top in (factor for factor, n in powers.items() if n == 1 and centring(factor)):
        for other, n in powers.items():
            bottom = other if n == -1 else _inverse_of(other) if n == 1 else None
            if bottom and _spread_of(bottom) == centring(top):
                rest = {f: n for f, n in powers.items() if f not in (top, other)}
                return Normalised(top, bottom, (coefficient, rest))
    return None


def _inverse_of(term: Term) -> Term | None:
    term = bare(term)
    if term.op is ops.power and term.args[1].number == -0.5:
        return make(ops.sqrt, term.args[0])
    return ratio[1] if (ratio := ratio_in(term)) and ratio[0] is None else None


def _averaged(term: Term) -> tuple[Term, Axes] | None:
    """The `x` and the axes of `Σ(x) / N`, where that lines up with `x`."""
    for total, count in divisions(bare(unshaped(bare(term))), of_sizes=True):
        total = bare(total)
        if total.op is reductions.total and math.isclose(count, count_of(total)):
            x, axes = total.args[0], total.settings["axis"]
            kept = tuple(1 if i in axes else n for i, n in enumerate(x.shape))
            return (x, axes) if padded(term, len(kept)) == kept else None
    return None


def centring(term: Term) -> tuple[Term, Axes] | None:
    """The `x` and the axes of `x - mean(x)`."""
    if bare(term).op is not ops.subtract:
        return None
    x, mean = bare(term).args
    return found if (found := _averaged(mean)) and found[0] is x else None


def _spread_of(term: Term) -> tuple[Term, Axes] | None:
    """The `x` and the axes of `√(mean((x - mean(x))²) + ε)`."""
    root = bare(term)
    if not (root.op is ops.sqrt or (root.op is ops.power and root.args[1].number == 0.5)):
        return None
    inside = bare(root.args[0])
    parts = [
        x for x in inside.args if x.number is None and not (x.op is None and x.name[:1] == "ε")
    ]
    squares = _averaged(parts[0] if inside.op is ops.add and len(parts) == 1 else root.args[0])
    coefficient, powers = as_product(bare(squares[0]), force=True) if squares else (0, {})
    if squares and coefficient == 1 and list(powers.values()) == [2]:
        return found if (found := centring(*powers)) and found[1] == squares[1] else None
    return None
