"""Indexing and its transpose.

Index arrays are operands, so that a compiled program follows them when they change. The setting
`key` is the rest of the index, with `OPERAND` where each array belongs.
"""

import math
from typing import Any

import numpy as np

from .op import Array, Op, Shape, declare, is_quick

type Key = tuple[Any, ...]
OPERAND = "array"
VIEW: dict[str, Any] = {"moves": (0,), "is_view": True}


def fill_key(key: Key, arrays: tuple[Array, ...]) -> Key:
    remaining = iter(arrays)
    return tuple([next(remaining) if part == OPERAND else part for part in key])


def _getitem(x: Array, *arrays: Array, key: Key) -> Array:
    return x[fill_key(key, arrays) if arrays else key]


def _positions(arrays: tuple[Array, ...], key: Key, shape: Shape) -> Array:
    """Where the entries that an index picks are in the flattened array."""
    if key == (OPERAND,) and arrays[0].dtype.kind == "i":  # a few rows of what may be a vast table
        width = math.prod(shape[1:])
        return arrays[0].astype(np.intp)[..., None] * width + np.arange(width)
    return np.arange(math.prod(shape)).reshape(shape)[fill_key(key, arrays)]


def _scatter_add(values: Array, *arrays: Array, key: Key, shape: Shape) -> Array:
    if arrays:  # they may name an entry twice; `add.at` is only quick on one axis
        out = np.zeros(shape, values.dtype)
        np.add.at(out.reshape(-1), _positions(arrays, key, shape).ravel(), values.ravel())
    else:
        out = np.zeros_like(values, shape=shape)  # laid out as the values are
        out[key] = values
    return out


def _setitem(x: Array, values: Array, *arrays: Array, key: Key) -> Array:
    out = x.copy()
    out[fill_key(key, arrays)] = values
    return out


class Scattered:
    """A large gradient that is zero but for some cuts. A sum of n of them takes time n, not n²."""

    __array_ufunc__ = None  # so that `array + scattered` is left to `__radd__`

    def __init__(self, g: Array, arrays: tuple[Array, ...], key: Key, shape: Shape) -> None:
        self._first, self._shape = (g, arrays, key), shape
        self._total: Array = None

    def whole(self) -> Array:
        if self._total is None:
            g, arrays, key = self._first
            self._total = _scatter_add(g, *arrays, key=key, shape=self._shape)
        return self._total

    def __add__(self, other: Any) -> Scattered:
        total = self.whole()
        if type(other) is not Scattered:
            total += other
        elif (cut := other._first)[1]:
            np.add.at(total, fill_key(cut[2], cut[1]), cut[0])
        else:
            total[cut[2]] += cut[0]
        return self

    __radd__ = __add__


def _getitem_rule(g: Array, out: Array, x: Array, *arrays: Array, key: Key) -> Array:
    if is_quick() and x.size > 256 and 8 * out.size < x.size:
        return Scattered(g, arrays, key, x.shape)
    return scatter_add(g, *arrays, key=key, shape=x.shape)


def _written_rule(g: Array, out: Array, x: Array, values: Array, *arrays: Array, key: Key) -> Array:
    """Where an index names an entry twice, only the value that was written last counts."""
    if np.ndim(values) == 0:  # with no result whose length depends on a mask
        return np.where(setitem(np.zeros(g.shape, bool), True, *arrays, key=key), g, 0.0)
    part = getitem(g, *arrays, key=key)
    if all(array.dtype == bool for array in arrays):
        return part
    tags = np.arange(part.size).reshape(part.shape)
    last = getitem(setitem(np.zeros(g.shape, int), tags, *arrays, key=key), *arrays, key=key)
    return np.where(last == tags, part, 0.0)


getitem: Op = declare(_getitem, _getitem_rule, may_refuse=True, **VIEW)
scatter_add: Op = declare(
    _scatter_add,
    lambda g, out, values, *arrays, key, shape: getitem(g, *arrays, key=key),
    is_internal=True,
)
setitem: Op = declare(
    _setitem,
    lambda g, out, x, values, *arrays, key: setitem(g, 0.0, *arrays, key=key),
    _written_rule,
    may_refuse=True,
    moves=(0, 1),
)


def place(values: Array, *arrays: Array, key: Key, shape: Shape) -> Array:
    """Zeros, with `values` at an index that names no entry twice."""
    if getattr(values, "logits", None):  # which only a moving op would carry along
        return setitem(np.zeros(shape, values.dtype), values, *arrays, key=key)
    return scatter_add(values, *arrays, key=key, shape=shape)
