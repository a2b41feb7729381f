"""Ops that rearrange entries without computing any."""

import functools
import itertools

import numpy as np

from .indexing import getitem
from .op import Array, Op, Shape, declare


def _reshape(x: Array, *, shape: Shape) -> Array:
    return x.reshape(shape)


def _transpose(x: Array, *, axes: tuple[int, ...]) -> Array:
    return x.transpose(axes)


def _transpose_rule(g: Array, out: Array, x: Array, axes: tuple[int, ...]) -> Array:
    return g.transpose([axes.index(i) for i in range(len(axes))])


reshape = declare(_reshape, lambda g, out, x, shape: g.reshape(x.shape))
transpose = declare(_transpose, _transpose_rule)
broadcast_to = declare(np.broadcast_to, lambda g, out, x, shape: g)


def _concatenate(*pieces: Array, axis: int) -> Array:
    return np.concatenate(pieces, axis)


def _piece_rule(position: int, g: Array, out: Array, *pieces: Array, axis: int) -> Array:
    start = sum(piece.shape[axis] for piece in pieces[:position])
    span = slice(start, start + pieces[position].shape[axis])
    return getitem(g, key=(*[slice(None)] * axis, span))


MAX_PIECES = 32  # every rule is handed every piece, so longer lists are joined in rounds
concatenate = declare(_concatenate, *(functools.partial(_piece_rule, i) for i in range(MAX_PIECES)))


def _windows(x: Array, *, size: Shape, stride: Shape) -> Array:
    """The patches of images `(..., height, width)`, as `(..., rows, columns, *size)`."""
    patches = np.lib.stride_tricks.sliding_window_view(x, size, axis=(-2, -1))
    return patches[..., :: stride[0], :: stride[1], :, :]


def _overlap_add(patches: Array, *, stride: Shape, shape: Shape) -> Array:
    """Add patches back where `windows` took them from."""
    out = np.zeros_like(patches[..., 0, 0], shape=shape)  # laid out as the patches are
    (rows, columns, height, width), (down, across) = patches.shape[-4:], stride
    for i, j in itertools.product(range(height), range(width)):
        covered = out[..., i : i + rows * down : down, j : j + columns * across : across]
        covered += patches[..., i, j]
    return out


windows: Op = declare(
    _windows, lambda g, out, x, size, stride: overlap_add(g, stride=stride, shape=x.shape)
)
overlap_add: Op = declare(
    _overlap_add, lambda g, out, x, stride, shape: windows(g, size=x.shape[-2:], stride=stride)
)
