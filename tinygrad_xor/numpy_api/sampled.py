"""NumPy's functions of sampled curves: grids, interpolation, slopes, areas and convolutions."""

from typing import Any

import numpy as np

from ..errors import ArgumentError, ShapeError, whole_number
from ..ops import Array, reductions, shapes
from ..ops.op import quiet, require
from .selecting import select
from .table import cast, implements, many_axes, one_axis, operand, real


@implements(np.linspace)
def linspace(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    start, stop = (x if type(x) in (int, float) else real(x) for x in (start, stop))
    span, count = operand(stop - start), whole_number(num, "num", least=0)
    steps = np.arange(count, dtype=span.dtype).reshape(count, *[1] * span.ndim)
    gaps = count - bool(endpoint)
    step = span / gaps if gaps > 0 else span * np.nan
    out = start + steps * (step if gaps > 0 else span)
    out = np.where(steps == gaps, stop, out) if gaps > 0 else out  # exactly, if it is among them
    is_whole = dtype is not None and np.dtype(dtype).kind in "iu"
    out = cast(np.moveaxis(np.floor(out) if is_whole else out, 0, axis), dtype)
    return (out, step) if retstep else out


@implements(np.searchsorted)
def searchsorted(a: Array, v: Array, side: str = "left") -> Array:
    return reductions.searchsorted(a, v, side=side)


@implements(np.interp)
@quiet
def interp(x: Array, xp: Array, fp: Array, left: Array = None, right: Array = None) -> Array:
    x, xp, fp = (real(each, np.float64) for each in (x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ShapeError(
            f"np.interp needs two vectors of one length, not {xp.shape} and {fp.shape}."
        )
    require(xp[1:] >= xp[:-1], xp[1:], message="np.interp needs xp in rising order, but {} falls.")
    after = np.clip(searchsorted(xp, x, "right"), min(1, len(xp) - 1), len(xp) - 1)
    (x0, x1), (f0, f1) = ((select(a, after - 1), select(a, after)) for a in (xp, fp))
    inside = np.where(x1 > x0, f0 + (x - x0) * ((f1 - f0) / (x1 - x0)), f1)
    if_infinite = np.where(x == x0, f0, np.where(x == x1, f1, f0 + f1))
    inside = np.where(np.isfinite(f0) & np.isfinite(f1), inside, if_infinite)
    below, above = fp[0] if left is None else left, fp[-1] if right is None else right
    return np.where(x < xp[0], below, np.where(x > xp[-1], above, inside))


def _along(positions: Array, axis: int, ndim: int) -> Array:
    """Positions, which may be a vector that lies along `axis`."""
    positions = operand(positions)
    return positions.reshape(-1, *[1] * (ndim - axis - 1)) if positions.ndim == 1 else positions


@implements(np.trapezoid)
def trapezoid(y: Array, x: Array = None, dx: Array = 1.0, axis: int = -1) -> Array:
    y = operand(y)
    axis = one_axis(axis, y.ndim)
    widths = dx if x is None else np.diff(_along(x, axis, y.ndim), axis=axis - y.ndim)
    before = (slice(None),) * axis
    return np.sum(widths * (y[*before, 1:] + y[*before, :-1]) / 2.0, axis)


@implements(np.gradient)
def gradient(f: Array, *spacings: Array, axis: Any = None, edge_order: int = 1) -> Any:
    f = real(f)
    axes = many_axes(axis, f.ndim)
    if len(spacings) != len(axes):
        if len(spacings) > 1 or any(map(np.ndim, spacings)):
            raise ArgumentError(
                f"np.gradient takes one spacing, or one for each of {len(axes)} axes."
            )
        spacings = (spacings or (1.0,)) * len(axes)
    if edge_order not in (1, 2) or any(f.shape[i] <= edge_order for i in axes):
        raise ShapeError(
            f"np.gradient needs an edge_order of 1 or 2, and more entries than that along each "
            f"axis, not {edge_order} and shape {f.shape}."
        )
    slopes = [
        np.moveaxis(_slopes(np.moveaxis(f, i, -1), spacing, edge_order), -1, i).astype(f.dtype)
        for i, spacing in zip(axes, spacings, strict=True)
    ]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slopes(f: Array, spacing: Array, edge_order: int) -> Array:
    """Along the last axis, of the parabola through each entry and its neighbours."""
    gaps = np.diff(real(spacing)) if np.ndim(spacing) else np.ones(f.shape[-1] - 1) * spacing
    chords = np.diff(f) / gaps
    bends = np.diff(chords) / (gaps[1:] + gaps[:-1])
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        first, last = first - bends[..., :1] * gaps[0], last + bends[..., -1:] * gaps[-1]
    return np.concatenate([first, chords[..., :-1] + bends * gaps[:-1], last], -1)


@implements(np.convolve)
def convolve(a: Array, v: Array, mode: str = "full") -> Array:
    long, short = sorted((np.atleast_1d(operand(x)) for x in (a, v)), key=len, reverse=True)
    if long.ndim != 1 or short.ndim != 1 or not len(short):
        raise ShapeError(
            f"np.convolve takes two vectors, not shapes {long.shape} and {short.shape}."
        )
    n = len(short)
    margins = {"full": (n - 1, n - 1), "same": (n // 2, (n - 1) // 2), "valid": (0, 0)}
    if mode not in margins:
        raise ArgumentError(f"mode is 'full', 'same' or 'valid', not {mode!r}.")
    patches = shapes.windows(np.pad(long, margins[mode])[None], size=(1, n), stride=(1, 1))
    return patches[0, :, 0] @ short[::-1]
