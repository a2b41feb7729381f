"""Identities that bring a formula to the form in which a textbook has it.

Each takes a term and gives an equal one, or None where it does not apply.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from ..ops import Op, activations, indexing, linalg, losses, reductions, shapes
from ..ops import arithmetic as ops
from ..ops.reductions import Axes
from ..ops.transcendental import exp, tanh
from .algebra import MULTIPLIES, ONE, as_product, cancel, from_product, gather
from .terms import DOT, OUTER, Number, Term, bare, exact, filled, fit, make

Rewrite: TypeAlias = Callable[[Term], Term | None]
MATMULS = (linalg.matmul, linalg.times_matrix, DOT)
_ALL = slice(None)


def rewrite(term: Term, rewrites: Sequence[Rewrite]) -> Term:
    for identity in rewrites:
        if (equal := identity(term)) is not None:
            term = fit(equal, term)
    return term


# Functions that were spelled out by hand


def _argument(term: Term | None, op: Op) -> Term | None:
    return bare(term).args[0] if term is not None and bare(term).op is op else None


def _ratio(term: Term) -> tuple[Term | None, Term] | None:
    """The top, or None for 1, and the bottom of a quotient, however it is spelled."""
    if term.op not in (ops.divide, ops.power, ops.multiply):
        return None
    coefficient, powers = as_product(term)
    top, bottom = ([f for f, n in powers.items() if n == side] for side in (1, -1))
    if coefficient != 1 or len(bottom) != 1 or len(top) > 1 or len(powers) != len(top) + 1:
        return None
    return top[0] if top else None, bottom[0]


def _plus_one(term: Term) -> Term | None:
    """The `x` of `1 + x`."""
    args = bare(term).args if bare(term).op is ops.add else ()
    return next((x for one, x in zip(args, args[::-1], strict=True) if one.number == 1), None)


def spot_sigmoid(term: Term) -> Term | None:
    """`1 / (1 + exp(-u))` and `exp(u) / (1 + exp(u))` are `σ(u)`."""
    if not (ratio := _ratio(term)) or not (power := _argument(_plus_one(ratio[1]), exp)):
        return None
    if power.dtype != term.dtype or (ratio[0] and _argument(ratio[0], exp) is not power):
        return None
    return make(activations.sigmoid, power if ratio[0] else _negated(power))


def _negated(term: Term) -> Term:
    """`-term`, with the sign taken from where it was written, as in `-x @ w` or `-1 * u`."""
    if term.op is ops.negative:
        return term.args[0]
    if term.op in (linalg.matmul, ops.multiply) and (left := _argument(term.args[0], ops.negative)):
        return make(term.op, left, term.args[1])
    for sign, rest in (term.args, term.args[::-1]) if term.op is ops.multiply else ():
        if sign.number == -1:
            return fit(rest, term)
    return make(ops.negative, term)


def spot_tanh(term: Term) -> Term | None:
    """`(exp(2u) - 1) / (exp(2u) + 1)` and `(exp(u) - exp(-u)) / (exp(u) + exp(-u))`."""
    ratio = _ratio(term)
    if not ratio or ratio[0] is None:
        return None
    top, bottom = bare(ratio[0]), bare(ratio[1])
    if (top.op, bottom.op) != (ops.subtract, ops.add) or set(top.args) != set(bottom.args):
        return None
    up, down = (_argument(arg, exp) for arg in top.args)
    if up and _argument(down, ops.negative) is up:
        return make(tanh, up)
    for two, half in (up.args, up.args[::-1]) if up and up.op is ops.multiply else ():
        if two.number == 2 and top.args[1].number == 1:
            return make(tanh, half)
    return None


def spot_softmax(term: Term) -> Term | None:
    """`exp(u) / Σ exp(u)`."""
    if not (ratio := _ratio(term)) or not (scores := _argument(ratio[0], exp)):
        return None
    total = _unshaped(bare(ratio[1]))
    if (
        _argument(_argument(total, reductions.total), exp) is not scores
        or scores.dtype != term.dtype
    ):
        return None
    axes = bare(total).settings["axis"]
    kept = tuple(1 if i in axes else n for i, n in enumerate(scores.shape))
    if _padded(ratio[1], len(kept)) != kept:  # a sum that is broadcast along the wrong axis
        return None
    return make(activations.softmax, scores, settings={"axis": axes})


def drop_shift(term: Term) -> Term | None:
    """`softmax(u - c)` is `softmax(u)`, where `c` is the same for all that compete."""
    if term.op is not activations.softmax or bare(term.args[0]).op is not ops.subtract:
        return None
    scores, shift = bare(term.args[0]).args
    lengths = _padded(shift, len(term.shape))
    is_same = (scores.shape, scores.dtype) == (term.shape, term.dtype)
    if is_same and all(lengths[i] == 1 for i in term.settings["axis"]):
        return make(term.op, scores, settings=term.settings)
    return None


def drop_zero(term: Term) -> Term | None:
    """`0 + x`, which Python's `sum` starts with, is `x`."""
    return term.args[1] if term.op is ops.add and term.args[0].number == 0 else None


def _padded(term: Term, ndim: int) -> tuple[int, ...]:
    return (1,) * (ndim - len(term.shape)) + term.shape


# Numbers and shapes


def _is_reshape(term: Term) -> bool:
    if term.op is indexing.getitem:
        return all(part in (None, Ellipsis, _ALL) for part in term.settings["key"])
    return term.op is shapes.reshape


def _unshaped(term: Term) -> Term:
    return term.args[0] if _is_reshape(term) else term


def fold_numbers(term: Term) -> Term | None:
    """Rearranging or adding up equal numbers gives a number."""
    if len(term.args) != 1 or (value := term.args[0].number) is None:
        return None
    if term.op is reductions.total:
        count = term.args[0].sample.size // max(term.sample.size, 1)
        return filled(exact(value * count), term.shape, term.dtype)
    is_moved = term.op in (shapes.reshape, shapes.transpose, indexing.getitem)
    is_cast = term.op is ops.astype and term.dtype.kind == "f"
    return term.args[0] if is_moved or is_cast else None


def drop_reshape(term: Term) -> Term | None:
    """Two reshapes are one, and one that only puts axes in front is a broadcast."""
    if not _is_reshape(term):
        return None
    source = _unshaped(term.args[0])
    if _padded(source, len(term.shape)) == term.shape:
        return source
    if source is term.args[0]:
        return None
    return make(shapes.reshape, source, settings={"shape": term.shape})


def pull_out_numbers(term: Term) -> Term | None:
    """`Σ 2x = 2 Σ x` and `A (2B) = 2 (A B)`."""
    if term.op not in (reductions.total, *MATMULS) or term.dtype.kind != "f":
        return None
    coefficient: Number = ONE
    args = []
    for arg in term.args:
        factor, powers = as_product(arg)
        is_scaled = factor != 1 and arg.dtype.kind == "f"
        args.append(fit(from_product((ONE, powers), arg), arg) if is_scaled else arg)
        coefficient = exact(coefficient * factor) if is_scaled else coefficient
    if tuple(args) == term.args:
        return None
    return from_product((coefficient, {make(term.op, *args, settings=term.settings): 1}), term)


def sum_rows(term: Term, sums_to_one: Callable[[Term, Axes], bool] | None = None) -> Term | None:
    """`Σ 2t = 2`, where `t` is one-hot or is otherwise known to sum to 1."""
    if term.op is not reductions.total:
        return None
    (coefficient, powers), axes = as_product(term.args[0]), term.settings["axis"]
    if list(powers.values()) != [1] or (rows := next(iter(powers))).shape != term.args[0].shape:
        return None
    is_one_hot = bare(rows).op is losses.one_hot and axes == (len(rows.shape) - 1,)
    if is_one_hot or (sums_to_one and sums_to_one(rows, axes)):
        return filled(coefficient, term.shape, term.dtype)
    return None


def pick_entry(term: Term) -> Term | None:
    """`a[2:3]` as a number is `a[2]`."""
    if term.op is not shapes.reshape or term.shape or term.args[0].op is not indexing.getitem:
        return None
    (vector, *_), key = term.args[0].args, term.args[0].settings["key"]
    if len(vector.shape) != 1 or len(key) != 1 or not isinstance(key[0], slice):
        return None
    return make(indexing.getitem, vector, settings={"key": (range(*vector.shape)[key[0]][0],)})


def undo_log_softmax(term: Term) -> Term | None:
    """`exp(log_softmax(u))` is `softmax(u)`."""
    if scores := _argument(_argument(term, exp), activations.log_softmax):
        return make(activations.softmax, scores, settings=bare(term.args[0]).settings)
    return None


# Matrices


def _swap(ndim: int) -> tuple[int, ...]:
    return (*range(ndim - 2), ndim - 1, ndim - 2)


def is_transposed(term: Term) -> bool:
    """Whether it is a matrix, or a stack of them, with rows and columns exchanged."""
    return term.op is shapes.transpose and term.settings["axes"] == _swap(len(term.shape))


def transposed(matrix: Term) -> Term:
    if is_transposed(matrix):
        return matrix.args[0]
    return make(shapes.transpose, matrix, settings={"axes": _swap(len(matrix.shape))})


def push_transpose(term: Term) -> Term | None:
    """`(Aᵀ)ᵀ = A`, `(A B)ᵀ = Bᵀ Aᵀ` and `(a bᵀ)ᵀ = b aᵀ`."""
    if not is_transposed(term):
        return None
    inner = term.args[0]
    if inner.op is OUTER:
        return make(OUTER, *inner.args[::-1])
    if inner.op in MATMULS and all(len(arg.shape) >= 2 for arg in inner.args):
        return make(inner.op, *map(transposed, inner.args[::-1]))
    return transposed(inner)


def keep_batch_axes(term: Term) -> Term | None:
    """Rows need not be stacked into one matrix, and parted again, to be multiplied."""
    if term.op is not shapes.reshape or term.args[0].op not in MATMULS:
        return None
    product = term.args[0]
    rows, matrix = _unshaped(product.args[0]), product.args[1]
    if len(matrix.shape) != 2 or len(term.shape) <= 2:
        return None
    is_stacked = (rows.shape, term.shape[-1]) == (
        (*term.shape[:-1], matrix.shape[0]),
        matrix.shape[1],
    )
    return make(product.op, rows, matrix) if is_stacked and product.op else None


def _vector(term: Term, axis: int) -> Term | None:
    """The vector that `term` holds as a column (for axis 0) or as a row (for axis 1)."""
    if is_transposed(term):
        return _vector(term.args[0], 1 - axis)
    if len(term.shape) == 1:
        return term if axis == 1 else None
    source = term.args[0] if term.op is shapes.broadcast_to else _unshaped(term)
    is_vector = len(term.shape) == 2 and term.shape[1 - axis] == 1
    return source if is_vector and source.shape == (term.shape[axis],) else None


def spot_outer(term: Term) -> Term | None:
    """A column times a row is `a bᵀ`."""
    if term.op in (*MULTIPLIES, *MATMULS) and len(term.shape) == 2:
        column, row = _vector(term.args[0], 0), _vector(term.args[1], 1)
        if column and row and term.shape == column.shape + row.shape:
            return make(OUTER, column, row)
    return None


def spot_matrix_times_vector(term: Term) -> Term | None:
    """`Σ₀ (a as a column) ⊙ B`, and `(a as a row) B` as a vector, are both `Bᵀ a`."""
    if len(term.shape) != 1 or not term.args or len(term.args[0].args) != 2:
        return None
    product = term.args[0]
    (left, matrix), vector = product.args, None
    if term.op is reductions.total and term.settings["axis"] == (0,) and product.op in MULTIPLIES:
        vector = _vector(left, 0) if matrix.shape == product.shape else None
    elif _is_reshape(term) and product.op in MATMULS:
        vector = _vector(left, 1)
    if vector and len(matrix.shape) == 2 and matrix.shape[:1] == vector.shape:
        return make(DOT, transposed(matrix), vector)
    return None


def drop_unit_matrix(term: Term) -> Term | None:
    """A 1×1 matrix of a number scales the other matrix."""
    for unit, other in (term.args, term.args[::-1]) if term.op in MATMULS else ():
        if unit.number is not None and unit.shape == (1, 1) and other.shape == term.shape:
            return make(ops.absorbing_multiply, unit, other)
    return None


def push_slice(term: Term) -> Term | None:
    """`(Aᵀ b)[1:] = A[:, 1:]ᵀ b`."""
    if term.op is not indexing.getitem or term.args[0].op not in MATMULS:
        return None
    (left, right), key = term.args[0].args, term.settings["key"]
    is_slice = len(key) == 1 and isinstance(key[0], slice)
    if not is_slice or len(left.shape) != 2 or len(right.shape) > 2:
        return None
    rows = key[0]
    if rows.step is None and rows.stop == left.shape[0]:
        rows = slice(rows.start, None)
    columns = make(indexing.getitem, transposed(left), settings={"key": (_ALL, rows)})
    return make(term.args[0].op, transposed(columns), right)


FORWARD: tuple[Rewrite, ...] = (spot_sigmoid, spot_tanh, spot_softmax, drop_shift, drop_zero)
BACKWARD: tuple[Rewrite, ...] = (
    fold_numbers,
    spot_outer,
    spot_matrix_times_vector,
    drop_reshape,
    push_transpose,
    keep_batch_axes,
    push_slice,
    drop_unit_matrix,
    undo_log_softmax,
    sum_rows,
    pick_entry,
    pull_out_numbers,
    gather,
    cancel,
)
