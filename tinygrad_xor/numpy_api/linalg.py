"""`np.linalg`: solves and factorisations."""

import operator
from collections import namedtuple
from typing import Any

import numpy as np

from ..errors import ArgumentError, ShapeError, UnsupportedError
from ..ops import Array, factors
from .table import fresh, implements, operand, real

SlogdetResult = namedtuple("SlogdetResult", "sign logabsdet")
EighResult = namedtuple("EighResult", "eigenvalues eigenvectors")
SVDResult = namedtuple("SVDResult", "U S Vh")
QRResult = namedtuple("QRResult", "Q R")

implements(np.linalg.det)(lambda a: factors.det_sign(a) * np.exp(factors.log_abs_det(a)))
implements(np.linalg.slogdet)(lambda a: SlogdetResult(factors.det_sign(a), factors.log_abs_det(a)))


def _matrix(a: Array, name: str, is_square: bool = False) -> Array:
    a = operand(a)
    if a.ndim < 2 or (is_square and a.shape[-1] != a.shape[-2]):
        kind = "square matrix" if is_square else "matrix"
        raise ShapeError(f"{name} takes a {kind} or a stack of them, not shape {a.shape}.")
    return a


@implements(np.linalg.solve)
def solve(a: Array, b: Array) -> Array:
    b = operand(b)
    return factors.solve(a, b[:, None])[..., 0] if b.ndim == 1 else factors.solve(a, b)


@implements(np.linalg.eigh)
def eigh(a: Array, UPLO: str = "L") -> Any:
    """As in NumPy, only one triangle is read. So it gets the whole gradient."""
    if UPLO not in ("L", "U", "l", "u"):
        raise ArgumentError(f"UPLO is 'L' or 'U', not {UPLO!r}.")
    a = real(_matrix(a, "eigh", is_square=True))
    is_read = np.tri(a.shape[-1], dtype=bool)
    out = factors.symmetric_eigen(np.where(is_read if UPLO in "Ll" else is_read.T, a, a.mT))
    return EighResult(out[..., 0, :].copy(), out[..., 1:, :].copy())


implements(np.linalg.eigvalsh)(lambda a, UPLO="L": eigh(a, UPLO).eigenvalues)


@implements(np.linalg.svd)
def svd(a: Array, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    a = _matrix(a, "svd")
    if compute_uv and full_matrices and a.shape[-1] != a.shape[-2]:
        raise UnsupportedError(
            f"For shape {a.shape}, svd's full matrices have columns that the matrix does not "
            "determine, so they have no gradient. Pass full_matrices=False."
        )
    u, s, v = (x.copy() for x in factors.svd_parts(factors.thin_svd(a), a.shape[-2]))
    return SVDResult(u, s, v.mT) if compute_uv else s


implements(np.linalg.svdvals)(lambda x: svd(x, compute_uv=False))


@implements(np.linalg.qr)
def qr(a: Array, mode: str = "reduced") -> Any:
    a = _matrix(a, "qr")
    height, width = a.shape[-2:]
    if mode not in ("reduced", "r") and (mode != "complete" or height > width):
        raise UnsupportedError(f"qr has a gradient in the modes 'reduced' and 'r', not {mode!r}.")
    out = factors.tall_qr(a[..., :height])
    q, r = out[..., :height, :].copy(), np.triu(out[..., height:, :])
    r = np.concatenate([r, q.mT @ a[..., height:].astype(q.dtype)], -1) if width > height else r
    return r if mode == "r" else QRResult(q, r)


@implements(np.linalg.pinv)
def pinv(a: Array, rcond: Any = None, *, rtol: Any = 1e-15) -> Array:
    a = real(_matrix(a, "pinv"))
    return factors.pinv(a, rcond=_cutoff(a, rtol if rcond is None else rcond))


def _cutoff(a: Array, given: float | None) -> float:
    """The share of the largest singular value up to which others count as zero."""
    eps = float(np.finfo(a.dtype).eps)
    return max(a.shape[-2:]) * eps if given is None else float(given) if given >= 0 else eps


@implements(np.linalg.lstsq)
def lstsq(a: Array, b: Array, rcond: Any = None) -> tuple[Array, Array, Array, Array]:
    """Unlike NumPy's, its residuals are there for any tall matrix, whatever its rank."""
    a, b = real(a), real(b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise ShapeError(
            f"lstsq takes a matrix, and a vector or matrix with as many rows, not shapes {a.shape} "
            f"and {b.shape}."
        )
    cutoff, values = _cutoff(a, rcond), np.linalg.svdvals(a)
    x = np.linalg.pinv(a, cutoff) @ b
    residuals = np.atleast_1d(np.sum(np.square(a @ x - b), 0))
    rank = np.sum(values > cutoff * values[:1], dtype=np.int32)
    return x, residuals if len(a) > a.shape[1] else residuals[:0], rank, values


@implements(np.linalg.matrix_power)
def matrix_power(a: Array, n: int) -> Array:
    a, n = _matrix(a, "matrix_power", is_square=True), operator.index(n)
    if n < 0:
        return matrix_power(factors.inv(a), -n)
    if n < 2:
        return fresh(a, a) if n else np.zeros_like(a) + np.eye(a.shape[-1], dtype=a.dtype)
    half = matrix_power(a @ a, n // 2)
    return half @ a if n % 2 else half
