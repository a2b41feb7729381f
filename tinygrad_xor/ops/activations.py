"""Activation functions, each stable over the whole range of its dtype."""

import functools
import math

import numpy as np

from .arithmetic import times
from .op import Array, Op, declare, elementwise, is_extreme, quiet
from .reductions import Axes, amax, restore_axes, total


def _relu(x: Array) -> Array:
    return np.maximum(x, 0)


def _leaky_relu(x: Array, *, slope: float) -> Array:
    return np.where(x > 0, x, slope * x if slope else np.maximum(x, 0))


def _sigmoid(x: Array) -> Array:
    odds = np.exp(np.minimum(x, 11 if x.dtype.char == "e" else 60))  # beyond that it is 1 anyway
    return odds / (odds + 1)


def _softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


relu = elementwise(_relu, lambda g, out, x: times(g, x > 0), composite=True, letter="h")
leaky_relu = elementwise(
    _leaky_relu,
    lambda g, out, x, slope: np.where(x > 0, g, times(g, slope)),
    composite=True,
    letter="h",
)
sigmoid = elementwise(
    _sigmoid,
    lambda g, out, x: times(g, out * (1 - out)),
    composite=True,
    saturates=True,
    letter="h",
)
softplus = elementwise(
    _softplus, lambda g, out, x: times(g, sigmoid(x)), composite=True, letter="h"
)


@quiet
def _silu(x: Array) -> Array:
    return times(x, sigmoid(x))


silu = elementwise(
    _silu,
    lambda g, out, x: times(g, sigmoid(x) + times(out, sigmoid(-x))),
    composite=True,
    letter="h",
)


def _lead(x: Array, y: Array) -> Array:
    return np.where(np.isinf(x) & (x == y), 0, x - y)


logaddexp = elementwise(
    np.logaddexp,
    lambda g, out, x, y: times(g, sigmoid(_lead(x, y))),
    lambda g, out, x, y: times(g, sigmoid(_lead(y, x))),
)

_TAIL_END = 37.0  # `math.erfc` underflows soon after this many standard deviations


@functools.cache
def _tail_polynomial(degree: int) -> list[float]:
    """Fits `P(Z > x) exp(x²/2) (x + 5)` in `t = (x - 5) / (x + 5)`, where it is very smooth."""

    def scaled_tail(t: float) -> float:
        x = 5 * (1 + t) / (1 - t)
        return math.erfc(x / math.sqrt(2)) / 2 * math.exp(x * x / 2) * (x + 5)

    domain = [-1, (_TAIL_END - 5) / (_TAIL_END + 5)]
    fit = np.polynomial.Chebyshev.interpolate(np.vectorize(scaled_tail), degree, domain)
    return [float(c) for c in fit.convert(kind=np.polynomial.Polynomial).coef[::-1]]


@quiet
def _normal_cdf(x: Array) -> Array:
    distance = np.minimum(np.abs(x), 2 * _TAIL_END)  # NumPy has no erf
    t = (distance - 5) / (distance + 5)
    coefficients = _tail_polynomial(9 if t.dtype == np.float32 else 20)
    scaled = functools.reduce(lambda partial, c: partial * t + c, coefficients)
    tail = scaled / (distance + 5) * np.exp(-0.5 * x * x)
    return np.where(x < 0, tail, 1 - tail)


def _normal_pdf(x: Array) -> Array:
    return np.exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))


@quiet
def _gelu(x: Array) -> Array:
    return times(x, normal_cdf(x))


normal_cdf: Op = elementwise(
    _normal_cdf, lambda g, out, x: times(g, _normal_pdf(x)), composite=True
)
gelu = elementwise(
    _gelu,
    lambda g, out, x: times(g, normal_cdf(x) + times(x, _normal_pdf(x))),
    composite=True,
    letter="h",
)


_ERF_SERIES = [
    2 / math.sqrt(math.pi) * (-1) ** n / math.factorial(n) / (2 * n + 1) for n in range(13)
]


@quiet
def _erf(x: Array) -> Array:
    near = np.minimum(np.maximum(x * 1.0, -0.5), 0.5)  # where a difference from 1 would lose digits
    square = near * near
    series = near * functools.reduce(lambda partial, c: partial * square + c, _ERF_SERIES[::-1])
    return np.where(near == x, series, 2 * normal_cdf(math.sqrt(2) * x) - 1)


erf = elementwise(
    _erf,
    lambda g, out, x: times(g, 2 / math.sqrt(math.pi) * np.exp(-x * x)),
    composite=True,
)


def _below_top(x: Array, axis: Axes) -> tuple[Array, Array]:
    """`x` less its largest entry, and that entry."""
    top = (amax if x.size else total)(x, axis=axis, keepdims=True)
    if is_extreme(top):
        return np.where(x == np.inf, 0, x - top), top
    return x - top, top


def _log_total(shifted: Array, axis: Axes) -> Array:
    """`log(Σ exp(shifted))`. The top entry's 1 stays out of the sum, lest it drown the rest."""
    is_top = (shifted == 0).astype(shifted.dtype)
    ties = total(is_top, axis=axis, keepdims=True) - 1
    return np.log1p(total(np.exp(shifted) - is_top, axis=axis, keepdims=True) + ties)


@quiet
def _softmax(x: Array, *, axis: Axes) -> Array:
    weights = np.exp(_below_top(x, axis)[0])
    return weights / total(weights, axis=axis, keepdims=True)


@quiet
def _log_softmax(x: Array, *, axis: Axes) -> Array:
    shifted = _below_top(x, axis)[0]
    return shifted - _log_total(shifted, axis)


@quiet
def _logsumexp(x: Array, *, axis: Axes, keepdims: bool) -> Array:
    shifted, top = _below_top(x, axis)
    out = np.where(np.isinf(top), top, top + _log_total(shifted, axis))
    return out if keepdims else out.squeeze(axis)


def _softmax_rule(g: Array, out: Array, x: Array, axis: Axes) -> Array:
    return times(g - total(times(g, out), axis=axis, keepdims=True), out)


def _log_softmax_rule(g: Array, out: Array, x: Array, axis: Axes) -> Array:
    return g - times(total(g, axis=axis, keepdims=True), np.exp(out))


def _logsumexp_rule(g: Array, out: Array, x: Array, axis: Axes, keepdims: bool) -> Array:
    return times(restore_axes(g, x, axis), softmax(x, axis=axis))


softmax: Op = declare(_softmax, _softmax_rule, composite=True, letter="p")
log_softmax = declare(_log_softmax, _log_softmax_rule, composite=True)
logsumexp = declare(_logsumexp, _logsumexp_rule, composite=True)
