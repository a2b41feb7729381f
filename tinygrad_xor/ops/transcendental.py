"""Exponentials, logarithms and trigonometry. Slopes are spelled so that they overflow last."""

import math

import numpy as np

from .arithmetic import floating, times
from .op import Array, elementwise

exp = elementwise(np.exp, lambda g, out, x: times(g, out), overflows=True)
exp2 = elementwise(np.exp2, lambda g, out, x: times(g, math.log(2) * out), overflows=True)
expm1 = elementwise(np.expm1, lambda g, out, x: times(g, np.exp(x)), overflows=True)
log = elementwise(np.log, lambda g, out, x: times(g, 1 / x), poles=(0,))
log1p = elementwise(np.log1p, lambda g, out, x: times(g, 1 / (1 + x)), poles=(0,))
log2 = elementwise(np.log2, lambda g, out, x: times(g, math.log2(math.e) / x), poles=(0,))
log10 = elementwise(np.log10, lambda g, out, x: times(g, math.log10(math.e) / x), poles=(0,))

sin = elementwise(np.sin, lambda g, out, x: times(g, np.cos(x)))
cos = elementwise(np.cos, lambda g, out, x: times(g, -np.sin(x)))
tan = elementwise(np.tan, lambda g, out, x: times(g, 1 + out * out), overflows=True)
arcsin = elementwise(
    np.arcsin, lambda g, out, x: times(g, 1 / np.sqrt((1 - x) * (1 + x))), poles=(0,)
)
arccos = elementwise(
    np.arccos, lambda g, out, x: times(g, -1 / np.sqrt((1 - x) * (1 + x))), poles=(0,)
)
arctan = elementwise(np.arctan, lambda g, out, x: times(g, 1 / (1 + x * x)))

sinh = elementwise(np.sinh, lambda g, out, x: times(g, np.cosh(x)), overflows=True)
cosh = elementwise(np.cosh, lambda g, out, x: times(g, np.sinh(x)), overflows=True)
tanh = elementwise(np.tanh, lambda g, out, x: times(g, 1 - out * out), letter="h")
arcsinh = elementwise(np.arcsinh, lambda g, out, x: times(g, 1 / np.hypot(x, 1)))
arccosh = elementwise(
    np.arccosh, lambda g, out, x: times(g, 1 / np.sqrt(x - 1) / np.sqrt(x + 1)), poles=(0,)
)
arctanh = elementwise(np.arctanh, lambda g, out, x: times(g, 1 / ((1 - x) * (1 + x))), poles=(0,))


def direction(x: Array, length: Array) -> Array:
    """`x / length`, the slope of a length: 0 at the origin and ±1 at infinity."""
    return np.where(np.isinf(x), np.sign(x), x / np.where(length == 0, np.inf, length))


def _turn(along: Array, across: Array) -> Array:
    length = np.hypot(along, across)
    return times(direction(along, length), 1 / length)


hypot = elementwise(
    np.hypot,
    lambda g, out, x, y: times(g, direction(floating(x, out), out)),
    lambda g, out, x, y: times(g, direction(floating(y, out), out)),
)
arctan2 = elementwise(
    np.arctan2,
    lambda g, out, y, x: times(g, _turn(floating(x, out), floating(y, out))),
    lambda g, out, y, x: times(g, -_turn(floating(y, out), floating(x, out))),
)
