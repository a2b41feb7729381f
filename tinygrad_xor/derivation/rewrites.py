"""Identities that bring a formula to the form in which a textbook has it.

Each takes a term and gives an equal one, or None where it does not apply.
"""

from collections.abc import Callable, Sequence

from ..ops import Op, activations, indexing, linalg, losses, reductions, shapes
from ..ops import arithmetic as ops
from ..ops.reductions import Axes
from ..ops.transcendental import exp
from .algebra import MULTIPLIES, ONE, as_product, cancel, from_product, gather
from .sizes import added_up, exact
from .terms import DOT, OUTER, Number, Term, bare, filled, fit, make

type Rewrite = Callable[[Term], Term | None]
MATMULS = (linalg.matmul, linalg.times_matrix, DOT)
_ALL = slice(None)


def rewrite(term: Term, rewrites: Sequence[Rewrite]) -> Term:
    for identity in rewrites:
        if (equal := identity(term)) is not None:
            term = fit(equal, term)
    return term


def argument(term: Term | None, op: Op) -> Term | None:
    return bare(term).args[0] if term is not None and bare(term).op is op else None


def padded(term: Term, ndim: int) -> tuple[int, ...]:
    return (1,) * (ndim - len(term.shape)) + term.shape


def stray_sum(arg: Term, result: Term, reach: int = 4) -> Term | None:
    """The reduction behind an operand, if broadcasting moves its axes for want of `keepdims`."""
    arg = bare(arg)
    if not 0 < len(arg.shape) < len(result.shape) or not arg.op or not reach:
        return None
    if arg.op.elementwise:
        return next(filter(None, (stray_sum(x, result, reach - 1) for x in arg.args)), None)
    axes = arg.settings["axis"] if arg.settings.get("keepdims") is False else ()
    is_lined_up = tuple(axes) == tuple(range(len(axes)))
    return None if is_lined_up or len(arg.args[0].shape) != len(result.shape) else arg


# Numbers and shapes


def is_reshape(term: Term) -> bool:
    if term.op is indexing.getitem:
        return _keeps_all(term.settings["key"])
    return term.op is shapes.reshape


def _keeps_all(key: indexing.Key) -> bool:
    return all(part in (None, Ellipsis, _ALL) for part in key)


def unshaped(term: Term) -> Term:
    return term.args[0] if is_reshape(term) else term


def fold_numbers(term: Term) -> Term | None:
    """Rearranging or adding up equal numbers gives a number."""
    if len(term.args) != 1 or (value := term.args[0].number) is None:
        return None
    if term.op is reductions.total:
        count = term.args[0].sample.size // max(term.sample.size, 1)
        return filled(added_up(value, count), term.shape, term.dtype)
    is_moved = term.op in (shapes.reshape, shapes.transpose, indexing.getitem)
    is_cast = term.op is ops.astype and term.dtype.kind == "f"
    return term.args[0] if is_moved or is_cast else None


def drop_reshape(term: Term) -> Term | None:
    """Two reshapes are one, and one that only puts axes in front is a broadcast."""
    if not is_reshape(term):
        return None
    source = unshaped(term.args[0])
    if source.op is shapes.broadcast_to and not source.args[0].shape:
        return source.args[0]
    if padded(source, len(term.shape)) == term.shape:
        return source
    if source is term.args[0]:
        return None
    return make(shapes.reshape, source, settings={"shape": term.shape})


def unscatter(term: Term) -> Term | None:
    """The gradient of an index that only adds axes is a reshape."""
    if term.op is not indexing.scatter_add or not _keeps_all(term.settings["key"]):
        return None
    if term.args[0].sample.size != term.sample.size:
        return None
    return make(shapes.reshape, term.args[0], settings={"shape": term.shape})


def join_sums(term: Term) -> Term | None:
    """A sum of sums is one sum, and so is a sum that is reshaped to drop or keep axes."""
    is_sum = term.op is reductions.total
    if not (is_sum or is_reshape(term)) or (inner := term.args[0]).op is not reductions.total:
        return None
    x, done = inner.args[0], inner.settings["axis"]
    left = [i for i in range(len(x.shape)) if inner.settings["keepdims"] or i not in done]
    axes = {*done, *(left[i] for i in term.settings["axis"])} if is_sum else {*done}
    ones = {i for i, n in enumerate(x.shape) if n == 1}
    for summed, keepdims in ((axes, False), (axes, True), (axes | ones, False)):
        shape = tuple(
            1 if i in summed else n for i, n in enumerate(x.shape) if keepdims or i not in summed
        )
        if shape == term.shape:
            settings = {"axis": tuple(sorted(summed)), "keepdims": keepdims}
            return make(reductions.total, x, settings=settings)
    return None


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
    if scores := argument(argument(term, exp), activations.log_softmax):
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
    rows, matrix = unshaped(product.args[0]), product.args[1]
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
    source = term.args[0] if term.op is shapes.broadcast_to else unshaped(term)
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
    elif is_reshape(term) and product.op in MATMULS:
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


BACKWARD: tuple[Rewrite, ...] = (
    unscatter,
    fold_numbers,
    spot_outer,
    spot_matrix_times_vector,
    drop_reshape,
    join_sums,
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
