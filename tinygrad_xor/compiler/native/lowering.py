"""Rewrites a program in the few ops that have native code."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...ops import Op, activations, arithmetic, indexing, linalg, reductions
from ...ops.op import expect_finite, require
from ...staging.expansion import Expander, Rewrites, expand
from ...staging.gathering import as_gather, as_scatter, insist
from ...staging.program import Program

BLAS_WORK = 1 << 29  # from this many multiplications on, NumPy's BLAS is the faster
_PIECE = 256  # of a product's depth

expect = Op("expect", np.copy, (), elementwise=True, may_refuse=True)  # else NumPy will do it


def lower(program: Program) -> Program:
    return expand(program, _REWRITES, kept=(arithmetic.absorbing_multiply, linalg.times_matrix))


def _multiply(lowering: Expander, x: Any, y: Any) -> Any:
    return y if lowering.value_of(x) == 1 else x if lowering.value_of(y) == 1 else None


def _times(lowering: Expander, x: Any, y: Any) -> Any:
    known = [lowering.value_of(x), lowering.value_of(y)]
    return x * y if any(k is not None and k != 0 and math.isfinite(k) for k in known) else None


def _power(lowering: Expander, x: Any, exponent: Any) -> Any:
    p = lowering.value_of(exponent)
    if p not in (-2, -1, 0, 0.5, 1, 2, 3, 4, 5, 6):
        return None
    x = x.astype(np.result_type(x.dtype, getattr(exponent, "dtype", exponent)))
    if p == 0.5:
        return np.sqrt(x)
    return math.prod([x if p > 0 else 1 / x] * abs(int(p)))


def _logaddexp(lowering: Expander, x: Any, y: Any) -> Any:
    gap = np.where(np.equal(x, y), 0, abs(x - y))
    if (
        np.result_type(*(getattr(z, "dtype", z) for z in (x, y))) != gap.dtype
        or gap.dtype.kind != "f"
    ):
        return None
    return np.maximum(x, y) + np.log1p(np.exp(-gap))


def _position(extreme: Op) -> Callable[..., Any]:
    def first_match(lowering: Expander, x: Any, axis: int, keepdims: Any) -> Any:
        n, best = x.shape[axis], extreme(x, axis=(axis,), keepdims=True)
        positions = np.arange(n).reshape(n, *[1] * (x.ndim - axis - 1))
        return np.where((x == best) | (x != x), positions, n).min(axis, keepdims=keepdims)

    return first_match


def _product(op: Op, multiply: Op) -> Callable[..., Any]:
    def as_matrices(lowering: Expander, a: Any, b: Any) -> Any:
        dtype = np.result_type(a.dtype, b.dtype)
        if dtype not in (np.float32, np.float64):
            return None
        if a.dtype != b.dtype:
            return op(a.astype(dtype), b.astype(dtype))
        if b.ndim == 1:
            return op(a, b[:, None])[..., 0]
        if a.ndim == 1:
            return op(a[None], b)[..., 0, :]
        if a.shape[-1] == 1:
            return multiply(a, b)
        if b.shape[-1] == 1:
            return multiply(a, b.mT).sum(-1, keepdims=True)
        if a.shape[-2] == 1:
            return multiply(a.mT, b).sum(-2, keepdims=True)
        return _in_pieces(op, a, b) if a.ndim == b.ndim == 2 and _is_deep(a, b) else None

    return as_matrices


def _is_deep(a: Any, b: Any) -> bool:
    """Whether its operands would leave the cache, while its pieces take less memory than they."""
    (rows, depth), columns = a.shape, b.shape[1]
    is_narrow = rows * columns <= _PIECE * (rows + columns)
    return depth >= 8 * _PIECE and is_narrow and rows * depth * columns < BLAS_WORK


def _in_pieces(op: Op, a: Any, b: Any) -> Any:
    """A deep product, such as a weight's gradient over a long batch, as a sum of shallow ones."""
    count, rest = divmod(len(b), _PIECE)
    end = count * _PIECE
    left = a[:, :end].reshape(len(a), count, _PIECE).swapaxes(0, 1)
    total = op(left, b[:end].reshape(count, _PIECE, b.shape[1])).sum(0)
    return total + op(a[:, end:], b[end:]) if rest else total


_REWRITES: Rewrites = {
    arithmetic.multiply: _multiply,
    arithmetic.absorbing_multiply: _times,
    arithmetic.power: _power,
    activations.logaddexp: _logaddexp,
    require: lambda lowering, ok, values, **how: insist(ok),
    expect_finite: lambda lowering, x: expect(np.isfinite(x)),
    reductions.argmax: _position(reductions.amax),
    reductions.argmin: _position(reductions.amin),
    linalg.matmul: _product(linalg.matmul, arithmetic.multiply),
    linalg.times_matrix: _product(linalg.times_matrix, arithmetic.absorbing_multiply),
    indexing.getitem: as_gather,
    indexing.scatter_add: as_scatter,
}
