"""Running a `Program` on many rows at once.

A value that differs from row to row has the rows on its *last* axis. Axes count from the front, so
most ops need no change, and in native code the rows fill the vector lanes however small each is.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..autograd import Tensor, as_tensor
from ..autograd.mode import current
from ..autograd.tensor import wrap
from ..ops import Op, Shape, arithmetic, indexing, linalg, reductions, shapes
from ..ops.indexing import OPERAND, Key
from ..ops.op import Primitive, expect_finite, quiet, require
from .loops import LOOP, PICK
from .program import Body, Instruction, Program, Var
from .staged import sample, stage

_ENTRIES_AT_ONCE = 2**23  # in all the steps of one batch
_FEW_PRODUCTS = 256  # in one row's product of matrices: up to here, the rows make better lanes


class Rows(NamedTuple):
    """A value for each row."""

    tensor: Any

    @property
    def shape(self) -> Shape:
        return self.tensor.shape[:-1]


def example(x: Any) -> Any:
    """The first row, to stage a function on."""
    if type(x) is Rows:
        return sample(x.tensor._value[..., 0], x.tensor.requires_grad)
    return sample(x._value, x.requires_grad)


def in_chunks(program: Program, varying: list[Var], count: int) -> list[range]:
    """The rows, in as few batches as bound the memory."""
    each = sum(math.prod(var.shape) for var in program.reached(varying))
    chunks = -(-count * max(each, 1) // _ENTRIES_AT_ONCE)
    most = -(-count // (8 * chunks)) * 8  # even shares, in whole vectors
    return [range(start, min(start + most, count)) for start in range(0, count, most)]


class Batch:
    """`count` rows. An op that has no rule here goes to `otherwise`."""

    def __init__(self, count: int, otherwise: Callable[..., Any]) -> None:
        self.count, self._otherwise = count, otherwise

    @quiet
    def evaluate(self, program: Program, inputs: Sequence[Any]) -> list[Any]:
        return program.evaluate(inputs, wrap, self._step)

    def whole(self, x: Any) -> Any:
        """`x` with an axis of rows, even if it is the same in all."""
        if type(x) is Rows:
            return x.tensor
        x = as_tensor(x)
        return shapes.broadcast_to(x[..., None], shape=(*x.shape, self.count))

    def _step(self, step: Instruction, operands: list[Any]) -> Any:
        op, settings = step.op, step.settings
        if any(isinstance(inner.op, Primitive) for inner in Program([], [step], []).all_steps()):
            # A rule that clips, say, must see each row's gradient and not their sum.
            operands = [Rows(self.whole(x)) if _is_trained(x) else x for x in operands]
        if op is PICK or Rows not in map(type, operands):
            return step.run(operands)
        if step.body:
            return self._loop(step.body, operands)
        if isinstance(op, Primitive):
            return Rows(self._otherwise(self, step, operands))
        if op.elementwise:
            return Rows(op(*map(_broadcasting, operands), **settings))
        if op is require:
            return Rows(op(self.whole(operands[0]), _broadcasting(operands[1]), **settings))
        if "axis" in settings or op is expect_finite:
            return Rows(op(*map(self.whole, operands), **settings))
        if op.on_stacks:
            return Rows(_on_stacks(op, *operands, **settings))
        if op in _RULES and (result := _RULES[op](self, step, *operands)) is not None:
            return Rows(result)
        if op.steps or op is linalg.linear or (op.composite and not op.rules):
            return self._opened(functools.partial(op.steps or op.forward, **settings), operands)
        return Rows(self._otherwise(self, step, operands))

    def _opened(self, function: Callable[..., Any], operands: list[Any]) -> Any:
        """A composite op whose steps have its own derivative."""
        staged = stage(lambda *args: [function(*args)], list(map(example, operands)))
        return self.evaluate(staged.program, operands + staged.captured)[0]

    def _loop(self, body: Body, operands: list[Any]) -> tuple[Any, ...]:
        varying = body.reached([type(x) is Rows for x in operands])
        takes, gives = (
            [var in varying for var in side] for side in (body.program.inputs, body.program.outputs)
        )
        gives[: body.carried] = takes[: body.carried]

        def turn(*args: Tensor) -> list[Tensor]:
            results = self.evaluate(body.program, _marked(args, takes))
            return [self.whole(y) if flag else y for y, flag in zip(results, gives, strict=True)]

        tensors = [self.whole(x) if flag else x for x, flag in zip(operands, takes, strict=True)]
        carries, scanned, fixed = body.parts([x._value for x in tensors])
        arrays = carries + [x[-body.reverse, ...] for x in scanned] + fixed
        flows = body.reached([x.requires_grad for x in tensors], by_gradient=True)
        pairs = zip(arrays, body.program.inputs, strict=True)
        staged = stage(turn, [sample(x, var in flows) for x, var in pairs])
        wide = replace(body, program=staged.program)
        return tuple(_marked(LOOP(*tensors, *staged.captured, body=wide), gives))


def _is_trained(x: Any) -> bool:
    return isinstance(x, Tensor) and x.requires_grad and current().grad


def _marked(tensors: Sequence[Any], flags: Sequence[bool]) -> list[Any]:
    return [Rows(x) if flag else x for x, flag in zip(tensors, flags, strict=True)]


def _broadcasting(x: Any) -> Any:
    return x.tensor if type(x) is Rows else x[..., None] if np.ndim(x) else x


def _on_stacks(op: Callable[..., Any], *operands: Any, **settings: Any) -> Tensor:
    """With the rows first, where NumPy takes them for one more axis of a stack of matrices."""
    ndim = max(len(x.shape) for x in operands)

    def first(x: Rows) -> Tensor:
        padded = x.tensor[(None,) * (ndim - len(x.shape))] if len(x.shape) < ndim else x.tensor
        return np.moveaxis(padded, -1, 0)  # type: ignore[return-value]

    out = op(*(first(x) if type(x) is Rows else x for x in operands), **settings)
    return np.moveaxis(out, 0, -1)  # type: ignore[return-value]


def _shaped(batch: Batch, step: Instruction, x: Rows) -> Tensor:
    return step.op(x.tensor, shape=(*step.out.shape, batch.count))


def _transpose(batch: Batch, step: Instruction, x: Rows) -> Tensor:
    return step.op(x.tensor, axes=(*step.settings["axes"], len(x.shape)))


def _overlap_add(batch: Batch, step: Instruction, x: Rows) -> Tensor:
    shape = batch.count, *step.out.shape
    return _on_stacks(step.op, x, stride=step.settings["stride"], shape=shape)


def _searchsorted(batch: Batch, step: Instruction, table: Any, x: Any) -> Tensor | None:
    return None if type(table) is Rows else step.op(table, x.tensor, **step.settings)


def _reshaped(x: Any, shape: Shape) -> Any:
    if shape == x.shape:
        return x
    return (
        Rows(x.tensor.reshape(*shape, x.tensor.shape[-1])) if type(x) is Rows else x.reshape(shape)
    )


def _product(batch: Batch, step: Instruction, a: Any, b: Any) -> Tensor:
    a = _reshaped(a, (1, *a.shape)) if len(a.shape) == 1 else a
    b = _reshaped(b, (*b.shape, 1)) if len(b.shape) == 1 else b
    out = Rows(_matrix_product(step.op, a, b, step.out.dtype))
    return _reshaped(out, step.out.shape).tensor


def _matrix_product(op: Op, a: Any, b: Any, dtype: np.dtype) -> Any:
    (height, depth), width = a.shape[-2:], b.shape[-1]
    multiply = arithmetic.multiply if op is linalg.matmul else arithmetic.absorbing_multiply
    if height * depth * width <= _FEW_PRODUCTS and dtype in (np.float32, np.float64):
        a = _reshaped(a, (*a.shape, 1))
        b = _reshaped(b, (*b.shape[:-2], 1, depth, width))
        return multiply(_broadcasting(a), _broadcasting(b)).sum(-3)
    if type(a) is not Rows:  # the rows are then just more columns of one product
        count = b.tensor.shape[-1]
        out = op(a, b.tensor.reshape(*b.shape[:-1], width * count))
        return out.reshape(*out.shape[:-1], width, count)
    if type(b) is not Rows:
        return _matrix_product(op, b.mT, Rows(a.tensor.swapaxes(-2, -3)), dtype).swapaxes(-2, -3)
    return _on_stacks(multiply if depth == 1 else op, a, b)


class _Index:
    """An index into one row, as an index into all of them."""

    def __init__(self, batch: Batch, key: Key, arrays: Sequence[Any], shape: Shape) -> None:
        self.varies = Rows in map(type, arrays)
        self.key, self.arrays = (*key, slice(None)) if Ellipsis in key else key, list(arrays)
        if not self.varies:
            return
        # The rows go first, with an index array of their own. NumPy then puts the axes of all the
        # index arrays first, where one row's may have stayed in their place.
        self.key = (OPERAND, *key)
        self.arrays = [np.arange(batch.count), *map(_broadcasting, arrays)]
        count = max(len(x.shape) for x in arrays)
        start = _start_of_arrays(key, len(shape))
        self._gathered, self._wanted = range(count + 1), [*range(start, start + count), -1]

    def table(self, x: Any) -> Any:
        return np.moveaxis(x, -1, 0) if self.varies else x

    def from_table(self, x: Any) -> Any:
        return np.moveaxis(x, 0, -1) if self.varies else x

    def picked(self, x: Any) -> Any:
        return np.moveaxis(x, self._wanted, self._gathered) if self.varies else x

    def from_picked(self, x: Any) -> Any:
        return np.moveaxis(x, self._gathered, self._wanted) if self.varies else x


def _start_of_arrays(key: Key, ndim: int) -> int:
    """Where NumPy puts the axes of an index's arrays: in their place if they stand together."""
    chosen = [i for i, part in enumerate(key) if part == OPERAND or type(part) is int]
    if chosen[-1] - chosen[0] >= len(chosen):
        return 0
    hidden = ndim - sum(part is not None and part is not Ellipsis for part in key)
    return sum(hidden if part is Ellipsis else 1 for part in key[: chosen[0]])


def _has_rule(arrays: Sequence[Any]) -> bool:
    """A mask beside an index that varies has none."""
    dtypes = [(x.tensor if type(x) is Rows else x).dtype for x in arrays]
    return Rows not in map(type, arrays) or bool not in dtypes


def _getitem(batch: Batch, step: Instruction, x: Any, *arrays: Any) -> Tensor | None:
    if not _has_rule(arrays):
        return None
    index = _Index(batch, step.settings["key"], arrays, x.shape)
    if type(x) is Rows:
        return index.from_picked(step.op(index.table(x.tensor), *index.arrays, key=index.key))
    # One table for all rows, so that its gradient is no larger than it.
    return index.from_picked(step.op(x[None], *index.arrays[1:], key=(0, *index.key[1:])))


def _scatter_add(batch: Batch, step: Instruction, values: Any, *arrays: Any) -> Tensor | None:
    if not _has_rule(arrays):
        return None
    shape = step.out.shape
    index = _Index(batch, step.settings["key"], arrays, shape)
    shape = (batch.count, *shape) if index.varies else (*shape, batch.count)
    values = index.picked(batch.whole(values))
    return index.from_table(step.op(values, *index.arrays, key=index.key, shape=shape))


def _setitem(batch: Batch, step: Instruction, x: Any, values: Any, *arrays: Any) -> Tensor | None:
    key, table = step.settings["key"], batch.whole(x)
    if key == (OPERAND,) and not _has_rule(arrays) and not getattr(values, "shape", ()):
        mask = _reshaped(arrays[0], arrays[0].shape + (1,) * (len(x.shape) - len(arrays[0].shape)))
        values = arithmetic.astype(as_tensor(_broadcasting(values)), dtype=table.dtype)
        return np.where(mask.tensor, values, table)  # type: ignore[return-value]
    if not _has_rule(arrays):
        return None
    index = _Index(batch, key, arrays, x.shape)
    firsts = tuple(example(as_tensor(a) if type(a) is not Rows else a)._value for a in arrays)
    shape = np.broadcast_to(False, x.shape)[indexing.fill_key(key, firsts)].shape
    values = Rows(batch.whole(values))
    values = _reshaped(values, values.shape[max(len(values.shape) - len(shape), 0) :])
    values = index.picked(shapes.broadcast_to(values.tensor, shape=(*shape, batch.count)))
    return index.from_table(step.op(index.table(table), values, *index.arrays, key=index.key))


_RULES: dict[Op, Callable[..., Tensor | None]] = {
    shapes.reshape: _shaped,
    shapes.broadcast_to: _shaped,
    shapes.transpose: _transpose,
    shapes.overlap_add: _overlap_add,
    reductions.searchsorted: _searchsorted,
    linalg.matmul: _product,
    linalg.times_matrix: _product,
    indexing.getitem: _getitem,
    indexing.scatter_add: _scatter_add,
    indexing.setitem: _setitem,
}
