"""A nest of arrays as one vector, for optimizers and solvers that know only vectors."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..autograd import Node
from ..autograd.tensor import as_float
from ..errors import ArgumentError, ShapeError
from ..trees import flatten, unflatten


def as_vector(nest: Any) -> tuple[Any, Callable[[Any], Any]]:
    """All the entries of nested lists, tuples and dicts in a row, and a function that undoes that.

    Both ways are differentiable. Arrays give arrays, and Tensors give Tensors.

    >>> vector, restore = tx.as_vector({"w": np.array([[1.0, 2.0]]), "b": 3.0})
    >>> vector, restore(10 * vector)["w"]
    (array([1., 2., 3.]), array([[10., 20.]]))
    """
    leaves, structure = flatten(nest)
    if not leaves or callable(nest):
        raise ArgumentError(
            f"as_vector takes arrays in lists, tuples or dicts, not {nest!r:.60}. For a module, "
            "pass dict(module.named_parameters())."
        )
    parts = [as_float(leaf) for leaf in leaves]
    layout = [(part.shape, part.dtype) for part in parts]
    ends = list(itertools.accumulate(part.size for part in parts))

    def restore(vector: Any) -> Any:
        whole = as_float(vector)
        if whole.shape != (ends[-1],):
            raise ShapeError(f"The vector must have shape ({ends[-1]},), not {whole.shape}.")
        pieces = zip(np.split(whole, ends[:-1]), layout, strict=True)  # type: ignore[call-overload]
        shaped = [piece.reshape(shape).astype(dtype) for piece, (shape, dtype) in pieces]
        return unflatten(structure, [_like([vector], piece) for piece in shaped])

    return _like(leaves, np.concatenate([part.ravel() for part in parts])), restore


def _like(given: list[Any], tensor: Any) -> Any:
    return tensor if any(isinstance(x, Node) for x in given) else tensor.numpy()
