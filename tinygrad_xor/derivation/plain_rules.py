"""Rules without the engine's care for NaNs, ties and zeros, where this run has none."""

from typing import Any

import numpy as np

from ..ops import Array, Op, Rule, activations, logic, reductions
from ..ops import arithmetic as ops
from ..ops.arithmetic import times
from ..ops.reductions import Axes, restore_axes
from ..ops.transcendental import arctan2, hypot
from .terms import Term, make


def _choice(beats: Op, has_ties: bool) -> tuple[Rule, Rule]:
    def share(g: Array, out: Array, x: Array, other: Array) -> Array:
        return times(g, beats(x, other) + 0.5 * (x == other) if has_ties else beats(x, other))

    return share, lambda g, out, x, y: share(g, out, y, x)


def _extremum(g: Array, out: Array, x: Array, axis: Axes, keepdims: bool) -> Array:
    return times(restore_axes(g, x, axis), x == restore_axes(out, x, axis))


def _shared_extremum(g: Array, out: Array, x: Array, axis: Axes, keepdims: bool) -> Array:
    ties = np.sum(x == restore_axes(out, x, axis), axis, x.dtype, keepdims=True)
    return _extremum(g, out, x, axis, keepdims) / ties


def _norm(g: Array, out: Array, x: Array, axis: Axes, keepdims: bool) -> Array:
    return restore_axes(g, x, axis) * x / restore_axes(out, x, axis)


_CHOICES = {
    (op, has_ties): _choice(beats, has_ties)
    for op, beats in ((logic.maximum, logic.greater), (logic.minimum, logic.less))
    for has_ties in (False, True)
}
_LOGADDEXP = (
    lambda g, out, x, y: g * activations.sigmoid(x - y),
    lambda g, out, x, y: g * activations.sigmoid(y - x),
)
_HYPOT = (lambda g, out, x, y: g * x / out, lambda g, out, x, y: g * y / out)
_ARCTAN2 = (lambda g, out, y, x: g * x / (x**2 + y**2), lambda g, out, y, x: -g * y / (x**2 + y**2))
_POWER = (lambda g, out, x, y: g * y * x ** (y - 1), lambda g, out, x, y: g * out * np.log(x))


_AWAY_FROM_ZERO = {reductions.norm: (_norm,), hypot: _HYPOT, arctan2: _ARCTAN2}


def rules_of(term: Term) -> Any:
    op: Any = term.op
    out, (x, *rest) = term.sample, [arg.sample for arg in term.args]
    if (op, False) in _CHOICES:
        return _CHOICES[op, bool(np.any(x == rest[0]))]
    if op in (reductions.amax, reductions.amin):
        winners = np.count_nonzero(x == restore_axes(out, x, term.settings["axis"]))
        return (_extremum if winners == out.size else _shared_extremum,)
    if op is ops.power and term.args[1].number is None and np.all(x > 0):
        return _POWER
    if op in _AWAY_FROM_ZERO and np.all(out != 0):
        return _AWAY_FROM_ZERO[op]
    return _LOGADDEXP if op is activations.logaddexp else op.rules


CLIP = Op("clip", np.clip, (lambda g, out, x, low, high: times(times(g, x > low), x < high),), True)


def spot_clip(term: Term) -> Term | None:
    """`minimum(maximum(x, 0), 1)`."""
    if term.op is not logic.minimum or term.args[0].op is not logic.maximum:
        return None
    (x, low), high = term.args[0].args, term.args[1]
    if (
        low.number is None
        or high.number is None
        or np.isin(x.sample, [low.sample, high.sample]).any()
    ):
        return None
    return make(CLIP, x, low, high, sample=term.sample)
