"""NumPy's entry-by-entry functions that are not ops themselves, and its questions about arrays."""

import math
from typing import Any

import numpy as np

from ..errors import ArgumentError, UnsupportedError
from ..ops import Array, arithmetic, logic, shapes
from ..ops.op import quiet
from .convert import to_dtype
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


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Array = 0) -> Array:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ArgumentError(
            f"np.select needs a choice for each of {len(condlist)} conditions, not "
            f"{len(choicelist)}."
        )
    for condition, choice in zip(condlist[::-1], choicelist[::-1], strict=True):
        default = logic.where(condition, choice, default)
    return default


@implements(np.nan_to_num)
def nan_to_num(
    x: Array, copy: bool = True, nan: float = 0.0, posinf: Any = None, neginf: Any = None
) -> Array:
    if not copy:
        raise UnsupportedError("np.nan_to_num cannot change a Tensor in place. Use its result.")
    if (x := operand(x)).dtype.kind != "f":
        return arithmetic.identity(x)
    top = float(np.finfo(x.dtype).max)
    ends = top if posinf is None else posinf, -top if neginf is None else neginf
    return cast(select([np.isnan(x), x == np.inf, x == -np.inf], [nan, *ends], x), x.dtype)


def _skipping_nan(choose: Any) -> Any:
    def function(x1: Array, x2: Array) -> Array:
        return logic.where(np.isnan(x1), x2, logic.where(np.isnan(x2), x1, choose(x1, x2)))

    return function


implements(np.fmax)(_skipping_nan(logic.maximum))
implements(np.fmin)(_skipping_nan(logic.minimum))
implements(np.logaddexp2)(
    lambda x1, x2: np.logaddexp(_scaled(x1, math.log(2)), _scaled(x2, math.log(2))) / math.log(2)
)


def _scaled(x: Any, factor: float) -> Array:
    return (x if type(x) in (int, float) else operand(x)) * factor


@implements(np.sinc)
def sinc(x: Array) -> Array:
    """Near 0 by its series, since the slopes of `sin(t) / t` cancel there."""
    t = math.pi * x
    is_near = abs(t) < 0.5
    near, far = np.where(is_near, t, 0), np.where(is_near, 1, t)
    series: Array = 1.0
    for n in range(16, 0, -2):
        series = 1 - series * near * near / (n * (n + 1))
    return np.where(is_near, series, np.sin(far) / far)
