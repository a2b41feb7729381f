"""A function of one row, made to take many: `tx.vmap`, and the same for a model of Values."""

import functools
from typing import Any

import numpy as np

from ..autograd import Node, Tensor, as_tensor
from ..autograd.mode import current, is_tracing
from ..errors import ArgumentError, ShapeError, UnsupportedError
from ..numpy_api.table import one_axis
from ..staging.batching import Rows
from ..trees import Structure, entries, flatten, unflatten
from .results import like_given
from .rows import Function, Result, map_rows


def vmap(f: Function, in_axes: Any = 0, out_axes: Any = 0) -> Function:
    """`f` for each row of its arguments, with the results stacked, as in JAX.

    `in_axes` and `out_axes` say which axis holds the rows: one for all, or a nest that is laid out
    as the arguments or results are. None means that all rows share it. Keyword arguments have
    their rows first. Each row draws its own random numbers, those that a loop would give it.

    >>> w = np.array([1.0, -1.0])
    >>> gradient = tx.grad(lambda w, x: (w @ x) ** 2)
    >>> tx.vmap(gradient, in_axes=(None, 0))(w, np.array([[1.0, 0.0], [0.0, 2.0]])).tolist()
    [[2.0, 0.0], [-0.0, -8.0]]
    """
    if not callable(f):
        raise UnsupportedError(f"tx.vmap takes a function or a Module, not a {type(f).__name__}.")

    @functools.wraps(f, updated=())
    def mapped(*args: Any, **options: Any) -> Any:
        given, structure = flatten((args, options))
        axes = _axes(in_axes, structure[2][0], "in_axes") + [0] * len(flatten(options)[0])  # type: ignore[index]
        leaves = [_rows_last(*pair) for pair in zip(given, axes, strict=True)]

        def call(*row: Any) -> Any:
            args, options = unflatten(structure, row)
            return f(*args, **options)

        results, layout = map_rows(call, leaves, _count(leaves), f)
        axes = layout.spread(_axes(out_axes, layout.structure, "out_axes"))
        return like_given(layout.build(list(map(_rows_at, results, axes, strict=True))), given)

    return mapped


def _axes(axes: Any, structure: Structure, name: str) -> list[int | None]:
    """One axis for each leaf."""
    if axes is None or isinstance(axes, int | np.integer):
        return [axes] * _leaf_count(structure)  # type: ignore[list-item]
    given = dict(entries(axes))
    keys = structure and (structure[1] or range(len(structure[2])))
    if structure is None or not keys or given.keys() != set(keys):
        raise ArgumentError(
            f"{name} takes an axis or None, or one for each part of the "
            f"{'arguments' if name == 'in_axes' else 'results'}. Here there "
            f"{f'are {len(keys)} parts' if keys else 'is one array'}, and it got {axes!r:.60}."
        )
    parts = zip(keys, structure[2], strict=True)
    return [axis for key, part in parts for axis in _axes(given[key], part, name)]


def _leaf_count(structure: Structure) -> int:
    return 1 if structure is None else sum(map(_leaf_count, structure[2]))


def _rows_last(leaf: Any, axis: int | None) -> Any:
    if axis is None or leaf is None:
        is_array = hasattr(type(leaf), "__array__") and not isinstance(leaf, Node | np.generic)
        return as_tensor(leaf) if is_array else leaf
    tensor: Any = as_tensor(leaf)
    if not tensor.ndim:
        raise ShapeError(
            "vmap got a single number, which has no rows. Give it None in in_axes. A list counts "
            "as so many separate arguments: make it an array."
        )
    return Rows(np.moveaxis(tensor, one_axis(axis, tensor.ndim), -1))


def _rows_at(result: Any, axis: int | None) -> Any:
    rows, is_shared = result
    if axis is not None:
        return np.moveaxis(rows, -1, axis).copy()
    if not is_shared and (is_tracing() or not _is_constant(rows._value)):
        raise ArgumentError("A result with out_axes=None depends on the rows. Give it an axis.")
    return rows[..., 0].copy()


def _count(leaves: list[Any]) -> int:
    counts = [x.tensor.shape[-1] for x in leaves if type(x) is Rows]
    if len(set(counts)) != 1 or not counts[0]:
        raise ShapeError(
            f"vmap needs arguments with one number of rows, from 1 up, but they have {counts}. "
            "Give None in in_axes for what all rows share."
        )
    return counts[0]


def _is_constant(rows: np.ndarray) -> bool:
    return np.array_equal(rows, np.broadcast_to(rows[..., :1], rows.shape), equal_nan=True)


def row_by_row(model: Function) -> Function:
    """A model in micrograd's style, which takes one sample as a list, made to take batches."""

    def one(row: Tensor) -> Tensor:
        if is_tracing() and row.ndim == 1 and row.dtype.kind == "f":
            watcher: Any = current().watcher
            return as_tensor(model([watcher.as_float(x) for x in row]))
        return as_tensor(model(row.tolist()))

    return lambda batch: _rows_at(_only(one, as_tensor(batch), model), 0)


def _only(function: Function, batch: Tensor, users: Any) -> Result:
    return map_rows(function, [_rows_last(batch, 0)], len(batch), users)[0][0]
