"""From the user's data to what the model takes: checked, cast and handed over."""

import inspect
import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..autograd import Tensor, Value, as_tensor, no_grad
from ..autograd.node import ancestors
from ..autograd.tensor import as_float, wrap
from ..errors import ArgumentError, GraphError, ShapeError
from ..nn import Ensemble, Module
from ..nn.journal import evaluating, tried
from ..numpy_api.convert import to_array
from ..ops.op import quiet
from ..places import signature
from ..transforms.maps import row_by_row
from ..trees import AnyDict, entries, flatten, map_leaves

_ROWS_AT_ONCE = 1024  # bounds the memory that a prediction takes
_PROBE = 48  # rows


def _readings(data: Any, several_first: bool) -> list[tuple[bool, int | None]]:
    """Whether it may be several arrays, and its number of rows if so. The likelier comes first."""
    parts: Any = list(data.values()) if isinstance(data, Mapping) else data
    if not isinstance(data, tuple | Mapping) or not parts or not any(map(np.iterable, parts)):
        return [(isinstance(data, Mapping), len(data) if np.iterable(data) else None)]  # type: ignore[arg-type]
    first: Any = next(filter(np.iterable, parts))
    several, one = (True, len(first)), (False, len(parts))
    if isinstance(data, Mapping) or len({np.shape(part) for part in parts}) > 1:
        return [several]
    return [several, one] if several_first else [one, several]


def nesting(x: Any, y: Any, model: Any) -> tuple[bool, bool]:
    """Whether each is several arrays. A tuple may also be one array, written as its rows."""
    is_tuple = isinstance(x, tuple)
    needs_several = is_tuple and takes(model, *x) and not takes(model, x)
    if y is None:
        has_arrays = is_tuple and any(hasattr(part, "__array__") for part in x)
        return _readings(x, needs_several or has_arrays)[0][0], False
    pairs = list(itertools.product(_readings(x, needs_several), _readings(y, needs_several)))
    first, second = next((pair for pair in pairs if pair[0][1] == pair[1][1]), pairs[0])
    return first[0], second[0]


def table(data: Any, is_several: bool, dtype: np.dtype | None) -> Any:
    """A private copy, with any floats in `dtype`."""
    if is_several and isinstance(data, tuple | Mapping):
        pairs = data.items() if isinstance(data, Mapping) else enumerate(data)
        parts = {key: table(x, False, dtype) for key, x in pairs}
        return parts if isinstance(data, Mapping) else getattr(data, "_make", tuple)(parts.values())
    if isinstance(data, Tensor):  # whose array never changes, and so needs no copy
        array = np.asarray(data.detach()._read("Passing it as data"), order="C")
    elif type(data) is np.ndarray and data.dtype.kind == "f" and dtype is not None:
        array = data.astype(dtype, order="C")
    else:
        array = to_array(data)
    return wrap(
        array.astype(dtype, copy=False) if dtype is not None and array.dtype.kind == "f" else array
    )


@quiet
def paired(
    x: Any, y: Any, dtype: np.dtype, several: tuple[bool, bool], what: str
) -> tuple[Any, Any]:
    """Private copies of features and targets, with any floats in `dtype`.

    Each is a Tensor, or a tuple or dict of them. With no targets, `y` is the empty tuple.
    """
    x, y = table(x, several[0], dtype), () if y is None else table(y, several[1], dtype)
    first = next(iter(flatten(x)[0]), Tensor(0))
    shapes = [part.shape for part in flatten((x, y))[0]]
    if not first.ndim or not len(first) or len({shape[:1] for shape in shapes}) > 1:
        raise ShapeError(
            f"The {what} need one row for each sample, and at least one sample, "
            f"but their shapes are {' and '.join(map(str, shapes))}."
        )
    return x, y


def check_fixed(data: Any, trained: set[Any]) -> None:
    """Data has no gradient, so a parameter that is to learn by way of it never would."""
    parts = [x for _, x in entries(data)] if isinstance(data, tuple | AnyDict) else [data]
    for part in (x for x in parts if isinstance(x, Tensor) and x.requires_grad):
        if not trained.isdisjoint(ancestors(part, differentiable=True)):
            raise GraphError(
                f"The data of shape {part.shape} is, or is made from, a parameter that the "
                "optimizer holds, and fit takes data as fixed. Use it inside the model, as in "
                "fit(lambda rows: model(z[rows]), ...) with row numbers for x; or pass .detach()."
            )


def row_count(data: Any) -> int:
    return len(flatten(data)[0][0])


def rows_of(data: Any, index: Any) -> Any:
    """Some rows of each Tensor in `data`, which a model or a loss is free to change."""
    return map_leaves(lambda x: x[index].copy(), data)


def rows_not_finite(data: Any) -> tuple[np.ndarray, str]:
    """Their positions, and the dtype in which they are not."""
    for part in flatten(data)[0]:
        is_bad = ~np.isfinite(part.numpy().reshape(len(part), -1)).all(axis=1)
        if is_bad.any():
            return np.flatnonzero(is_bad), part.dtype.name
    return np.zeros(0, int), ""


def takes(function: Any, *args: Any, **options: Any) -> bool:
    """Whether its signature lets it be called so. A Module goes by its `forward`."""
    function = function.stacked if isinstance(function, Ensemble) else function
    function = inspect.unwrap(function)
    is_plain = isinstance(function, Module) and type(function).__call__ is Module.__call__
    try:
        signature(function.forward if is_plain else function).bind(*args, **options)
    except TypeError, ValueError:
        return False
    return True


def spreading(model: Any, x: Any) -> Callable[[Any], Any]:
    """`model` as a function of `x`. Several inputs are its arguments, unless it takes just one."""
    if isinstance(x, tuple) and takes(model, *x):
        return lambda x: model(*x)
    if isinstance(x, AnyDict) and takes(model, **x):
        return lambda x: model(**x)
    if not isinstance(x, Tensor) and not takes(model, x):
        given = f"the inputs {list(x)}" if isinstance(x, AnyDict) else f"{len(x)} inputs"
        raise ArgumentError(f"The model cannot take {given}. Give one for each of its arguments.")
    return model


def taking_batches(model: Any, forward: Callable[[Any], Any], x: Any, weights: list[Any]) -> Any:
    """`forward`, unless `model` is one of Values that takes a row at a time."""
    has_values = any(isinstance(leaf, Value) for leaf in weights)
    takes_rows = has_values and isinstance(x, Tensor) and accepts(model, x[0].tolist())
    return row_by_row(model) if takes_rows else forward


def as_quantities(forward: Callable[[Any], Any], x: Any, dtype: np.dtype) -> Any:
    """Only the model can tell whether integers are quantities, or indices into a table.

    Among several inputs they may also be lengths or masks, and stay as they are.
    """
    is_whole = isinstance(x, Tensor) and x.dtype.kind != "f"
    return x.astype(dtype) if is_whole and accepts(forward, x[:2].astype(dtype)) else x


def matched(prediction: Any, target: Any) -> tuple[Any, Any]:
    """A target shaped like the prediction holds quantities, not labels, so it becomes floats."""
    if isinstance(prediction, Tensor) and prediction.shape == getattr(target, "shape", None):
        target = as_float(target, prediction.dtype)
    return prediction, target


def columns_of(data: Any) -> Any:
    """The names of a DataFrame's columns. Those that pandas numbered by itself have none."""
    if isinstance(data, tuple | AnyDict):
        return {key: names for key, part in entries(data) if (names := columns_of(part))}
    names = list(getattr(data, "columns", ()))
    return None if names == list(range(len(names))) else names


def in_order(data: Any, columns: Any, what: str) -> Any:
    """`data`, with any named columns matched to those of the training data."""
    own = columns_of(data)
    if not columns or not own or own == columns or type(own) is not type(columns):
        return data
    if isinstance(own, dict):
        parts = {key: in_order(part, columns.get(key), what) for key, part in entries(data)}
        return parts if isinstance(data, AnyDict) else tuple(parts.values())
    if set(own) != set(columns) or not len(own) == len(set(own)) == len(columns):
        raise ShapeError(
            f"The {what} have the columns {own!r:.200}, but training has {columns!r:.200}. Give "
            "both the same names, or pass .to_numpy() to match them by position."
        )
    return data[columns]


def accepts(model: Any, sample: Any) -> bool:
    return tried(model, sample, failed=NotImplemented) is not NotImplemented


def pieces(count: int, rows: int = _ROWS_AT_ONCE) -> list[slice]:
    return [slice(start, start + rows) for start in range(0, count, rows)]


def predict(forward: Callable[[Any], Any], x: Any) -> Any:
    """The outputs for all of `x`, in evaluation mode."""
    parts = pieces(row_count(x))
    parts = parts if len(parts) > 1 and keeps_rows_apart(forward, x) else [slice(None)]
    with no_grad(), evaluating():
        return joined([forward(rows_of(x, rows)) for rows in parts], _ROWS_AT_ONCE)


def keeps_rows_apart(forward: Callable[[Any], Any], x: Any) -> bool:
    """Whether a row gives the same among other rows, unlike a running total or a penalty."""
    count = min(row_count(x), _PROBE)
    middle = slice(count // 3, count - count // 6)
    many, few = (
        _by_rows(tried(forward, rows_of(x, rows), NotImplemented), len(range(count)[rows]))
        for rows in (slice(count), middle)
    )
    if not many or len(many) != len(few):
        return False
    return all(_is_close(a[middle], b) for a, b in zip(many, few, strict=True))


def _by_rows(outputs: Any, rows: int) -> list[np.ndarray]:
    """Their arrays, if each has so many rows."""
    is_list = isinstance(outputs, list) and len(outputs) == rows
    parts = [x for x in ([outputs] if is_list else flatten(outputs)[0]) if x is not None]
    has_rows = is_list or all(np.shape(x)[:1] == (rows,) for x in parts)
    return [as_tensor(x)._value for x in parts] if has_rows else []


@quiet
def _is_close(a: np.ndarray, b: np.ndarray) -> bool:
    share = 1000 * np.finfo(a.dtype).eps if a.dtype.kind == "f" else 0
    room = share * np.abs(a[np.isfinite(a)] * 1.0).max(initial=0)
    return a.shape == b.shape and np.allclose(a, b, 0, room, equal_nan=True)


def joined(parts: Any, rows: int) -> Any:
    """The outputs for several batches, as if for one. The first batch has `rows` rows."""
    if len(parts) == 1:
        return parts[0]
    first = parts[0]
    if first is None:
        return None
    if isinstance(first, tuple) or (isinstance(first, list) and len(first) != rows):
        columns = [joined(column, rows) for column in zip(*parts, strict=True)]
        return getattr(first, "_make", type(first))(columns)
    if isinstance(first, AnyDict):
        return {name: joined([part[name] for part in parts], rows) for name in first}
    return np.concatenate([as_tensor(part) for part in parts])
