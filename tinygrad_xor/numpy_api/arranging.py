"""NumPy's functions that reshape, join, split and repeat."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import AxisError, ShapeError, UnsupportedError
from ..ops import Array, indexing, shapes
from .table import cast, fresh, implements, integers, many_axes, one_axis, operand


@implements(np.reshape)
def reshape(a: Array, shape: Any, order: str = "C") -> Array:
    if order == "F":
        return reshape(operand(a).T, integers(shape)[::-1]).T
    if order != "C":
        raise UnsupportedError(
            f"A Tensor has no memory order to follow. Use 'C' or 'F', not {order!r}."
        )
    return shapes.reshape(a, shape=integers(shape))


@implements(np.ravel)
def ravel(a: Array, order: str = "C") -> Array:
    return reshape(a, -1, order)


@implements(np.squeeze)
def squeeze(a: Array, axis: Any = None) -> Array:
    a = operand(a)
    ones = [i for i, n in enumerate(a.shape) if n == 1]
    axes = ones if axis is None or (a.ndim == 0 and axis in (0, -1)) else many_axes(axis, a.ndim)
    if not set(axes) <= set(ones):
        raise ShapeError(
            f"Only axes of length 1 can be squeezed, not axis {axis} of shape {a.shape}."
        )
    return reshape(a, [n for i, n in enumerate(a.shape) if i not in axes])


@implements(np.expand_dims)
def expand_dims(a: Array, axis: Any) -> Array:
    lengths = list(np.shape(a))
    for position in sorted(many_axes(axis, len(lengths) + len(integers(axis)))):
        lengths.insert(position, 1)
    return reshape(a, lengths)


def _at_least(ndim: int, a: Array) -> Array:
    a = operand(a)
    return a if a.ndim >= ndim else reshape(a, (1,) * (ndim - a.ndim) + a.shape)


def _each_at_least(ndim: int, *arys: Array) -> Any:
    results = tuple(_at_least(ndim, a) for a in arys)
    return results[0] if len(results) == 1 else results


implements(np.atleast_1d)(lambda *arys: _each_at_least(1, *arys))
implements(np.atleast_2d)(lambda *arys: _each_at_least(2, *arys))


def _deep(a: Array) -> Array:
    a = _at_least(2, a)
    return a if a.ndim > 2 else a[..., None]


implements(np.atleast_3d)(lambda *arys: _deep(*arys) if len(arys) == 1 else tuple(map(_deep, arys)))


@implements(np.rot90)
def rot90(m: Array, k: int = 1, axes: Any = (0, 1)) -> Array:
    out, (first, second) = m, many_axes(axes, np.ndim(m))
    for _ in range(k % 4):
        out = swapaxes(flip(out, second), first, second)
    return fresh(out, m)


@implements(np.transpose)
def transpose(a: Array, axes: Any = None) -> Array:
    a = operand(a)
    order = tuple(range(a.ndim))[::-1] if axes is None else many_axes(axes, a.ndim)
    if len(order) != a.ndim:
        raise AxisError(
            f"transpose needs an order for all {a.ndim} axes of shape {a.shape}, not {axes}. "
            "To exchange two of them, use swapaxes."
        )
    return shapes.transpose(a, axes=order)


@implements(np.swapaxes)
def swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    a = operand(a)
    i, j, order = one_axis(axis1, a.ndim), one_axis(axis2, a.ndim), list(range(a.ndim))
    order[i], order[j] = j, i
    return shapes.transpose(a, axes=tuple(order))


implements(np.matrix_transpose)(lambda x: swapaxes(x, -1, -2))


@implements(np.moveaxis)
def moveaxis(a: Array, source: Any, destination: Any) -> Array:
    a = operand(a)
    sources, destinations = many_axes(source, a.ndim), many_axes(destination, a.ndim)
    order = [i for i in range(a.ndim) if i not in sources]
    for to, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(to, axis)
    return transpose(a, order)


@implements(np.broadcast_to)
def broadcast_to(array: Array, shape: Any) -> Array:
    return shapes.broadcast_to(array, shape=integers(shape))


@implements(np.flip)
def flip(m: Array, axis: Any = None) -> Array:
    m = operand(m)
    axes = many_axes(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if i in axes else None) for i in range(m.ndim))]


implements(np.flipud)(lambda m: flip(m, 0))
implements(np.fliplr)(lambda m: flip(m, 1))


@implements(np.concatenate)
def concatenate(arrays: Sequence[Array], axis: Any = 0, *, dtype: Any = None) -> Array:
    pieces = [cast(operand(piece), dtype) for piece in arrays]
    if axis is None:
        pieces, axis = [piece.reshape(-1) for piece in pieces], 0
    axis, most = one_axis(axis, pieces[0].ndim), shapes.MAX_PIECES
    while True:
        groups = [pieces[start : start + most] for start in range(0, len(pieces), most)]
        pieces = [shapes.concatenate(*group, axis=axis) for group in groups]
        if len(pieces) == 1:
            return pieces[0]


@implements(np.stack)
def stack(arrays: Sequence[Array], axis: int = 0, *, dtype: Any = None) -> Array:
    pieces = [piece if hasattr(piece, "__apply_op__") else operand(piece) for piece in arrays]
    if len(seen := {np.shape(piece) for piece in pieces}) > 1:
        raise ShapeError(
            f"stack needs pieces of one shape, not {' and '.join(map(str, sorted(seen)))}."
        )
    return concatenate([expand_dims(piece, axis) for piece in pieces], axis, dtype=dtype)


@implements(np.hstack)
def hstack(tup: Sequence[Array]) -> Array:
    pieces = [_at_least(1, piece) for piece in tup]
    return concatenate(pieces, min(pieces[0].ndim - 1, 1))


@implements(np.vstack)
def vstack(tup: Sequence[Array]) -> Array:
    return concatenate([_at_least(2, piece) for piece in tup])


@implements(np.column_stack)
def column_stack(tup: Sequence[Array]) -> Array:
    pieces = [operand(piece) for piece in tup]
    return concatenate([piece if piece.ndim > 1 else piece.reshape(-1, 1) for piece in pieces], 1)


@implements(np.append)
def append(arr: Array, values: Array, axis: Any = None) -> Array:
    return concatenate([arr, values], axis)


@implements(np.array_split)
def array_split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    ary = operand(ary)
    axis = one_axis(axis, ary.ndim)
    if np.ndim(indices_or_sections):
        cuts = [0, *integers(indices_or_sections), ary.shape[axis]]
    else:
        parts = np.array_split(np.empty((ary.shape[axis], 0)), indices_or_sections)
        cuts = [0, *itertools.accumulate(map(len, parts))]
    return [ary[*[slice(None)] * axis, start:stop] for start, stop in itertools.pairwise(cuts)]


@implements(np.split)
def split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    parts = array_split(ary, indices_or_sections, axis)
    if not np.ndim(indices_or_sections) and parts[0].shape != parts[-1].shape:
        raise ShapeError(
            f"Axis {axis} of shape {ary.shape} does not split into {indices_or_sections} equal "
            "parts. np.array_split allows unequal ones."
        )
    return parts


@implements(np.hsplit)
def hsplit(ary: Array, indices_or_sections: Any) -> list[Array]:
    return split(ary, indices_or_sections, 1 if np.ndim(ary) > 1 else 0)


implements(np.dstack)(lambda tup: concatenate(list(map(_deep, tup)), 2))
implements(np.dsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, 2))
implements(np.vsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections))


@implements(np.tile)
def tile(A: Array, reps: Any) -> Array:
    a = _at_least(len(integers(reps)), A)
    pairs = list(zip((1,) * (a.ndim - len(integers(reps))) + integers(reps), a.shape, strict=True))
    spaced = reshape(a, [k for _, n in pairs for k in (1, n)])
    copies = broadcast_to(spaced, [k for pair in pairs for k in pair])
    return reshape(copies, [math.prod(pair) for pair in pairs])


@implements(np.repeat)
def repeat(a: Array, repeats: Any, axis: Any = None) -> Array:
    if axis is None or np.ndim(a) == 0:
        a, axis = ravel(a), 0
    axis = one_axis(axis, a.ndim)
    if np.ndim(repeats):
        return np.take(a, np.repeat(np.arange(a.shape[axis]), np.asarray(repeats)), axis)
    before, (n, *after), times = a.shape[:axis], a.shape[axis:], integers(repeats)[0]
    spread = broadcast_to(expand_dims(a, axis + 1), (*before, n, times, *after))
    return reshape(spread, (*before, n * times, *after))


@implements(np.roll)
def roll(a: Array, shift: Any, axis: Any = None) -> Array:
    if axis is None:
        return reshape(roll(ravel(a), shift, 0), np.shape(a))
    out = operand(a)
    for places, along in np.broadcast(shift, axis):
        cut = -int(places) % max(out.shape[one_axis(along, out.ndim)], 1)
        out = concatenate(array_split(out, [cut], along)[::-1], along)
    return fresh(out, a)


@implements(np.pad)
def pad(array: Array, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Array:
    array = operand(array)
    widths = np.broadcast_to(pad_width, (array.ndim, 2)).tolist()
    if np.any(np.less(pad_width, 0)):
        raise ShapeError(f"np.pad cannot take entries away, as {pad_width} asks. Use a slice.")
    if mode in ("edge", "reflect", "symmetric", "wrap"):
        out = array
        for axis, width in enumerate(widths):
            sources = np.pad(np.arange(array.shape[axis]), width, mode)  # type: ignore[call-overload]
            out = np.take(out, sources, axis) if any(width) else out
        return fresh(out, array)
    if mode != "constant":
        raise UnsupportedError(
            f"np.pad has no differentiable mode {mode!r}. "
            "Use constant, edge, reflect, symmetric or wrap."
        )
    if not np.any(constant_values):
        return with_zeros_round(array, widths)
    inside = np.zeros(array.shape, array.dtype)
    border = np.pad(inside, widths, constant_values=np.asarray(constant_values))
    is_inside = np.pad(np.ones(array.shape, bool), widths)
    return np.where(is_inside, with_zeros_round(array, widths), border)


def with_zeros_round(array: Array, widths: Any) -> Array:
    spans = list(zip(widths, array.shape, strict=True))
    key = tuple([slice(before, before + n) for (before, _), n in spans])
    return indexing.place(array, key=key, shape=tuple([sum(width) + n for width, n in spans]))
