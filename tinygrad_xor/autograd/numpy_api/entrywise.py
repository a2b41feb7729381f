"""NumPy's entry-by-entry functions that are not ops themselves, and its questions about arrays."""

import math
from typing import Any

import numpy as np

from ...errors import UnsupportedError
from ...ops import Array, arithmetic, logic, shapes
from ...ops.op import quiet
from ..convert import to_dtype
from .table import cast, fresh, implements, integers, many_axes, operand

implements(np.positive, np.conjugate)(lambda x: arithmetic.identity(x))
implements(np.copy)(lambda a: arithmetic.identity(a))
implements(np.real)(lambda val: arithmetic.identity(val))
implements(np.fabs)(lambda x: arithmetic.absolute(x * 1.0))
implements(np.deg2rad, np.radians)(lambda x: x * (math.pi / 180))
implements(np.rad2deg, np.degrees)(lambda x: x * (180 / math.pi))
implements(np.reciprocal)(lambda x: cast(1 / x, getattr(x, "dtype", None)))
implements(np.astype)(lambda x, dtype, copy=True: arithmetic.astype(x, dtype=to_dtype(dtype)))
implements(np.iscomplexobj)(lambda x: False)
implements(np.shape)(lambda a: getattr(a, "shape", ()))
implements(np.ndim)(lambda a: getattr(a, "ndim", 0))
implements(np.result_type)(lambda *xs: np.result_type(*[getattr(x, "_value", x) for x in xs]))


@implements(np.size)
def size(a: Array, axis: Any = None) -> int:
    return math.prod(np.shape(a)[i] for i in many_axes(axis, np.ndim(a)))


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
    dtype, scale = getattr(a, "dtype", None), 10.0 ** abs(decimals)
    if decimals < 0:
        return cast(arithmetic.rint(a / scale) * scale, dtype)
    if dtype is not None and dtype.kind != "f":
        return arithmetic.identity(a)
    return arithmetic.rint(a * scale) / scale if decimals else arithmetic.rint(a)


@implements(np.isclose)
@quiet
def isclose(
    a: Array, b: Array, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Array:
    a, b = operand(a), operand(b)
    near = np.isfinite(b) & (np.abs(a - b * 1.0) <= atol + rtol * np.abs(b))
    return near | (a == b) | (np.isnan(a) & np.isnan(b) & equal_nan)


@implements(np.allclose)
def allclose(
    a: Array, b: Array, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    return bool(np.all(isclose(a, b, rtol, atol, equal_nan)))


@implements(np.array_equal)
def array_equal(a1: Array, a2: Array) -> bool:
    a1, a2 = operand(a1), operand(a2)
    return a1.shape == a2.shape and bool(np.all(a1 == a2))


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
