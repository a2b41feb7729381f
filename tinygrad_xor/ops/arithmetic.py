"""Arithmetic, and the multiply that the rules are written with."""

import numpy as np

from .op import Array, Op, elementwise, is_extreme

_SCALARS = {np.float64, np.bool_}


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
    if type(g) is float:
        slope = float(slope) if type(slope) in _SCALARS else slope
        if type(slope) is float:
            return g * slope if g and slope else 0.0
    if type(g) is type(slope) is np.ndarray:  # the commonest call in a backward pass
        return _times(g, slope)
    return (_times if type(g) is type(slope) is np.ndarray else absorbing_multiply)(g, slope)


_PRODUCT_RULES = (lambda g, out, x, y: times(g, y), lambda g, out, x, y: times(g, x))

absorbing_multiply: Op = elementwise(_times, *_PRODUCT_RULES)
multiply = elementwise(np.multiply, *_PRODUCT_RULES)
add = elementwise(np.add, lambda g, out, x, y: g, lambda g, out, x, y: g)
subtract = elementwise(np.subtract, lambda g, out, x, y: g, lambda g, out, x, y: -g)
negative = elementwise(np.negative, lambda g, out, x: -g)
divide = elementwise(
    np.divide,
    lambda g, out, x, y: times(g, 1 / y),
    lambda g, out, x, y: times(g, -out / y),
)
power = elementwise(
    np.power,
    lambda g, out, x, p: times(g, times(p, x ** (p - 1))),
    lambda g, out, x, p: times(g, times(out, np.log(astype(x, dtype=out.dtype)))),
)
square = elementwise(np.square, lambda g, out, x: times(g, 2 * x))
sqrt = elementwise(np.sqrt, lambda g, out, x: times(g, 0.5 / out))
absolute = elementwise(np.absolute, lambda g, out, x: times(g, np.sign(x)))
remainder = elementwise(
    np.remainder,
    lambda g, out, x, y: g,
    lambda g, out, x, y: times(g, -(x // y)),
)


def _astype(x: Array, *, dtype: np.dtype) -> Array:
    return np.asarray(x).astype(dtype, copy=False)


def _identity(x: Array) -> Array:
    return x


astype: Op = elementwise(_astype, lambda g, out, x, dtype: g)
identity = elementwise(_identity, lambda g, out, x: g)
detach = elementwise(_identity, name="detach")


def _flat(g: Array, out: Array, *args: Array) -> Array:
    return times(g, 0.0)


# Staircases: flat wherever they have a slope at all.
sign = elementwise(np.sign, _flat)
floor = elementwise(np.floor, _flat)
ceil = elementwise(np.ceil, _flat)
rint = elementwise(np.rint, _flat)
floor_divide = elementwise(np.floor_divide, _flat, _flat)
