"""The order of nodes, and which of them one call of a built-in function made.

`tx.conv2d` makes seven nodes, but the user wrote one step. So its result notes the call in its
`scope`, for whatever reads the graph. The note holds no node and no array, and keeps none alive.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .habits import check_keywords

next_order = itertools.count().__next__
_PLAIN = {int, float, bool, str, type(None)}
_MAX_SETTING = 8  # a longer list of numbers is data


@dataclass(slots=True)
class Given:
    """An argument that was a node, known by its `order`; or raw data, known by its `glimpse`."""

    order: int | None
    glimpse: tuple[Any, ...] = ()


def glimpse(array: np.ndarray) -> tuple[Any, ...]:
    """Its size, and a few of its entries."""
    size, entry = array.size, array.item
    return (size, entry(0), entry(size // 3), entry(size // 2), entry(-1)) if size else (0,)


@dataclass(eq=False, slots=True)
class Call:
    function: Any
    args: list[Any]
    options: dict[str, Any]
    since: int  # the nodes that it made have a higher `order`
    results: list[int]  # their orders


def one_call[Function: Callable[..., Any]](function: Function) -> Function:
    """Have `function` show as one step."""

    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        if options:
            check_keywords(options)
        since = next_order()
        return noted(function(*args, **options), function, args, options, since)

    return call  # type: ignore[return-value]


def noted(out: Any, function: Any, args: Any, options: dict[str, Any], since: int) -> Any:
    """`out`, with the call noted on its nodes, unless one op says it all."""
    if op := getattr(out, "op", None):
        is_compound = op.is_internal
        for x in out.inputs:
            is_compound = is_compound or (x is not None and x.order > since and x.op)
        results = [out] if is_compound and out.order > since and out.inputs else []
    elif next_order() == since + 1:  # it made no node, as `np.shape` makes none
        return out
    else:
        results = [x for x in _nodes_in(out) if x.order > since and x.inputs]
    if results:
        settings = {name: _outline(x) for name, x in options.items()} if options else options
        call = Call(function, [*map(_outline, args)], settings, since, [x.order for x in results])
        for result in results:
            result.scope = call, result.scope
    return out


def _nodes_in(out: Any) -> Iterator[Any]:
    if hasattr(out, "__apply_op__"):
        yield out
    elif isinstance(out, list | tuple) or (type(out) is np.ndarray and out.dtype == object):
        for part in out.flat if type(out) is np.ndarray else out:
            yield from _nodes_in(part)


def _outline(arg: Any) -> Any:
    kind = type(arg)
    if kind in _PLAIN or (kind is tuple and _PLAIN.issuperset(map(type, arg))):
        return arg
    if hasattr(kind, "__apply_op__"):
        return Given(arg.order)
    if kind is np.ndarray and arg.dtype.kind != "O" and arg.ndim:
        return Given(None, glimpse(arg))
    if isinstance(arg, list | tuple):
        is_short = len(arg) <= _MAX_SETTING and not (arg and isinstance(arg[0], list))
        if is_short or not _is_one_array(arg):
            return (tuple if isinstance(arg, tuple) else list)(map(_outline, arg))
    elif not hasattr(kind, "__array__"):
        return arg
    elif not np.ndim(arg) or kind is np.ndarray:
        return _outline(np.asarray(arg).tolist())
    return Given(None, glimpse(np.asarray(arg)))


def _is_one_array(items: Any) -> bool:
    try:
        return next(_nodes_in(items), None) is None and np.asarray(items).dtype.kind in "biuf"
    except ValueError:  # it is ragged
        return False
