"""The logarithm of a label's probability, whose gradient a textbook takes in one step: `t - p`."""

import numpy as np

from ..ops import Array, activations, indexing, losses, reductions, shapes
from ..ops import arithmetic as ops
from ..ops.reductions import Axes
from ..ops.transcendental import exp, log
from .by_hand import drop_shift, ratio_in
from .rewrites import argument, transposed
from .terms import Shortcut, Term, bare, make, number


def _rule(
    g: Array, out: Array, shown: Array, u: Array, p: Array, t: Array, axis: Axes, sign: int
) -> Array:
    return sign * g.reshape([1 if i in axis else n for i, n in enumerate(p.shape)]) * (t - p)


PICKED = Shortcut.of("log_probability", _rule)


def spot_log_probability(term: Term) -> Term | None:
    """`log(softmax(u)[label])` or its negative, however spelled, for one sample or for each."""
    for pick, p, sign in _readings(term):
        p = drop_shift(p) or p
        u, pick = argument(p, activations.softmax), bare(pick)
        if u and pick.op is indexing.getitem and pick.shape == term.shape:
            axis = bare(p).settings["axis"]
            if t := _one_hot(pick, axis, u):
                return make(PICKED, term, u, p, t, settings={"axis": axis, "sign": sign})
    return None


def _readings(term: Term) -> list[tuple[Term, Term, int]]:
    """What may be the pick, the probabilities and the sign."""
    if term.op is indexing.getitem:
        logs = bare(term.args[0])
        if logs.op is activations.log_softmax:
            return [(term, make(activations.softmax, *logs.args, settings=logs.settings), 1)]
        return [(term, logs.args[0], 1)] if logs.op is log else []
    if term.op is log:
        inner = bare(term.args[0])
        if inner.op is indexing.getitem:
            return [(inner, inner.args[0], 1)]
        top, bottom = ratio_in(inner) or (None, None)
        if not top or not bottom or not (p := _softmax_under(bottom)):
            return []
        u, pick = p.args[0], argument(top, exp) or top  # exp(u[y]) or exp(u)[y]
        source = argument(pick, indexing.getitem)
        return [(pick, p, 1)] if (argument(source, exp) if pick is top else source) is u else []
    found = []
    for (left, left_sign), (right, right_sign) in _both_ways(term):
        p = _softmax_under(argument(right, log)) or _softmax_of(bare(right), activations.logsumexp)
        if p and left_sign != right_sign and argument(left, indexing.getitem) is p.args[0]:
            found.append((left, p, left_sign))
    return found


def _both_ways(term: Term) -> list[list[tuple[Term, int]]]:
    """The two parts of a sum or a difference, with their signs, in either order."""
    if term.op not in (ops.add, ops.subtract):
        return []
    pairs = zip(term.args, (1, 1 if term.op is ops.add else -1), strict=True)
    parts = [(x.args[0], -sign) if x.op is ops.negative else (x, sign) for x, sign in pairs]
    return [parts, parts[::-1]]


def _softmax_of(reduced: Term, op: object, u: Term | None = None) -> Term | None:
    if reduced.op is not op or reduced.settings["keepdims"]:
        return None
    return make(
        activations.softmax, u or reduced.args[0], settings={"axis": reduced.settings["axis"]}
    )


def _softmax_under(total: Term | None) -> Term | None:
    """The softmax whose denominator this is."""
    u = argument(argument(total, reductions.total), exp)
    return _softmax_of(bare(total), reductions.total, u) if total and u else None


def _one_hot(pick: Term, axis: Axes, u: Term) -> Term | None:
    """The targets, if `pick` takes one class for each sample."""
    arrays, key = pick.args[1:], pick.settings["key"]
    if len(axis) != 1 or len(key) != len(u.shape):
        return None
    classes = u.shape[axis[0]]
    if len(key) == 1 and not pick.shape:
        labels = arrays[0] if arrays else number(np.intp(key[0] % classes))
    elif len(key) == len(arrays) == 2 and arrays[0].shape == arrays[1].shape:
        labels, rows = arrays[axis[0]], arrays[1 - axis[0]]
        if rows.sample.ravel().tolist() != list(range(u.shape[1 - axis[0]])):
            return None
        if len(labels.shape) > 1:
            labels = make(shapes.reshape, labels, settings={"shape": (labels.sample.size,)})
    else:
        return None
    if labels.dtype.kind not in "iu" or np.any(labels.sample < 0):
        return None
    t = make(losses.one_hot, labels, settings={"classes": classes, "dtype": u.dtype})
    return transposed(t) if axis == (0,) and len(key) == 2 else t
