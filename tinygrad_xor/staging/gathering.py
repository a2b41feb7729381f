"""Any index with arrays in it, as slices and then a gather or a scatter on the leading axes."""

import math
from typing import Any

import numpy as np

from ..autograd import Tensor
from ..autograd.tensor import as_tensor, wrap
from ..ops import Array, Op, Shape, indexing
from ..ops.indexing import OPERAND, Key
from .expansion import Expander

_PLAIN = [np.dtype(code) for code in "?bBhHiIlLqQfd"]  # all but float16 and long doubles


def _gather(x: Array, *indices: Array) -> Array:
    return np.zeros(np.broadcast(*indices).shape + x.shape[len(indices) :], x.dtype)


# Ops of expanded programs alone. Those are made on stand-in zeros, so only shapes matter here.
gather = Op("gather", _gather, ())  # x[indices], with the indices checked and not negative
scatter = Op("scatter", lambda values, *indices, shape: np.zeros(shape, values.dtype), ())
insist = Op("insist", np.copy, (), elementwise=True, may_refuse=True)  # else NumPy will refuse


class _ArrayIndex:
    """An index with arrays in it, taken apart: slices first, then a gather on the leading axes."""

    def __init__(self, key: Key, arrays: tuple[Any, ...], shape: Shape) -> None:
        parts: list[Any] = []
        for part in indexing.fill_key(key, arrays):
            is_mask = isinstance(part, Tensor) and part.dtype == bool
            parts += map(wrap, np.nonzero(part.numpy())) if is_mask else [part]
        chosen = [i for i, part in enumerate(parts) if isinstance(part, Tensor | int)]
        self.slices = tuple(slice(None) if i in chosen else part for i, part in enumerate(parts))
        self.sliced_shape = np.broadcast_to(0, shape)[self.slices].shape
        ndim = len(self.sliced_shape)
        dots = next((i for i, part in enumerate(parts) if part is Ellipsis), len(parts))
        self.axes = [i if i < dots else ndim - (len(parts) - i) for i in chosen]
        self.order = [*self.axes, *(i for i in range(ndim) if i not in self.axes)]
        self.indices = [
            _checked(parts[i], self.sliced_shape[axis])
            for i, axis in zip(chosen, self.axes, strict=True)
        ]
        # NumPy puts the indices' axes where they stood if they stood together, and first if not.
        self.front = range(max(index.ndim for index in self.indices))
        start = self.axes[0] if chosen[-1] - chosen[0] < len(chosen) else 0
        self.placed = range(start, start + len(self.front))


def _checked(index: Any, length: int) -> Tensor:
    index = as_tensor(index).astype(np.int64)
    index = np.where(index < 0, index + length, index)
    inside = (index >= 0) & (index < length)
    insist(inside)
    return np.where(inside, index, 0)  # type: ignore[return-value]


def as_gather(expander: Expander, x: Any, *arrays: Any, key: Key) -> Any:
    if OPERAND not in key or x.dtype not in _PLAIN or not x.size:
        return None
    index = _ArrayIndex(key, arrays, x.shape)
    picked = gather(x[index.slices].transpose(index.order), *index.indices)
    return np.moveaxis(picked, index.front, index.placed)


def as_scatter(expander: Expander, values: Any, *arrays: Any, key: Key, shape: Shape) -> Any:
    if OPERAND not in key or values.dtype not in _PLAIN or not math.prod(shape):
        return None
    index = _ArrayIndex(key, arrays, shape)
    values = np.moveaxis(values, index.placed, index.front)
    sums = scatter(values, *index.indices, shape=tuple(index.sliced_shape[i] for i in index.order))
    sums = sums.transpose(np.argsort(index.order))
    if all(part in (slice(None), Ellipsis) for part in index.slices):
        return sums
    return indexing.scatter_add(sums, key=index.slices, shape=shape)
