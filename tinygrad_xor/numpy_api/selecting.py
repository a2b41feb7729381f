"""Indexing, and NumPy's functions that pick entries out."""

import operator
from typing import Any

import numpy as np

from ..errors import ShapeError, UnsupportedError
from ..ops import Array, indexing, logic
from ..ops.indexing import OPERAND, Key
from .table import implements, one_axis, operand


def _bound(bound: Any) -> int | None:
    if bound is not None and not hasattr(bound, "__index__"):
        raise UnsupportedError(f"A slice takes integers, not {bound!r}.")
    return None if bound is None else operator.index(bound)


def split_key(index: Any) -> tuple[Key, list[Array]]:
    """Part an index into what is fixed and the arrays, which become operands."""
    key: list[Any] = []
    arrays = []
    for part in index if isinstance(index, tuple) else (index,):
        if type(part) is int or part is None or part is Ellipsis:
            key.append(part)
        elif type(part) is slice:
            key.append(slice(_bound(part.start), _bound(part.stop), _bound(part.step)))
        elif isinstance(part, np.integer):
            key.append(int(part))
        else:
            array = np.zeros(0, int) if isinstance(part, list) and not part else operand(part)
            if array.dtype.kind not in "biu":
                raise UnsupportedError(
                    f"An index holds integers or booleans, not {array.dtype}. Use .astype(int)."
                )
            key.append(OPERAND)
            arrays.append(array)
    return tuple(key), arrays


def select(a: Array, *index: Any) -> Array:
    """`a[index]`, also where `a` is a plain array and only the index holds a Tensor."""
    key, arrays = split_key(index)
    return indexing.getitem(a, *arrays, key=key)


@implements(np.take)
def take(a: Array, indices: Array, axis: Any = None) -> Array:
    a = operand(a)
    if axis is None or a.ndim == 0:
        a, axis = a.reshape(-1), axis or 0
    if type(indices) is not int and operand(indices).dtype.kind == "b":
        indices = operand(indices).astype(int)  # positions 0 and 1 here, not a mask
    return select(a, *[slice(None)] * one_axis(axis, a.ndim), indices)


@implements(np.take_along_axis)
def take_along_axis(arr: Array, indices: Array, axis: Any = -1) -> Array:
    arr, indices = operand(arr), operand(indices)
    if axis is None:
        arr, axis = arr.reshape(-1), 0
    if indices.ndim != arr.ndim:
        raise ShapeError(
            f"take_along_axis needs as many axes in the indices, {indices.shape}, as in the array, "
            f"{arr.shape}. Add one with indices[..., None]."
        )
    grid = list(np.indices(arr.shape, sparse=True))
    grid[one_axis(axis, arr.ndim)] = indices
    return select(arr, *grid)


@implements(np.diagonal)
def diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    a = np.moveaxis(a, (axis1, axis2), (-2, -1))
    row, column = max(-offset, 0), max(offset, 0)
    steps = np.arange(min(a.shape[-2] - row, a.shape[-1] - column))
    return a[..., row + steps, column + steps]


@implements(np.trace)
def trace(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return diagonal(a, offset, axis1, axis2).sum(-1)


@implements(np.diag)
def diag(v: Array, k: int = 0) -> Array:
    v = operand(v)
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise ShapeError(
            f"np.diag takes a vector or a matrix, not shape {v.shape}. Try np.diagonal."
        )
    steps, n = np.arange(len(v)), len(v) + abs(k)
    rows, columns = steps + max(-k, 0), steps + max(k, 0)
    return indexing.place(v, rows, columns, key=(OPERAND, OPERAND), shape=(n, n))


def _triangle(m: Array, k: int) -> Array:
    if not np.ndim(m):
        raise ShapeError("A triangle is cut from a matrix, not from a single number.")
    return np.tri(m.shape[-2:][0], m.shape[-1], k, bool)


@implements(np.tril)
def tril(m: Array, k: int = 0) -> Array:
    return logic.where(_triangle(m, k), m, False)


@implements(np.triu)
def triu(m: Array, k: int = 0) -> Array:
    return logic.where(_triangle(m, k - 1), False, m)
