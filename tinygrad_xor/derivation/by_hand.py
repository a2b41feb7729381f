"""Knows the functions that users spell out by hand, such as `1 / (1 + exp(-u))`."""

from ..ops import Op, activations, linalg, reductions
from ..ops import arithmetic as ops
from ..ops.transcendental import exp, log, tanh
from .algebra import as_product
from .rewrites import Rewrite, argument, padded, unshaped
from .terms import Term, bare, fit, make


def ratio_in(term: Term) -> tuple[Term | None, Term] | None:
    """The top, or None for 1, and the bottom of a quotient, however it is spelled."""
    if term.op not in (ops.divide, ops.power, ops.multiply):
        return None
    coefficient, powers = as_product(term, force=True)
    top, bottom = ([f for f, n in powers.items() if n == side] for side in (1, -1))
    if coefficient != 1 or len(bottom) != 1 or len(top) > 1 or len(powers) != len(top) + 1:
        return None
    return top[0] if top else None, bottom[0]


def _plus_one(term: Term) -> Term | None:
    """The `x` of `1 + x`."""
    args = bare(term).args if bare(term).op is ops.add else ()
    return next((x for one, x in zip(args, args[::-1], strict=True) if one.number == 1), None)


def spot_sigmoid(term: Term) -> Term | None:
    """`1 / (1 + exp(-u))` and `exp(u) / (1 + exp(u))` are `σ(u)`."""
    if not (ratio := ratio_in(term)) or not (power := argument(_plus_one(ratio[1]), exp)):
        return None
    if power.dtype != term.dtype or (ratio[0] and argument(ratio[0], exp) is not power):
        return None
    return make(activations.sigmoid, power if ratio[0] else _negated(power))


def _negated(term: Term) -> Term:
    """`-term`, with the sign taken from where it was written, as in `-x @ w` or `-1 * u`."""
    if term.op is ops.negative:
        return term.args[0]
    if term.op in (linalg.matmul, ops.multiply) and (left := argument(term.args[0], ops.negative)):
        return make(term.op, left, term.args[1])
    for sign, rest in (term.args, term.args[::-1]) if term.op is ops.multiply else ():
        if sign.number == -1:
            return fit(rest, term)
    return make(ops.negative, term)


def spot_tanh(term: Term) -> Term | None:
    """`(exp(2u) - 1) / (exp(2u) + 1)` and `(exp(u) - exp(-u)) / (exp(u) + exp(-u))`."""
    ratio = ratio_in(term)
    if not ratio or ratio[0] is None:
        return None
    top, bottom = bare(ratio[0]), bare(ratio[1])
    if (top.op, bottom.op) != (ops.subtract, ops.add) or set(top.args) != set(bottom.args):
        return None
    up, down = (argument(arg, exp) for arg in top.args)
    if up and argument(down, ops.negative) is up:
        return make(tanh, up)
    for two, half in (up.args, up.args[::-1]) if up and up.op is ops.multiply else ():
        if two.number == 2 and top.args[1].number == 1:
            return make(tanh, half)
    return None


def spot_softmax(term: Term) -> Term | None:
    """`exp(u) / Σ exp(u)`."""
    if not (ratio := ratio_in(term)) or not (scores := argument(ratio[0], exp)):
        return None
    return _normalised(activations.softmax, scores, ratio[1], term)


def spot_log_softmax(term: Term) -> Term | None:
    """`u - log(Σ exp(u))`."""
    if term.op is not ops.subtract or not (total := argument(unshaped(bare(term.args[1])), log)):
        return None
    return _normalised(activations.log_softmax, term.args[0], total, term, term.args[1])


def _normalised(
    op: Op, scores: Term, total: Term, like: Term, spread: Term | None = None
) -> Term | None:
    """`op(scores)`, if `total` is `Σ exp(scores)`, and it or `spread` lines up with them."""
    summed = bare(unshaped(bare(total)))
    if (
        argument(argument(summed, reductions.total), exp) is not scores
        or scores.dtype != like.dtype
    ):
        return None
    axes = summed.settings["axis"]
    kept = tuple(1 if i in axes else n for i, n in enumerate(scores.shape))
    if padded(spread or total, len(kept)) != kept:  # a sum that is broadcast along the wrong axis
        return None
    return make(op, scores, settings={"axis": axes})


def drop_shift(term: Term) -> Term | None:
    """`softmax(u - c)` is `softmax(u)`, where `c` is the same for all that compete."""
    is_softmax = term.op in (activations.softmax, activations.log_softmax)
    if not (term.op and is_softmax) or bare(term.args[0]).op is not ops.subtract:
        return None
    scores, shift = bare(term.args[0]).args
    lengths = padded(shift, len(term.shape))
    is_same = (scores.shape, scores.dtype) == (term.shape, term.dtype)
    if is_same and all(lengths[i] == 1 for i in term.settings["axis"]):
        return make(term.op, scores, settings=term.settings)
    return None


def drop_zero(term: Term) -> Term | None:
    """`0 + x`, which Python's `sum` starts with, is `x`."""
    return term.args[1] if term.op is ops.add and term.args[0].number == 0 else None


FORWARD: tuple[Rewrite, ...] = (
    spot_sigmoid,
    spot_tanh,
    spot_softmax,
    spot_log_softmax,
    drop_shift,
    drop_zero,
)
