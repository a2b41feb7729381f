"""Arrays in give arrays out. Tensors in give Tensors out, and so does a result with a graph."""

import contextlib
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from ..autograd import Node, Tensor
from ..autograd.mode import current
from ..staging.tracer import Tracer
from ..trees import flatten, map_leaves

_ARRAYS: ContextVar[frozenset[Tensor]] = ContextVar("arrays", default=frozenset())


@contextlib.contextmanager
def standing_for_arrays(tensors: Iterable[Tensor]) -> Iterator[None]:
    """For the Tensors that a compiled function gets in place of its caller's arrays."""
    token = _ARRAYS.set(_ARRAYS.get().union(tensors))
    try:
        yield
    finally:
        _ARRAYS.reset(token)


def in_graph(given: Any) -> bool:
    """Whether results must be Tensors: some went in, or an outer transform looks on."""
    arrays, traced = _ARRAYS.get(), getattr(current().watcher, "arrays", ())
    nodes = (x for x in flatten(given)[0] if isinstance(x, Node))
    return current().in_transform or any(x not in arrays and x not in traced for x in nodes)


def as_plain(results: Any) -> Any:
    """Arrays and numbers. A trace needs Tensors still, and notes what its caller is to get."""
    watcher = current().watcher
    if watcher is None or not watcher.tracing:
        return map_leaves(_plain, results)
    results = map_leaves(lambda x: x.copy() if isinstance(x, Tensor) else x, results)
    if isinstance(watcher, Tracer):
        watcher.arrays.update(x for x in flatten(results)[0] if isinstance(x, Tensor))

    return results


def like_given(results: Any, given: Any) -> Any:
    has_graph = any(getattr(x, "requires_grad", False) for x in flatten(results)[0])
    return results if has_graph or in_graph(given) else as_plain(results)


def _plain(x: Any) -> Any:
    return unwrapped(x.numpy()) if isinstance(x, Tensor) else x


def unwrapped(array: np.ndarray) -> Any:
    return array if array.ndim else float(array) if array.dtype == np.float64 else array[()]
