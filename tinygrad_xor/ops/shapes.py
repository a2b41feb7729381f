"""Ops that rearrange entries without computing any."""

import functools
import itertools

import numpy as np

from .indexing import VIEW, getitem
from .op import Array, Op, Shape, declare, is_quick


def _reshape(x: Array, *, shape: Shape) -> Array:
    return x.reshape(shape)


def _reshape_rule(g: Array, out: Array, x: Array, shape: Shape) -> Array:
    if not is_quick() or x.size < 1000 or x.flags.c_contiguous:
        return g.reshape(x.shape)
    part = np.empty_like(x, g.dtype)  # laid out as `x` is: mixed layouts slow NumPy sixfold
    part[...] = g.reshape(x.shape)
    return part


def _transpose(x: Array, *, axes: tuple[int, ...]) -> Array:
    return x.transpose(axes)


def _transpose_rule(g: Array, out: Array, x: Array, axes: tuple[int, ...]) -> Array:
    return g.transpose([axes.index(i) for i in range(len(axes))])


reshape = declare(_reshape, _reshape_rule, **VIEW)
transpose = declare(_transpose, _transpose_rule, **VIEW)
broadcast_to = declare(np.broadcast_to, lambda g, out, x, shape: g, **VIEW)


def _concatenate(*pieces: Array, axis: int) -> Array:
    return np.concatenate(pieces, axis)


def _piece_rule(position: int, g: Array, out: Array, *pieces: Array, axis: int) -> Array:
    start = sum(piece.shape[axis] for piece in pieces[:position])
    span = slice(start, start + pieces[position].shape[axis])
    return getitem(g, key=(*[slice(None)] * axis, span))


MAX_PIECES = 32  # every rule is handed every piece, so longer lists are joined in rounds
concatenate = declare(
    _concatenate,
    *(functools.partial(_piece_rule, i) for i in range(MAX_PIECES)),
    moves=range(MAX_PIECES),
)


def _windows(x: Array, *, size: Shape, stride: Shape) -> Array:
    """The patches of images `(..., height, width)`, as `(..., rows, columns, *size)`."""
    *lead, height, width = x.shape
    counts = [(n - k) // step + 1 for n, k, step in zip((height, width), size, stride, strict=True)]
    if min(counts) < 1:
        raise ValueError(f"a window of {size} is larger than the image")
    *outer, down, across = x.strides
    strides = (*outer, down * stride[0], across * stride[1], down, across)
    return np.lib.stride_tricks.as_strided(x, (*lead, *counts, *size), strides, writeable=False)


def _overlap_add(patches: Array, *, stride: Shape, shape: Shape) -> Array:
    """Add patches back where `windows` took them from."""
    out = np.zeros_like(patches[..., 0, 0], shape=shape)  # laid out as the patches are
    (rows, columns, height, width), (down, across) = patches.shape[-4:], stride
    for i, j in itertools.product(range(height), range(width)):
        covered = out[..., i : i + rows * down : down, j : j + columns * across : across]
        covered += patches[..., i, j]
    return out


windows: Op = declare(
    _windows,
    lambda g, out, x, size, stride: overlap_add(g, stride=stride, shape=x.shape),
    is_view=True,
    on_stacks=True,
    is_internal=True,
)
overlap_add: Op = declare(
    _overlap_add, lambda g, out, x, stride, shape: windows(g, size=x.shape[-2:], stride=stride)
)
