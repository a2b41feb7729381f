"""Solves and factorisations. An op with several factors stacks them as the rows of one matrix."""

from typing import Any

import numpy as np

from .arithmetic import times
from .linalg import times_matrix
from .op import Array, Op, declare, require

_SMALL = 32  # rows in a triangle that is no longer worth halving
_SOLVER: dict[str, Any] = {"may_refuse": True, "poles": (0,), "on_stacks": True}


def _chain(*matrices: Array) -> Array:
    first, *others = matrices
    return times_matrix(first, _chain(*others)) if others else first


def _eye(n: int, like: Array) -> np.ndarray:
    return np.eye(n, dtype=like.dtype)


def _log_abs_det(a: Array) -> Array:
    return np.linalg.slogdet(a).logabsdet


def _log_abs_det_rule(g: Array, out: Array, a: Array) -> Array:
    message = "A determinant is differentiated through the inverse, and this matrix has none."
    require(out != -np.inf, out, message=message + " Add a small multiple of np.eye(n).")
    return times(g[..., None, None], inv(a).mT)


def _det_sign(a: Array) -> Array:
    return np.linalg.slogdet(a).sign


def _solve(a: Array, b: Array) -> Array:
    """A large triangle, as from Cholesky's method, needs no factorising."""
    if a.ndim == b.ndim == 2 and len(b) == len(a) == a.shape[1] > 2 * _SMALL:
        if not a[0, -1] and not np.triu(a, 1).any():
            return _substituted(a, b)
        if not a[-1, 0] and not np.tril(a, -1).any():
            return _substituted(a[::-1, ::-1].copy(), b[::-1])[::-1]
    return np.linalg.solve(a, b)


def _substituted(lower: Array, b: Array) -> Array:
    if len(b) <= _SMALL:
        return np.linalg.solve(lower, b)
    half = len(b) // 2
    top = _substituted(lower[:half, :half], b[:half])
    rest = b[half:] - lower[half:, :half] @ top
    return np.concatenate([top, _substituted(lower[half:, half:], rest)])


solve: Op = declare(  # `b` is a matrix here, never a vector
    _solve,
    lambda g, out, a, b: -times_matrix(solve(a.mT, g), out.mT),
    lambda g, out, a, b: solve(a.mT, g),
    **_SOLVER,
)
inv = declare(np.linalg.inv, lambda g, out, a: -_chain(out.mT, g, out.mT), **_SOLVER)
log_abs_det = declare(_log_abs_det, _log_abs_det_rule, poles=(0,), on_stacks=True)
det_sign = declare(_det_sign, on_stacks=True)


def _lower_inverse(a: Array) -> Array:
    """The inverse of `a`'s lower triangle. By halves, it is nearly all products of matrices."""
    n, half = a.shape[-1], a.shape[-1] // 2
    if n <= _SMALL:
        return np.linalg.inv(np.tril(a).mT).mT  # an upper triangle needs no pivoting
    top, bottom = _lower_inverse(a[..., :half, :half]), _lower_inverse(a[..., half:, half:])
    out = np.zeros(a.shape, top.dtype)
    out[..., :half, :half], out[..., half:, half:] = top, bottom
    out[..., half:, :half] = -bottom @ (a[..., half:, :half] @ top)
    return out


lower_inverse = declare(
    _lower_inverse,
    lambda g, out, a: -np.tril(_chain(out.mT, g, out.mT)),
    poles=(0,),
    on_stacks=True,
)


def _cholesky_rule(g: Array, out: Array, a: Array, upper: bool = False) -> Array:
    """NumPy reads one triangle of `a`, so that triangle gets the whole gradient."""
    if upper:
        return _cholesky_rule(g.mT, out.mT, a.mT).mT
    n, inverse = a.shape[-1], lower_inverse(out)
    lower = (np.tri(n) - np.eye(n) / 2).astype(out.dtype)  # with half of the diagonal
    whole = _chain(inverse.mT, times(times_matrix(out.mT, g), lower), inverse)
    return times(whole + whole.mT, lower)


cholesky = declare(np.linalg.cholesky, _cholesky_rule, **_SOLVER)


def _over_gaps(matrix: Array, values: Array) -> Array:
    """Entry (i, j) over `values[j] - values[i]`."""
    gaps = values[..., None, :] - values[..., :, None]
    return times(matrix, 1 / np.where(np.eye(values.shape[-1], dtype=bool), np.inf, gaps))


def _require_distinct(values: Array, *vector_gradients: Array) -> None:
    """The vectors of a repeated value are arbitrary, so dividing by its gap would give noise."""
    gaps = np.abs(values[..., None, :] - values[..., :, None])
    noise = 32 * np.finfo(values.dtype).eps * np.max(np.abs(values), -1)[..., None, None]
    is_repeated = np.sum(gaps <= noise, -1) > 1
    message = (
        "The eigenvalue or singular value {} is repeated, so its vectors have no gradient, and it "
        "has no second derivative. Use solve or cholesky, or add unequal numbers to the diagonal."
    )
    for g in vector_gradients:
        require(~(is_repeated & np.any(g != 0, -2)), values, message=message)


def _symmetric_eigen(a: Array) -> Array:
    """The eigenvalues of `a`'s symmetric part in the first row, over their eigenvectors."""
    values, vectors = np.linalg.eigh(a / 2 + a.mT / 2)
    return np.concatenate([values[..., None, :], vectors], -2)


def _eigen_rule(g: Array, out: Array, a: Array) -> Array:
    values, vectors = out[..., 0, :], out[..., 1:, :]
    _require_distinct(values, g[..., 1:, :])
    turns = _over_gaps(times_matrix(vectors.mT, g[..., 1:, :]), values)
    whole = _chain(vectors, turns + times(g[..., :1, :], _eye(a.shape[-1], out)), vectors.mT)
    return (whole + whole.mT) / 2


def _thin_svd(a: Array) -> Array:
    """`U`, the row of singular values, and `V`."""
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return np.concatenate([u, s[..., None, :], vh.mT], -2)


def svd_parts(stacked: Array, height: int) -> tuple[Array, Array, Array]:
    return stacked[..., :height, :], stacked[..., height, :], stacked[..., height + 1 :, :]


def _svd_rule(g: Array, out: Array, a: Array) -> Array:
    (gu, gs, gv), (u, s, v) = svd_parts(g, a.shape[-2]), svd_parts(out, a.shape[-2])
    _require_distinct(s, gu, gv)
    j, k, row = times_matrix(u.mT, gu), times_matrix(v.mT, gv), s[..., None, :]
    turns = _over_gaps(times(j - j.mT, row) + times(k - k.mT, row.mT), s * s)
    whole = _chain(u, turns + times(gs[..., None, :], _eye(s.shape[-1], out)), v.mT)
    if a.shape[-2] > a.shape[-1]:  # the longer vectors can also turn out of their span
        return whole + times_matrix(times(gu - times_matrix(u, j), 1 / row), v.mT)
    if a.shape[-2] < a.shape[-1]:
        return whole + times_matrix(u, times(gv - times_matrix(v, k), 1 / row).mT)
    return whole


def _tall_qr(a: Array) -> Array:
    """`Q` over `R`."""
    return np.concatenate(np.linalg.qr(a), -2)


def _qr_rule(g: Array, out: Array, a: Array) -> Array:
    height = a.shape[-2]
    (gq, gr), (q, r) = ((x[..., :height, :], x[..., height:, :]) for x in (g, out))
    m = times_matrix(r, gr.mT) - times_matrix(gq.mT, q)
    return times_matrix(gq + times_matrix(q, np.tril(m) + np.tril(m, -1).mT), lower_inverse(r.mT))


def _pinv_rule(g: Array, out: Array, a: Array, rcond: float) -> Array:
    """Golub and Pereyra's formula, which holds as long as the rank stays."""
    left, right = _chain(g.mT, out, out.mT), _chain(out.mT, out, g.mT)
    outside = left - _chain(a, out, left) + right - times_matrix(times_matrix(right, out), a)
    return outside - _chain(out.mT, g, out.mT)


_FACTORS: dict[str, Any] = {"poles": (0,), "on_stacks": True}
symmetric_eigen = declare(_symmetric_eigen, _eigen_rule, known_as="eigh", **_FACTORS)
thin_svd = declare(_thin_svd, _svd_rule, known_as="svd", **_FACTORS)
tall_qr = declare(_tall_qr, _qr_rule, known_as="qr", **_FACTORS)
pinv = declare(np.linalg.pinv, _pinv_rule, **_FACTORS)
