"""NumPy's sums, extremes and statistics."""

import math
from typing import Any

import numpy as np

from ..errors import ArgumentError, ShapeError, UnsupportedError
from ..ops import Array, Op, reductions
from ..ops.reductions import Axes
from .table import (
    cast,
    fresh,
    implements,
    integers,
    many_axes,
    one_axis,
    operand,
    real,
    reduced_axes,
    roomy,
)


def _reduce(op: Op, a: Array, axis: Any, keepdims: bool) -> Array:
    return op(a, axis=reduced_axes(axis, a.ndim), keepdims=bool(keepdims))


@implements(np.sum)
def sum_(a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    if dtype is not None:
        return cast(sum_(cast(operand(a), dtype), axis, keepdims=keepdims), dtype)
    return _reduce(reductions.total, operand(a), axis, keepdims)


@implements(np.mean)
def mean(a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    a = real(a, dtype)
    return cast(_reduce(reductions.mean, roomy(a), axis, keepdims), a.dtype)


@implements(np.max, np.amax)
def max_(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return _reduce(reductions.amax, operand(a), axis, keepdims)


@implements(np.min, np.amin)
def min_(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return _reduce(reductions.amin, operand(a), axis, keepdims)


@implements(np.ptp)
def ptp(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return max_(a, axis, keepdims=keepdims) - min_(a, axis, keepdims=keepdims)


@implements(np.count_nonzero)
def count_nonzero(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return sum_(operand(a) != 0, axis, keepdims=keepdims)


@implements(np.any)
def any_(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return count_nonzero(a, axis, keepdims=keepdims) > 0


@implements(np.all)
def all_(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return sum_(operand(a) == 0, axis, keepdims=keepdims) == 0


def _factors(a: Array, dtype: Any) -> Array:
    """In the dtype that NumPy multiplies them in: booleans and short integers widen."""
    return cast(a, dtype or np.ones(1, a.dtype).prod().dtype)


@implements(np.prod)
def prod(a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    """By multiplying neighbours. With no division, every derivative is right at a zero."""
    a = operand(a)
    axes = reduced_axes(axis, a.ndim)
    kept = [i for i in range(a.ndim) if i not in axes]
    rows = _factors(a, dtype).transpose((*axes, *kept))
    rows = rows.reshape(math.prod(a.shape[i] for i in axes), *(a.shape[i] for i in kept))
    leftovers = []
    while len(rows) > 1:
        leftovers += [rows[-1]] if len(rows) % 2 else []
        rows = rows[:-1:2] * rows[1::2]
    out = math.prod(leftovers[::-1], start=rows[0]) if len(rows) else rows.sum(0, rows.dtype) + 1
    return out.reshape([1 if i in axes else n for i, n in enumerate(a.shape)]) if keepdims else out


def _deviations(a: Array, axis: Any, ddof: float) -> tuple[Array, float]:
    a = roomy(a)
    count = math.prod(a.shape[i] for i in reduced_axes(axis, a.ndim))
    return a - mean(a, axis, keepdims=True), max(count - ddof, 0)


@implements(np.var)
def var(
    a: Array, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False
) -> Array:
    a = real(a, dtype)
    deviations, freedom = _deviations(a, axis, ddof)
    spread = sum_(deviations * (deviations / (freedom or 1)), axis, keepdims=keepdims)
    return cast(spread if freedom else spread / 0.0, a.dtype)


@implements(np.std)
def std(
    a: Array, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False
) -> Array:
    a = real(a, dtype)
    deviations, freedom = _deviations(a, axis, ddof)
    spread = _reduce(reductions.norm, deviations / math.sqrt(freedom or 1), axis, keepdims)
    return cast(spread if freedom else spread / 0.0, a.dtype)


@implements(np.linalg.norm)
def norm(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    x = real(x)
    axes = many_axes(axis, x.ndim)
    if ord is None or (ord, len(axes)) in ((2, 1), ("fro", 2)):
        return _reduce(reductions.norm, x, axes, keepdims)
    if len(axes) == 1 and not isinstance(ord, str):
        return _vector_norm(np.abs(x), ord, axes, keepdims)
    if len(axes) != 2 or ord not in (1, -1, 2, -2, np.inf, -np.inf, "nuc"):
        raise UnsupportedError(
            f"np.linalg.norm has no ord={ord!r} over {len(axes)} axes. For a matrix use 'fro', "
            "'nuc', 1, 2 or inf; for the entries as one vector, .ravel() first."
        )
    if ord in (2, -2, "nuc"):
        values = np.linalg.svdvals(np.moveaxis(x, axes, (-2, -1)))
        out = (sum_ if ord == "nuc" else max_ if ord == 2 else min_)(values, -1)
        return np.expand_dims(out, axes) if keepdims else out
    sums = sum_(np.abs(x), axes[0] if abs(ord) == 1 else axes[1], keepdims=True)
    return (max_ if ord > 0 else min_)(sums, axes, keepdims=keepdims)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Array, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    return norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.vector_norm)
def vector_norm(x: Array, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    x = real(x)
    if ord == 2:
        return norm(x, None, axis, keepdims)
    return _vector_norm(np.abs(x), ord, many_axes(axis, x.ndim), keepdims)


def _vector_norm(sizes: Array, ord: float, axes: Axes, keepdims: bool) -> Array:
    extreme = max_ if ord > 0 else min_
    if abs(ord) == np.inf:
        return extreme(sizes, axes, keepdims=keepdims)
    if ord in (0, 1):
        return sum_(sizes if ord else np.sign(sizes), axes, keepdims=keepdims)
    top = extreme(sizes, axes, keepdims=True).detach()
    unit = np.where(np.isfinite(top) & (top > 0), top, 1)  # so that no power overflows
    out = unit * sum_((sizes / unit) ** ord, axes, keepdims=True) ** (1 / ord)
    return out if keepdims else out.squeeze(axes)


@implements(np.average)
def average(a: Array, axis: Any = None, weights: Array = None, *, keepdims: bool = False) -> Array:
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    a, weights = operand(a), operand(weights)
    if weights.shape != a.shape:
        along = one_axis(axis, a.ndim)
        weights = weights.reshape([n if i == along else 1 for i, n in enumerate(a.shape)])
    return (a * weights).sum(axis, keepdims=keepdims) / weights.sum(axis, keepdims=keepdims)


def _along(a: Array, axis: Any) -> tuple[Array, int]:
    """One axis to work along, where None means all the entries in a row."""
    a = operand(a)
    if axis is None or a.ndim == 0:
        return a.reshape(-1), one_axis(axis or 0, 1)
    return a, one_axis(axis, a.ndim)


@implements(np.cumsum)
def cumsum(a: Array, axis: Any = None, dtype: Any = None) -> Array:
    a, axis = _along(a, axis)
    return cast(reductions.cumsum(cast(a, dtype), axis=axis), dtype)


@implements(np.cumprod)
def cumprod(a: Array, axis: Any = None, dtype: Any = None) -> Array:
    """Each round doubles how far back an entry's product reaches. Again there is no division."""
    a, axis = _along(a, axis)
    out, before, reach = _factors(a, dtype), (slice(None),) * axis, 1
    while reach < a.shape[axis]:
        longer = out[*before, reach:] * out[*before, :-reach]
        out, reach = np.concatenate([out[*before, :reach], longer], axis), 2 * reach
    return fresh(out, a)


@implements(np.diff)
def diff(a: Array, n: int = 1, axis: int = -1) -> Array:
    if n < 0:
        raise ArgumentError(f"np.diff takes an order from 0 up, not {n}.")
    out, before = a, (slice(None),) * one_axis(axis, np.ndim(a))
    difference = np.not_equal if a.dtype == bool else np.subtract
    for _ in range(n):
        out = difference(out[*before, 1:], out[*before, :-1])
    return fresh(out, a)


def _position(op: Op) -> Any:
    def find(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
        rows, along = _along(a, axis)
        out = op(rows, axis=along)
        if keepdims:
            out = np.expand_dims(out, reduced_axes(axis, np.ndim(a)))
        return out

    return find


implements(np.argmax)(_position(reductions.argmax))
implements(np.argmin)(_position(reductions.argmin))


@implements(np.argsort)
def argsort(a: Array, axis: Any = -1) -> Array:
    a, axis = _along(a, axis)
    return reductions.argsort(a, axis=axis)


@implements(np.sort)
def sort(a: Array, axis: Any = -1) -> Array:
    return np.take_along_axis(a, argsort(a, axis), axis)


@implements(np.partition)
def partition(a: Array, kth: Any, axis: Any = -1) -> Array:
    """Sorted, which is one of the orders that NumPy may give."""
    rows, axis = _along(a, axis)
    if not all(-rows.shape[axis] <= k < rows.shape[axis] for k in integers(kth)):
        raise ArgumentError(f"kth={kth} lies outside an axis of length {rows.shape[axis]}.")
    return sort(rows, axis)


@implements(np.median)
def median(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    a = real(a)
    axes = reduced_axes(axis, a.ndim)
    kept, count = [i for i in range(a.ndim) if i not in axes], math.prod(a.shape[i] for i in axes)
    rows = sort(a.transpose((*kept, *axes)).reshape(*(a.shape[i] for i in kept), count))
    out = mean(rows[..., (count - 1) // 2 : count // 2 + 1], -1)
    out = np.where(np.isnan(rows[..., -1]), np.nan, out) if count else out  # a NaN sorts last
    return np.expand_dims(out, axes) if keepdims else out


@implements(np.cov)
def cov(
    m: Array, y: Array = None, rowvar: bool = True, bias: bool = False, ddof: Any = None
) -> Array:
    parts = [operand(x) for x in (m, y) if x is not None]
    if any(x.ndim > 2 for x in parts):
        raise ShapeError(
            f"np.cov takes vectors or matrices, not shapes {[x.shape for x in parts]}."
        )
    rows = np.vstack([x.T if x.ndim == 2 and not rowvar else x for x in parts]).astype(float)
    deviations, freedom = _deviations(rows, 1, int(not bias) if ddof is None else ddof)
    return np.squeeze(deviations @ deviations.T / float(freedom))
