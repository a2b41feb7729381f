"""Turns a lowered program into a list of kernels on views."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ...ops import Shape, indexing, linalg, shapes
from ...ops.arithmetic import identity
from ..numpy_backend import Binding
from ..program import Instruction, Program, Var
from .elementwise import is_native, operand_types
from .fusion import FOLDS, Group, fuse
from .kernels import Callout, Kernel, Loop, Product, Transpose
from .lowering import gather, scatter, uniform_value
from .target import Target
from .views import Buffer, View

_VIEWS = (shapes.transpose, shapes.broadcast_to, shapes.windows)
_BLAS_WORK = 1 << 27  # from this many multiplications on, NumPy's BLAS is the faster


class Schedule:
    def __init__(self, program: Program, binding: Binding, target: Target) -> None:
        self.kernels: list[Kernel] = []
        self.constants = bytearray()  # the array after the run's own
        self.arrays: dict[int, Buffer] = {}
        self._target = target
        self._pool = len({*binding.inputs, *binding.outputs})
        self._copies: dict[tuple[View, tuple[int, ...]], View] = {}
        self._views = {
            var: self._array(var, i) for var, i in zip(program.inputs, binding.inputs, strict=True)
        }
        for group in fuse(program):
            if group.shape is None:
                self._single(group.instructions[0])
            else:
                self._loop(group, group.shape)

        # State is replaced only now, once nothing can fail and nothing else needs its old numbers.
        targets = [
            self._array(var, i) for var, i in zip(program.outputs, binding.outputs, strict=True)
        ]
        replaced = {target.buffer for target in targets}
        sources = [self._view(var) for var in program.outputs]
        sources = [self._dense(view) if view.buffer in replaced else view for view in sources]
        self.first_commit = len(self.kernels)
        for source, target_view in zip(sources, targets, strict=True):
            self._copy(source, target_view)

    def _array(self, var: Var, position: int) -> View:
        nbytes = math.prod(var.shape) * var.dtype.itemsize
        return View.whole(
            var.shape, var.dtype, self.arrays.setdefault(position, Buffer(nbytes, position))
        )

    def _view(self, var: Var) -> View:
        if var not in self._views:
            assert var.constant is not None
            value = uniform_value(var.constant)
            data = var.constant if value is None else np.asarray(value)
            self.constants += bytes(-len(self.constants) % (64 if data.ndim else 16))
            buffer = Buffer(data.nbytes, self._pool, len(self.constants))
            self.constants += data.tobytes()
            self._views[var] = View.whole(data.shape, var.dtype, buffer).broadcast(var.shape)
        return self._views[var]

    def _add(self, kernel: Kernel) -> None:
        if isinstance(kernel, Callout) or kernel.work:
            self.kernels.append(kernel)

    def _copy(self, source: View, out: View, **how: Any) -> None:
        var, across = Var(source.shape, source.dtype), _across(source, out.order())
        if across and not how and source.dtype == out.dtype and out.strides[across[-1]] == 1:
            self._add(Transpose(source.permuted(across), out.permuted(across)))
        elif is_native(source.dtype) and is_native(out.dtype):
            self._add(Loop(out.shape, {var: source}, stores=[(var, out)], **how))
        else:
            self._add(Callout(Instruction(identity, (var,), {}, var), {var: source}, out))

    def _dense(self, view: View, order: list[int] | None = None) -> View:
        key = view, tuple(order or ())
        if key not in self._copies:
            self._copies[key] = View.whole(view.shape, view.dtype, order=order)
            self._copy(view, self._copies[key])
        return self._copies[key]

    def _new(self, var: Var, order: list[int] | None = None) -> View:
        self._views[var] = View.whole(var.shape, var.dtype, order=order)
        return self._views[var]

    def _zeros(self, var: Var, order: list[int] | None = None) -> View:
        out, zero = self._new(var, order), Var((), var.dtype, np.zeros((), var.dtype))
        row = View.whole((out.size,), var.dtype, out.buffer)
        self._add(Loop(row.shape, stores=[(zero, row)]))
        return out

    def _loop(self, group: Group, shape: Shape) -> None:
        loop = Loop(shape, instructions=[_typed(step) for step in group.instructions])
        made = {step.out for step in loop.instructions}
        for var in (var for step in loop.instructions for var in step.reads):
            if var not in made and not _is_immediate(var):
                loop.loads[var] = self._view(var).broadcast(shape)
        order = _common_order(list(loop.loads.values()), len(shape))
        for var, view in loop.loads.items():
            if view.is_full and _across(view, order):
                loop.loads[var] = self._dense(view, order)

        fold = loop.instructions.pop() if loop.instructions[-1].op in FOLDS else None
        for var in (step.out for step in loop.instructions if step.out in group.kept):
            loop.stores.append((var, self._new(var, order)))
        if fold:
            loop.fold, loop.folded = fold.op, fold.settings["axis"]
            kept = tuple(1 if i in loop.folded else n for i, n in enumerate(shape))
            out = View.whole(kept, fold.out.dtype, order=order)
            loop.stores.append((fold.reads[0], out.broadcast(shape)))
            self._views[fold.out] = self._reshaped(out, fold.out.shape)
        self._add(loop)

    def _single(self, instruction: Instruction) -> None:
        op, settings, var = instruction.op, instruction.settings, instruction.out
        views = [self._view(arg) for arg in instruction.reads]
        dtypes = [var.dtype, *(view.dtype for view in views)]
        if not math.prod(var.shape) and not op.may_refuse:
            self._new(var)
        elif op in _VIEWS:
            self._views[var] = views[0].through(lambda x: op.forward(x, **settings))
        elif op is shapes.reshape:
            self._views[var] = self._reshaped(views[0], var.shape)
        elif op is indexing.getitem and len(views) == 1:
            self._views[var] = _sliced(views[0], settings["key"])
        elif op is gather:
            source, serial = _indexed(views[0], views[1:], var.shape)
            self._copy(source, self._new(var), serial=serial)
        elif op is scatter:
            out, serial = _indexed(self._zeros(var), views[1:], views[0].shape)
            self._copy(views[0], out, adds=True, serial=serial)
        elif len(views) < len(instruction.args) or not all(map(is_native, dtypes)):
            self._callout(instruction)
        elif op is indexing.scatter_add and len(views) == 1:
            order = views[0].order() if len(views[0].shape) == len(var.shape) else None
            inner = _sliced(self._zeros(var, order), settings["key"])
            self._copy(views[0].broadcast(inner.shape), inner)
        elif op is shapes.overlap_add:
            self._overlap_add(views[0], var, settings["stride"])
        elif op is shapes.concatenate:
            self._concatenate(views, var, settings["axis"])
        elif op in (linalg.matmul, linalg.times_matrix) and var.dtype.kind == "f":
            self._product(instruction, *views)
        else:
            self._callout(instruction)

    def _overlap_add(self, patches: View, var: Var, stride: Shape) -> None:
        size, ndim = patches.shape[-2:], len(var.shape)
        out = self._zeros(var, [axis for axis in patches.order() if axis < ndim])
        places = out.through(lambda x: shapes.windows(x, size=size, stride=stride))
        if size[0] <= stride[0] and size[1] <= stride[1]:  # they do not overlap after all
            self._copy(patches, places)
        else:
            self._copy(patches, places, adds=True, serial=(ndim, ndim + 1))

    def _reshaped(self, view: View, shape: Shape) -> View:
        try:
            return view.through(lambda x: np.reshape(x, shape, copy=False))
        except ValueError:  # no strides can walk it in that order
            return View.whole(shape, view.dtype, self._dense(view).buffer)

    def _concatenate(self, pieces: list[View], var: Var, axis: int) -> None:
        out, start = self._new(var), 0
        for piece in pieces:
            self._copy(piece, replace(out, shape=piece.shape, offset=start * out.strides[axis]))
            start += piece.shape[axis]

    def _product(self, instruction: Instruction, a: View, b: View) -> None:
        var = instruction.out
        (*batch, rows, columns), depth = var.shape, a.shape[-1]
        if not 0 < rows * columns * depth < _BLAS_WORK:
            return self._callout(instruction)
        lanes = self._target.lanes(var.dtype)

        def cost(right: View, height: int) -> float:  # in multiply-adds of whole vectors
            packing = 0 if right.strides[-1] == 1 else right.size
            return math.prod(batch) * height * depth * -(-right.shape[-1] // lanes) + packing

        # Vectors run along the rows of the right operand. (Bᵀ Aᵀ)ᵀ may fill them better.
        is_swapped = cost(a.mT, columns) + math.prod(var.shape) < cost(b, rows)
        a, b = (b.mT, a.mT) if is_swapped else (a, b)
        b = b if b.strides[-1] == 1 else self._dense(b)
        out = View.whole((*batch, a.shape[-2], b.shape[-1]), var.dtype)
        a, b = (x.broadcast((*batch, *x.shape[-2:])) for x in (a, b))
        self._add(Product(a, b, out, may_stop=instruction.op is linalg.times_matrix))
        self._views[var] = out.mT if is_swapped else out

    def _callout(self, instruction: Instruction) -> None:
        args = {var: self._view(var) for var in instruction.reads}
        self._add(Callout(instruction, args, self._new(instruction.out)))


def _common_order(views: list[View], ndim: int) -> list[int]:
    """Results are laid out as most operands are, so that a transposed one is not turned back."""
    full = [view for view in views if view.is_full]
    orders = [view.order() for view in full]
    common = max(orders, key=orders.count, default=list(range(ndim)))
    if any(view.buffer.array is not None and view.order() != common for view in full):
        return list(range(ndim))  # as state is, which may then be updated in place
    return common


def _across(view: View, order: list[int]) -> list[int] | None:
    """If reading `view` in this order goes across its rows: the order for a `Transpose`."""
    if view.size < 128 or view.indices or view.dtype not in (np.float32, np.float64):
        return None
    *outer, last = order
    rows = [i for i in outer if view.strides[i] == 1 and view.shape[i] >= 4]
    if not rows or view.shape[last] < 4 or abs(view.strides[last]) < 4:
        return None
    return [*(i for i in outer if i != rows[0]), rows[0], last]


def _sliced(view: View, key: indexing.Key) -> View:
    # With an ellipsis, NumPy gives a view even of a single entry, rather than read it.
    return view.through(lambda x: x[key if Ellipsis in key else (*key, Ellipsis)])


def _indexed(table: View, indices: list[View], shape: Shape) -> tuple[View, tuple[int, ...]]:
    """`table[indices]` as a view of `shape`, and the axes along which the indices vary."""
    rest = table.strides[len(indices) :]
    lead = shape[: len(shape) - len(rest)]
    spread = [
        replace(v, shape=shape, strides=v.broadcast(lead).strides + (0,) * len(rest))
        for v in indices
    ]
    pairs = tuple(zip(spread, table.strides, strict=False))
    strides = (0,) * len(lead) + rest
    return replace(table, shape=shape, strides=strides, indices=pairs), tuple(range(len(lead)))


def _typed(instruction: Instruction) -> Instruction:
    """The same, with Python's numbers made constants of the dtype that NumPy would give them."""
    if instruction.op in FOLDS:
        return instruction
    pairs = zip(instruction.args, operand_types(instruction) or (), strict=True)
    with np.errstate(over="ignore"):
        args = [x if isinstance(x, Var) else Var((), t, np.array(x, t)) for x, t in pairs]
    return replace(instruction, args=tuple(args))


def _is_immediate(var: Var) -> bool:
    """Round numbers go in the code. Others are data, so that one code serves any setting."""
    value = None if var.constant is None else uniform_value(var.constant)
    return value is not None and (var.dtype.kind != "f" or value in (-2, -1, -0.5, 0, 0.5, 1, 2))
