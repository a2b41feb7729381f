"""NumPy's products and linear algebra, all on `matmul` and three solvers."""

import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from ...errors import ArgumentError, ShapeError
from ...ops import Array, linalg
from .selecting import diagonal
from .table import fresh, implements, many_axes, operand


@implements(np.dot)
def dot(a: Array, b: Array) -> Array:
    a, b = operand(a), operand(b)
    if a.ndim == 0 or b.ndim == 0:
        return a * b
    return linalg.matmul(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@implements(np.inner)
def inner(a: Array, b: Array) -> Array:
    a, b = operand(a), operand(b)
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


@implements(np.outer)
def outer(a: Array, b: Array) -> Array:
    return operand(a).reshape(-1, 1) * operand(b).reshape(1, -1)


@implements(np.vdot)
def vdot(a: Array, b: Array) -> Array:
    return operand(a).reshape(-1) @ operand(b).reshape(-1)


def _contract(
    a: Array, a_axes: list[Any], b: Array, b_axes: list[Any], keep: set[Any]
) -> tuple[Array, list[Any]]:
    """Multiply two arrays with named axes, and sum over the shared ones that are not kept."""
    lengths = dict(zip(a_axes + b_axes, a.shape + b.shape, strict=True))
    batch = [name for name in a_axes if name in b_axes and name in keep]
    summed = [name for name in a_axes if name in b_axes and name not in keep]
    left = [name for name in a_axes if name not in b_axes]
    right = [name for name in b_axes if name not in a_axes]

    def matrices(x: Array, axes: list[Any], rows: list[Any], columns: list[Any]) -> Array:
        x = _reorder(x, axes, batch + rows + columns)
        groups = [[name] for name in batch] + [rows, columns]
        return _reshape(x, [math.prod(lengths[name] for name in group) for group in groups])

    product = matrices(a, a_axes, left, summed) @ matrices(b, b_axes, summed, right)
    return _reshape(product, [lengths[name] for name in batch + left + right]), batch + left + right


def _reorder(x: Array, axes: list[Any], wanted: list[Any]) -> Array:
    return x if axes == wanted else x.transpose([axes.index(name) for name in wanted])


def _reshape(x: Array, shape: list[int]) -> Array:
    return x if list(x.shape) == shape else x.reshape(shape)


@implements(np.tensordot)
def tensordot(a: Array, b: Array, axes: Any = 2) -> Array:
    a, b = operand(a), operand(b)
    of_a, of_b = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    of_a, of_b = many_axes(of_a, a.ndim), many_axes(of_b, b.ndim)
    if [a.shape[i] for i in of_a] != [b.shape[i] for i in of_b]:
        raise ShapeError(
            f"Axes {of_a} of shape {a.shape} and axes {of_b} of shape {b.shape} are summed "
            "together, so they must have the same lengths."
        )
    b_axes = [of_a[of_b.index(i)] if i in of_b else a.ndim + i for i in range(b.ndim)]
    return _contract(a, list(range(a.ndim)), b, b_axes, keep=set())[0]


def _parse(subscripts: str, ranks: list[int]) -> tuple[list[list[Any]], list[Any]]:
    """The axis names of each operand and of the result. An ellipsis stands for -n, ..., -1."""

    def names(term: str, hidden: int) -> list[Any]:
        before, dots, after = term.partition("...")
        return [*before, *range(-hidden if dots else 0, 0), *after]

    given, arrow, result = subscripts.replace(" ", "").partition("->")
    hidden = [
        rank - len(term.replace("...", ""))
        for term, rank in zip(given.split(","), ranks, strict=True)
    ]
    terms = [names(term, n) for term, n in zip(given.split(","), hidden, strict=True)]
    if not arrow:
        once = [name for name, count in Counter(given).items() if count == 1 and name.isalpha()]
        result = "..." + "".join(sorted(once))
    return terms, names(result, max(hidden))


@implements(np.einsum)
def einsum(subscripts: str, *operands: Array, optimize: Any = None) -> Array:
    """Contracts the operands two at a time, from left to right."""
    if not isinstance(subscripts, str):
        raise ArgumentError("np.einsum takes Tensors after one string, such as 'ij,jk->ik'.")
    arrays = [operand(x) for x in operands]
    # NumPy itself judges the subscripts, on stand-ins of one entry.
    np.einsum(subscripts, *(np.ones((1,) * x.ndim) for x in arrays))
    terms, result = _parse(subscripts, [x.ndim for x in arrays])
    lengths: dict[Any, int] = {}
    for x, term in zip(arrays, terms, strict=True):
        for name, n in zip(term, x.shape, strict=True):
            if 1 != n != lengths.get(name, 1) != 1:
                shapes = " and ".join(str(x.shape) for x in arrays)
                raise ShapeError(f"In {subscripts!r} on {shapes}, axis {name!r} has two lengths.")
            lengths[name] = n if n != 1 else lengths.get(name, 1)

    out: Array = None
    out_axes: list[Any] = []
    for position, (x, term) in enumerate(zip(arrays, terms, strict=True)):
        later = {name for other in [*terms[position + 1 :], result] for name in other}
        if list(x.shape) != (shape := [lengths[name] for name in term]):
            x = np.broadcast_to(x, shape)
        x, term = _simplify(x, term, later | set(out_axes))
        out, out_axes = (x, term) if out is None else _contract(out, out_axes, x, term, later)
    return fresh(_reorder(out, out_axes, result), operands[0])


def _simplify(x: Array, term: list[Any], keep: set[Any]) -> tuple[Array, list[Any]]:
    """Take the diagonal of repeated axes, and sum over those that nothing else needs."""
    while repeated := [name for name in term if term.count(name) > 1]:
        i, j = [i for i, name in enumerate(term) if name == repeated[0]][:2]
        x = diagonal(x, 0, i, j)
        term = [name for k, name in enumerate(term) if k not in (i, j)] + [repeated[0]]
    unused = tuple(i for i, name in enumerate(term) if name not in keep)
    return x.sum(unused, x.dtype) if unused else x, [name for name in term if name in keep]


@implements(np.linalg.solve)
def solve(a: Array, b: Array) -> Array:
    b = operand(b)
    return linalg.solve(a, b[:, None])[..., 0] if b.ndim == 1 else linalg.solve(a, b)


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


implements(np.linalg.det)(lambda a: linalg.det_sign(a) * np.exp(linalg.log_abs_det(a)))
implements(np.linalg.inv)(lambda a: linalg.inv(a))
implements(np.linalg.slogdet)(lambda a: SlogdetResult(linalg.det_sign(a), linalg.log_abs_det(a)))
