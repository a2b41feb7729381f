"""Matrix products."""

import math

import numpy as np

from .arithmetic import times
from .op import Array, Op, declare, is_extreme, is_quick


def _times_matrix(a: Array, b: Array) -> Array:
    """`a @ b` for matrices, in which zero absorbs as it does in `times`."""
    out = a.dot(b) if a.ndim == b.ndim == 2 else a @ b  # `dot` starts quicker
    if is_quick() or not is_extreme(out):
        return out
    tame = np.isfinite(a).all((*range(a.ndim - 1),)) & np.isfinite(b.mT).all((*range(b.ndim - 1),))
    out = a[..., tame] @ b[..., tame, :]
    for k in np.flatnonzero(~tame):
        out += times(a[..., :, k, None], b[..., None, k, :])
    return out


def _product(a: Array, b: Array) -> Array:
    """`times_matrix` of two matrices."""
    if not is_quick():
        return times_matrix(a, b)
    is_flat = len(b) > 1000 and len(a) < b.shape[1] and b.flags.f_contiguous
    return b.T.dot(a.T).T if is_flat else a.dot(b)  # BLAS is twice as quick at a tall result


def _rows(x: Array) -> Array:
    """`x` as a matrix, with all its leading axes in one."""
    return x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def _rows_times(g: Array, matrix: Array) -> Array:
    out = _product(_rows(g), matrix)
    return out if g.ndim == 2 else out.reshape(*g.shape[:-1], matrix.shape[1])


def _left_rule(g: Array, out: Array, a: Array, b: Array) -> Array:
    if b.ndim == 1:
        return times(g[..., None], b)
    if b.ndim == 2:
        return _rows_times(g, b.T)
    return times_matrix(g[..., None, :] if a.ndim == 1 else g, b.mT)


def _right_rule(g: Array, out: Array, a: Array, b: Array) -> Array:
    if b.ndim == 1:
        return times(g[..., None], a)
    if a.ndim == 1:
        return times(a[:, None], g[..., None, :])
    if b.ndim == 2:
        return _product(_rows(a).T, _rows(g))
    return times_matrix(a.mT, g)


def _linear(x: Array, weight: Array, *bias: Array) -> Array:
    is_plain = type(x) is type(weight) is np.ndarray and x.ndim <= 2
    product = x.dot(weight.T) if is_plain else x @ weight.T
    return product + bias[0] if bias else product


matmul = declare(np.matmul, _left_rule, _right_rule, sign="@")
times_matrix: Op = declare(_times_matrix, _left_rule, _right_rule, composite=True)
linear = declare(
    _linear,
    lambda g, out, x, weight, *bias: _rows_times(g, weight),
    lambda g, out, x, weight, *bias: _product(_rows(g).T, _rows(x)),
    lambda g, out, x, weight, bias: g,
    composite=True,
)
