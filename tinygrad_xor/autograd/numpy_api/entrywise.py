"""NumPy's entry-by-entry functions that are not ops themselves, and its questions about arrays."""

from typing import Any

import numpy as np

from ...errors import UnsupportedError
from ...ops import Array, arithmetic, logic, shapes
from ..convert import to_dtype
from .table import cast, fresh, implements, integers, operand

implements(np.positive, np.copy)(lambda x: arithmetic.identity(x))
implements(np.fabs)(lambda x: arithmetic.absolute(x * 1.0))
implements(np.reciprocal)(lambda x: cast(operand(1 / x), x.dtype) if hasattr(x, "dtype") else 1 / x)
implements(np.astype)(lambda x, dtype, copy=True: arithmetic.astype(x, dtype=to_dtype(dtype)))
implements(np.shape)(lambda a: getattr(a, "shape", ()))
implements(np.ndim)(lambda a: getattr(a, "ndim", 0))
implements(np.size)(lambda a, axis=None: np.size(a._value, axis))


@implements(np.where)
def where(condition: Array, *choices: Array) -> Array:
    if len(choices) != 2:
        raise UnsupportedError(
            "np.where on a Tensor needs both choices, as in np.where(mask, x, y). "
            "For the positions of a mask, call np.nonzero(mask.numpy())."
        )
    return logic.where(condition, *choices)


@implements(np.clip)
def clip(
    a: Array, a_min: Array = None, a_max: Array = None, *, min: Array = None, max: Array = None
) -> Array:
    low, high = (min if a_min is None else a_min), (max if a_max is None else a_max)
    out = a if low is None else logic.maximum(a, low)
    return fresh(out, a) if high is None else logic.minimum(out, high)


@implements(np.round, np.around)
def round_(a: Array, decimals: int = 0) -> Array:
    if decimals < 0:
        return cast(
            operand(arithmetic.rint(a / 10.0**-decimals) * 10.0**-decimals), operand(a).dtype
        )
    if operand(a).dtype.kind != "f":
        return arithmetic.identity(a)
    return arithmetic.rint(a * 10.0**decimals) / 10.0**decimals if decimals else arithmetic.rint(a)


@implements(np.isclose)
def isclose(
    a: Array, b: Array, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Array:
    with np.errstate(invalid="ignore"):
        near = (
            np.abs(np.subtract(a, np.multiply(b, 1.0))) <= atol + rtol * np.abs(b)
        ) & np.isfinite(b)
    return near | np.equal(a, b) | (np.isnan(a) & np.isnan(b) & equal_nan)


@implements(np.allclose)
def allclose(
    a: Array, b: Array, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    return bool(np.all(isclose(a, b, rtol, atol, equal_nan)))


@implements(np.array_equal)
def array_equal(a1: Array, a2: Array) -> bool:
    return np.shape(a1) == np.shape(a2) and bool(np.all(np.equal(a1, a2)))


@implements(np.full_like)
def full_like(a: Array, fill_value: Array, dtype: Any = None, *, shape: Any = None) -> Array:
    a = operand(a)
    settings = {"shape": a.shape if shape is None else integers(shape)}
    filled = a.__apply_op__(shapes.broadcast_to, (fill_value,), settings)
    return arithmetic.astype(filled, dtype=to_dtype(dtype or a.dtype))


implements(np.zeros_like, np.empty_like)(
    lambda a, dtype=None, *, shape=None: full_like(a, 0, dtype, shape=shape)
)
implements(np.ones_like)(lambda a, dtype=None, *, shape=None: full_like(a, 1, dtype, shape=shape))
