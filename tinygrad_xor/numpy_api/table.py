"""Which NumPy functions work on Tensors and Values, and the dispatch to them."""

import inspect
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ..calls import next_order, noted
from ..errors import AxisError, Error, ShapeError, UnsupportedError
from ..habits import check_keywords
from ..ops import OPS, Array
from ..ops.arithmetic import astype, identity
from ..ops.shapes import reshape
from .convert import holds_nodes, to_array, to_dtype

# NumPy's function -> ours. An op whose forward function is a ufunc, or from `np.linalg`, is that.
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    op.forward: op
    for op in OPS.values()
    if op.name == op.forward.__name__
    and (isinstance(op.forward, np.ufunc) or op.forward is getattr(np.linalg, op.name, None))
}
SCIPY: dict[str, Callable[..., Any]] = {}  # by the name of a ufunc in `scipy.special`


def implements[Function: Callable[..., Any]](*functions: Any) -> Callable[[Function], Function]:
    def register(ours: Function) -> Function:
        FUNCTIONS.update(dict.fromkeys(functions, ours))
        return ours

    return register


def public_name(function: Any) -> str:
    name = function.__name__
    if getattr(np, name, None) is function:
        return f"np.{name}"
    home = getattr(function, "__module__", None)  # SciPy's ufuncs have none
    return f"{home.replace('numpy', 'np')}.{name}" if home else name


def _from_scipy(function: Any) -> Any:
    name, special = function.__name__, sys.modules.get("scipy.special")
    return SCIPY.get(name) if getattr(special, name, None) is function else None


def _refusal(function: Any) -> Error:
    name = public_name(function)
    if name.startswith("np.fft") or function in (np.linalg.eig, np.linalg.eigvals):
        return UnsupportedError(
            f"{name} gives complex numbers, which a Tensor cannot hold. Multiply by a matrix of "
            "sines and cosines for a Fourier transform, and use eigh for a symmetric matrix."
        )
    return UnsupportedError(
        f"{name} cannot be differentiated. Compose it from functions that can, declare it with "
        "tx.primitive, or call it on .numpy() if no gradient is needed."
    )


def call_function(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    ours = FUNCTIONS.get(function) or _from_scipy(function)
    if ours is None:
        raise _refusal(function)
    if "out" in options and options["out"] is None:
        options = {name: value for name, value in options.items() if name != "out"}
    try:
        since = next_order()
        return noted(ours(*args, **options), function, args, options, since)
    except (TypeError, ValueError) as error:
        if isinstance(error, Error):
            raise
        check_keywords(options)
        kind = UnsupportedError if isinstance(error, TypeError) else ShapeError
        call = f"{public_name(function)}({', '.join(inspect.signature(ours).parameters)})"
        raise kind(f"{call} cannot do this on a Tensor: {error}") from error


def call_ufunc(ufunc: np.ufunc, method: str, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if "out" in options:
        raise UnsupportedError(
            f"{public_name(ufunc)} cannot write a Tensor into an array. "
            "Write a = a + t for a += t, or use t.numpy() if no gradient is needed."
        )
    if method != "__call__" or options:
        what = f" with {', '.join(options)}=" if method == "__call__" else f".{method}"
        raise UnsupportedError(
            f"{public_name(ufunc)}{what} is not supported on Tensors. "
            "Use the plain call, with np.sum, np.where or .astype as needed."
        )
    return call_function(ufunc, args, options)


def operand(x: Any) -> Array:
    """Something with a shape and a dtype: a Tensor as it is, and anything else converted."""
    if hasattr(x, "__apply_op__"):
        return x if hasattr(type(x), "shape") else reshape(x, shape=())  # a Value
    if holds_nodes(x):
        return np.stack([operand(item) for item in x])
    return x if type(x) is np.ndarray and x.dtype.kind in "biuf" else to_array(x)


def fresh(result: Array, original: Array) -> Array:
    """Never hand back the very Tensor that came in, which a later `assign` would change."""
    return identity(result) if result is original else result


def cast(x: Array, dtype: Any) -> Array:
    return x if dtype is None or x.dtype == dtype else astype(x, dtype=to_dtype(dtype))


def real(x: Any, dtype: Any = None) -> Array:
    """An operand of floats."""
    x = operand(x)
    return cast(x, dtype or (None if x.dtype.kind == "f" else np.float64))


def roomy(x: Array) -> Array:
    """float16 as float32, in which a count does not overflow, nor an epsilon vanish."""
    return x.astype(np.float32) if x.dtype.char == "e" else x


def one_axis(axis: Any, ndim: int) -> int:
    axis = operator.index(axis)
    if not -ndim <= axis < ndim:
        choices = f"Use {-ndim} to {ndim - 1}." if ndim else "Leave the axis out."
        raise AxisError(f"There is no axis {axis} in {ndim} dimensions. {choices}")
    return axis % ndim


def many_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(ndim))
    if type(axis) is int or not np.iterable(axis):
        return (one_axis(axis, ndim),)
    axes = tuple([one_axis(each, ndim) for each in axis])
    if len(set(axes)) != len(axes):
        raise AxisError(f"The axes {axis} name one axis twice. Give each once.")
    return axes


def reduced_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    """The axes of a reduction, in order. As in NumPy, a single number has an axis 0 to reduce."""
    if axis is None or (ndim == 0 and axis in (0, -1)):
        return tuple(range(ndim))
    return (one_axis(axis, ndim),) if type(axis) is int else tuple(sorted(many_axes(axis, ndim)))


def integers(values: Any) -> tuple[int, ...]:
    """A shape or the like, given as one integer or as several."""
    if isinstance(values, (tuple, list)) or (type(values) is not int and np.ndim(values)):
        return tuple(map(operator.index, values))
    return (operator.index(values),)
