"""Brings terms down to what NumPy and the recipes can compute, with the engine's results."""

import numpy as np

from ..errors import UnsupportedError
from ..ops import Op, arithmetic, indexing, linalg, reductions
from ..ops.op import Primitive
from . import recipes
from .terms import DOT, OUTER, OVER, Term, apply, bare, make, rebuild, trace

_PLAIN: dict[Op | None, Op] = {
    arithmetic.absorbing_multiply: arithmetic.multiply,
    OVER: arithmetic.divide,
    linalg.times_matrix: linalg.matmul,
    DOT: linalg.matmul,
    OUTER: OUTER,
}


def lower(roots: list[Term]) -> tuple[list[Term], bool]:
    """The same results in NumPy's own ops, and whether they may pass through an infinity.

    Zero must absorb only next to a factor that may not be finite. Other products become plain.
    """
    wild: set[Term] = set()

    def change(old: Term, new: Term) -> Term:
        is_tame = _keeps_finite(old) and wild.isdisjoint(old.args)
        if not is_tame and old.dtype.kind == "f":
            wild.add(old)
        new = _without_casts(new)
        if old.op not in _PLAIN:
            return _expanded(new)
        if is_tame or any(map(_is_nonzero_number, old.args)):
            return make(_PLAIN[old.op], *new.args, sample=new.sample)
        return _absorbing(new)

    lowered = rebuild(roots, change)
    return [lowered[root] for root in roots], bool(wild)


def _without_casts(term: Term) -> Term:
    """NumPy turns integers into float64 by itself, when they meet an array of that."""
    if term.op not in (arithmetic.add, arithmetic.subtract) or term.dtype != np.float64:
        return term
    args = [
        x.args[0] if x.op is arithmetic.astype and x.dtype == np.float64 else x for x in term.args
    ]
    is_promoted = any(x.dtype == np.float64 and x.shape for x in args)
    return make(term.op, *args, sample=term.sample) if is_promoted else term


def _is_nonzero_number(term: Term) -> bool:
    return not term.shape and bool(term.number) and bool(np.isfinite(term.sample))


def _keeps_finite(term: Term) -> bool:
    if term.op is None:
        return bool(np.isfinite(np.asarray(term.sample, float)).all())
    if term.op in (arithmetic.divide, OVER):
        divisor = bare(term.args[1])
        has_floor = divisor.op is reductions.spread and divisor.settings["eps"] > 0
        return has_floor or _is_nonzero_number(divisor)
    if term.op is arithmetic.power:
        return term.args[1].number in range(10)
    return not (term.op.poles or term.op.overflows or isinstance(term.op, Primitive))


def _absorbing(term: Term) -> Term:
    left, right = term.args
    if term.op is OVER:
        right = make(arithmetic.divide, 1, right)
    elif term.op is OUTER:
        left = make(indexing.getitem, left, settings={"key": (slice(None), None)})
    else:
        return term
    return make(arithmetic.absorbing_multiply, left, right, sample=term.sample)


def has_recipe(op: Op) -> bool:
    return not isinstance(op, Primitive) and hasattr(recipes, op.name)


def _expanded(term: Term) -> Term:
    """A composite op as the steps of its own forward function."""
    op, args = term.op, list(term.args)
    if op in (arithmetic.detach, arithmetic.identity):
        return args[0]
    if op is None or not op.composite or has_recipe(op) or op is reductions.mean:
        return term
    program = trace(lambda *values: op.forward(*values, **term.settings), args)
    if program is None:
        raise UnsupportedError(
            f"{op.name!r} cannot be written as NumPy source, because its function does not run on "
            "Tensors. Write it, and its rules, with NumPy functions that Tensors support."
        )
    return apply(program, args, _expanded)
