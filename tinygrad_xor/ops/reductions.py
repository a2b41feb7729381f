"""Ops that fold axes away. `axis` is always a tuple of distinct, non-negative axes."""

import math

import numpy as np

from .arithmetic import times
from .op import Array, Op, declare, is_extreme, quiet
from .transcendental import direction

type Axes = tuple[int, ...]


def restore_axes(reduced: Array, x: Array, axis: Axes) -> Array:
    """Give back, with length 1, the axes that a reduction took from `x`."""
    if reduced.ndim in (0, x.ndim):
        return reduced
    return reduced.reshape([1 if i in axis else n for i, n in enumerate(x.shape)])


def _count(x: Array, axis: Axes) -> int:
    return math.prod([x.shape[i] for i in axis])


@quiet
def _mean(x: Array, *, axis: Axes, keepdims: bool) -> Array:
    out = total(x, axis=axis, keepdims=keepdims) / _count(x, axis)
    if is_extreme(out) and x.size:  # the sum may overflow where the mean does not
        return np.where(
            np.isfinite(out), out, total(x / _count(x, axis), axis=axis, keepdims=keepdims)
        )
    return out


@quiet
def _norm(x: Array, *, axis: Axes, keepdims: bool) -> Array:
    if not x.size:
        return total(x, axis=axis, keepdims=keepdims)
    top = amax(np.abs(x), axis=axis, keepdims=True)
    unit = np.where(np.isfinite(top) & (top > 0), top, 1)  # so that no square overflows or vanishes
    out = unit * np.sqrt(total(np.square(x / unit), axis=axis, keepdims=True))
    return out if keepdims else out.squeeze(axis)


@quiet
def _spread(x: Array, *, axis: Axes, eps: float) -> Array:
    """`sqrt(mean(x²) + eps)`, which normalising layers divide by."""
    out = np.sqrt(total(x * x, axis=axis, keepdims=True) / _count(x, axis) + eps)
    if is_extreme(out):
        return np.hypot(
            norm(x / math.sqrt(_count(x, axis)), axis=axis, keepdims=True), math.sqrt(eps)
        )
    return out


def _total_rule(g: Array, out: Array, x: Array, axis: Axes, keepdims: bool) -> Array:
    return restore_axes(g, x, axis)


def _mean_rule(g: Array, out: Array, x: Array, axis: Axes, keepdims: bool) -> Array:
    return restore_axes(g, x, axis) / _count(x, axis)


def _norm_rule(g: Array, out: Array, x: Array, axis: Axes, keepdims: bool) -> Array:
    return times(restore_axes(g, x, axis), direction(x, restore_axes(out, x, axis)))


def _extremum_rule(g: Array, out: Array, x: Array, axis: Axes, keepdims: bool) -> Array:
    chosen = ((x == restore_axes(out, x, axis)) | np.isnan(x)).astype(x.dtype)
    return times(restore_axes(g, x, axis) / total(chosen, axis=axis, keepdims=True), chosen)


def _cumsum_rule(g: Array, out: Array, x: Array, axis: int) -> Array:
    return np.flip(np.cumsum(np.flip(g, axis), axis), axis)


total: Op = declare(np.add.reduce, _total_rule, name="sum")
amax: Op = declare(np.maximum.reduce, _extremum_rule, name="max")
amin = declare(np.minimum.reduce, _extremum_rule, name="min")
mean = declare(_mean, _mean_rule, composite=True)
norm: Op = declare(_norm, _norm_rule, composite=True)
spread = declare(
    _spread, lambda g, out, x, axis, eps: times(g / _count(x, axis), x / out), composite=True
)

# These work along one axis, an integer.
cumsum = declare(np.cumsum, _cumsum_rule)
argmax = declare(np.argmax)
argmin = declare(np.argmin)
argsort = declare(np.argsort)
searchsorted = declare(np.searchsorted)
