"""Indexing and its transpose.

Index arrays are operands, so that a compiled program follows them when they change. The setting
`key` is the rest of the index, with `OPERAND` where each array belongs.
"""

from typing import Any, TypeAlias

import numpy as np

from .op import Array, Op, Shape, declare

Key: TypeAlias = tuple[Any, ...]
OPERAND = "array"


def fill_key(key: Key, arrays: tuple[Array, ...]) -> Key:
    remaining = iter(arrays)
    return tuple([next(remaining) if part == OPERAND else part for part in key])


def _getitem(x: Array, *arrays: Array, key: Key) -> Array:
    return x[fill_key(key, arrays) if arrays else key]


def _scatter_add(values: Array, *arrays: Array, key: Key, shape: Shape) -> Array:
    if arrays:  # they may name an entry twice; `add.at` is only quick on one axis
        out = np.zeros(shape, values.dtype)
        positions = np.arange(out.size).reshape(shape)[fill_key(key, arrays)]
        np.add.at(out.reshape(-1), positions.ravel(), values.ravel())
    else:
        out = np.zeros_like(values, shape=shape)  # laid out as the values are
        out[key] = values
    return out


def _setitem(x: Array, values: Array, *arrays: Array, key: Key) -> Array:
    out = x.copy()
    out[fill_key(key, arrays)] = values
    return out


getitem: Op = declare(
    _getitem,
    lambda g, out, x, *arrays, key: scatter_add(g, *arrays, key=key, shape=x.shape),
    may_refuse=True,
)
scatter_add: Op = declare(
    _scatter_add, lambda g, out, values, *arrays, key, shape: getitem(g, *arrays, key=key)
)
setitem = declare(_setitem, may_refuse=True)
