"""Exponentials, logarithms and trigonometry. Slopes are spelled so that they overflow last."""

import math

import numpy as np

from .arithmetic import times
from .op import Array, elementwise

exp = elementwise(np.exp, lambda g, out, x: times(g, out))
exp2 = elementwise(np.exp2, lambda g, out, x: times(g, math.log(2) * out))
expm1 = elementwise(np.expm1, lambda g, out, x: times(g, np.exp(x)))
log = elementwise(np.log, lambda g, out, x: times(g, 1 / x))
log1p = elementwise(np.log1p, lambda g, out, x: times(g, 1 / (1 + x)))
log2 = elementwise(np.log2, lambda g, out, x: times(g, math.log2(math.e) / x))
log10 = elementwise(np.log10, lambda g, out, x: times(g, math.log10(math.e) / x))

sin = elementwise(np.sin, lambda g, out, x: times(g, np.cos(x)))
cos = elementwise(np.cos, lambda g, out, x: times(g, -np.sin(x)))
tan = elementwise(np.tan, lambda g, out, x: times(g, 1 + out * out))
arcsin = elementwise(np.arcsin, lambda g, out, x: times(g, 1 / np.sqrt((1 - x) * (1 + x))))
arccos = elementwise(np.arccos, lambda g, out, x: times(g, -1 / np.sqrt((1 - x) * (1 + x))))
arctan = elementwise(np.arctan, lambda g, out, x: times(g, 1 / (1 + x * x)))

sinh = elementwise(np.sinh, lambda g, out, x: times(g, np.cosh(x)))
cosh = elementwise(np.cosh, lambda g, out, x: times(g, np.sinh(x)))
tanh = elementwise(np.tanh, lambda g, out, x: times(g, 1 - out * out))
arcsinh = elementwise(np.arcsinh, lambda g, out, x: times(g, 1 / np.hypot(x, 1)))
arccosh = elementwise(np.arccosh, lambda g, out, x: times(g, 1 / np.sqrt(x - 1) / np.sqrt(x + 1)))
arctanh = elementwise(np.arctanh, lambda g, out, x: times(g, 1 / ((1 - x) * (1 + x))))


def direction(x: Array, length: Array) -> Array:
    """`x / length`, the slope of a length: 0 at the origin and ±1 at infinity."""
    return np.where(np.isinf(x), np.sign(x), x / np.where(length == 0, np.inf, length))


def _turn(along: Array, across: Array) -> Array:
    length = np.hypot(along, across)
    return times(direction(along, length), 1 / length)


hypot = elementwise(
    np.hypot,
    lambda g, out, x, y: times(g, direction(x, out)),
    lambda g, out, x, y: times(g, direction(y, out)),
)
arctan2 = elementwise(
    np.arctan2,
    lambda g, out, y, x: times(g, _turn(x, y)),
    lambda g, out, y, x: times(g, -_turn(y, x)),
)
