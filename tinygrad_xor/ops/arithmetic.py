"""Arithmetic, and the multiply that the rules are written with."""

import numpy as np

from .op import Array, Op, elementwise, is_extreme, is_quick

_SCALARS = {float, np.float64, np.bool_}


def _times(g: Array, slope: Array) -> Array:
    product = np.multiply(g, slope)
    if is_extreme(product):
        return np.where(np.isnan(product) & ((g == 0) | (slope == 0)), 0, product)
    return product


def times(g: Array, slope: Array) -> Array:
    """`g * slope`, in which zero absorbs even an infinity or a NaN.

    So an entry that receives no gradient passes none on. `where(g == 0, 0, g * slope)` would do
    that too, but would also zero its own derivative in `g`, which second derivatives need.
    """
    if is_quick():
        return g * slope
    if type(g) is float and type(slope) in _SCALARS:
        return g * float(slope) if g and slope else 0.0
    return absorbing_multiply(g, slope)


def floating(x: Array, out: Array) -> Array:
    """An operand that may hold booleans or unsigned integers, fit for a rule to negate."""
    return x if getattr(x, "dtype", out.dtype) == out.dtype else astype(x, dtype=out.dtype)


def _power_slope(x: Array, p: Array) -> Array:
    return times(p, x ** (p - 1))


_PRODUCT_RULES = (lambda g, out, x, y: times(g, y), lambda g, out, x, y: times(g, x))

absorbing_multiply: Op = elementwise(_times, *_PRODUCT_RULES, known_as="multiply")
multiply = elementwise(np.multiply, *_PRODUCT_RULES, sign="*")
add = elementwise(np.add, lambda g, out, x, y: g, lambda g, out, x, y: g, sign="+")
subtract = elementwise(np.subtract, lambda g, out, x, y: g, lambda g, out, x, y: -g, sign="-")
negative = elementwise(np.negative, lambda g, out, x: -g)
divide = elementwise(
    np.divide,
    lambda g, out, x, y: times(g, 1 / y),
    lambda g, out, x, y: times(g, -out / y),
    sign="/",
    poles=(1,),
)
power = elementwise(
    np.power,
    lambda g, out, x, p: times(g, _power_slope(x, floating(p, out))),
    lambda g, out, x, p: times(g, times(out, np.log(floating(x, out)))),
    poles=(0,),
    sign="**",
)
square = elementwise(np.square, lambda g, out, x: times(g, 2 * x))
sqrt = elementwise(np.sqrt, lambda g, out, x: times(g, 0.5 / out), poles=(0,))
absolute = elementwise(np.absolute, lambda g, out, x: times(g, np.sign(x)))
remainder = elementwise(
    np.remainder,
    lambda g, out, x, y: g,
    lambda g, out, x, y: times(g, -(floating(x, out) // y)),
    sign="%",
    poles=(1,),
)


def _astype(x: Array, *, dtype: np.dtype) -> Array:
    return np.asarray(x).astype(dtype, copy=False)


def _identity(x: Array) -> Array:
    return x


astype: Op = elementwise(_astype, lambda g, out, x, dtype: g, moves=(0,))
identity = elementwise(_identity, lambda g, out, x: g, moves=(0,))
detach = elementwise(_identity, name="detach", moves=(0,))


def _flat(g: Array, out: Array, *args: Array) -> Array:
    return times(g, 0.0)


# Staircases: flat wherever they have a slope at all.
sign = elementwise(np.sign, _flat)
floor = elementwise(np.floor, _flat)
ceil = elementwise(np.ceil, _flat)
rint = elementwise(np.rint, _flat, known_as="round")
floor_divide = elementwise(np.floor_divide, _flat, _flat, poles=(1,), sign="//")
