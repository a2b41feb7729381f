"""NumPy's products, nearly all on `matmul`."""

import math
import string
from collections import Counter
from typing import Any

import numpy as np

from ..errors import ArgumentError, ShapeError
from ..ops import Array, linalg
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


def _with_letters(*args: Any) -> tuple[Any, ...]:
    """From `a, [0, 1], b, [1, 2], [0, 2]` to `"AB,BC->AC", a, b`."""
    letters: dict[Any, str] = dict(enumerate(string.ascii_uppercase + string.ascii_lowercase))
    letters[...] = "..."
    pairs = len(args) // 2 * 2
    lists = [*args[1::2], *args[pairs:]]
    if not pairs or not all(np.iterable(x) and letters.keys() >= set(x) for x in lists):
        raise ArgumentError(
            "np.einsum takes a string such as 'ij,jk->ik' and then the operands, or each operand "
            "and then a list of its axes, numbered from 0 to 51."
        )
    terms = ["".join(letters[axis] for axis in axes) for axes in lists]
    return "->".join([",".join(terms[: pairs // 2]), *terms[pairs // 2 :]]), *args[:pairs:2]


@implements(np.einsum)
def einsum(subscripts: Any, *operands: Array, optimize: Any = None) -> Array:
    """Contracts the operands two at a time, from left to right."""
    if not isinstance(subscripts, str):
        return einsum(*_with_letters(subscripts, *operands))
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


@implements(np.kron)
def kron(a: Array, b: Array) -> Array:
    a, b = operand(a), operand(b)
    ndim = max(a.ndim, b.ndim)
    left, right = ((1,) * (ndim - x.ndim) + x.shape for x in (a, b))
    spaced = a.reshape([k for n in left for k in (n, 1)]) * b.reshape(
        [k for n in right for k in (1, n)]
    )
    return spaced.reshape([m * n for m, n in zip(left, right, strict=True)])


@implements(np.cross)
def cross(
    a: Array, b: Array, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None
) -> Array:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    a, b = np.moveaxis(operand(a), axisa, -1), np.moveaxis(operand(b), axisb, -1)
    if (a.shape[-1], b.shape[-1]) != (3, 3):
        raise ShapeError(
            f"np.cross takes vectors of 3 entries, not {a.shape[-1]} and {b.shape[-1]}. In the "
            "plane, write a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]."
        )
    parts = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return np.stack(parts, axisc)


implements(np.linalg.cross)(lambda x1, x2, *, axis=-1: cross(x1, x2, axis=axis))
