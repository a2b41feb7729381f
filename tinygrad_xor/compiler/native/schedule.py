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
BLAS_WORK = 1 << 27  # from this many multiplications on, NumPy's BLAS is the faster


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
        across = (
            self._across(source, out.order()) if not how and source.dtype == out.dtype else None
        )
        if across and out.strides[across[-1]] == 1:
            self._add(Transpose(source.permuted(across), out.permuted(across)))
        elif is_native(source.dtype) and is_native(out.dtype):
            var = Var(source.shape, source.dtype)
            self._add(Loop(out.shape, {var: source}, stores=[(var, out)], **how))
        else:
            var = Var(source.shape, source.dtype)
            self._add(Callout(Instruction(identity, (var,), {}, var), {var: source}, out))

    def _across(self, view: View, order: list[int]) -> list[int] | None:
        """If reading `view` in this order goes across its rows: the order for a `Transpose`."""
        if (
            len(order) < 2
            or view.indices
            or view.size < 128
            or view.dtype not in (np.float32, np.float64)
        ):
            return None
        last = order[-1]
        rows = [i for i in order[:-1] if view.strides[i] == 1 and view.shape[i] >= 4]
        if not rows or view.shape[last] < 4 or abs(view.strides[last]) < 4:
            return None
        return [*(i for i in order[:-1] if i != rows[0]), rows[0], last]

    def _dense(self, view: View, order: list[int] | None = None) -> View:
        key = view, tuple(order or ())
        if key not in self._copies:
            self._copies[key] = View.whole(view.shape, view.dtype, order=order)
            self._copy(view, self._copies[key])
        return self._copies[key]

    def _zeros(self, var: Var, order: list[int] | None = None) -> View:
        out = self._views[var] = View.whole(var.shape, var.dtype, order=order)
        zero = Var((), var.dtype, np.zeros((), var.dtype))
        self._add(
            Loop((out.size,), stores=[(zero, View.whole((out.size,), var.dtype, out.buffer))])
        )
        return out

    def _loop(self, group: Group, shape: Shape) -> None:
        loop, made = Loop(shape), {instruction.out for instruction in group.instructions}
        for instruction in group.instructions:
            types = (
                [instruction.reads[0].dtype]
                if instruction.op in FOLDS
                else operand_types(instruction)
            )
            args = tuple(
                _as_var(arg, dtype)
                for arg, dtype in zip(instruction.args, types or (), strict=True)
            )
            loop.instructions.append(replace(instruction, args=args))
            for var in (var for var in args if var not in made and not _is_immediate(var)):
                loop.loads[var] = self._view(var).broadcast(shape)

        # Results are laid out as the operands are, so that a transposed operand is not turned back.
        full = [
            view
            for view in loop.loads.values()
            if all(s or n == 1 for n, s in zip(shape, view.strides, strict=True))
        ]
        orders = [view.order() for view in full]
        order = max(orders, key=orders.count) if orders else list(range(len(shape)))
        order = (
            list(range(len(shape)))
            if any(view.buffer.array is not None and view.order() != order for view in full)
            else order
        )
        for var, view in loop.loads.items():
            if view in full and self._across(view, order):
                loop.loads[var] = self._dense(view, order)

        last = loop.instructions[-1]
        for var in (i.out for i in loop.instructions if i.out in group.kept and i.op not in FOLDS):
            self._views[var] = View.whole(shape, var.dtype, order=order)
            loop.stores.append((var, self._views[var]))
        if last.op in FOLDS:
            loop.fold, loop.folded = loop.instructions.pop().op, last.settings["axis"]
            kept = tuple(1 if i in loop.folded else n for i, n in enumerate(shape))
            out = View.whole(kept, last.out.dtype, order=order)
            loop.stores.append((last.reads[0], out.broadcast(shape)))
            self._views[last.out] = (
                out if last.out.shape == kept else out.through(lambda x: x.squeeze(loop.folded))
            )
        self._add(loop)

    def _single(self, instruction: Instruction) -> None:
        op, settings, var = instruction.op, instruction.settings, instruction.out
        views = [self._view(arg) for arg in instruction.reads]
        is_plain = len(views) == len(instruction.args) and all(
            is_native(v.dtype) for v in [*views, var]
        )
        if not math.prod(var.shape) and not op.may_refuse:
            self._views[var] = View.whole(var.shape, var.dtype)
        elif op in _VIEWS:
            self._views[var] = views[0].through(lambda x: op.forward(x, **settings))
        elif op is shapes.reshape:
            self._views[var] = self._reshaped(views[0], var.shape)
        elif op is indexing.getitem and len(views) == 1:
            self._views[var] = _sliced(views[0], settings["key"])
        elif not is_plain:
            self._callout(instruction)
        elif op is indexing.scatter_add and len(views) == 1:
            order = views[0].order() if len(views[0].shape) == len(var.shape) else None
            inner = _sliced(self._zeros(var, order), settings["key"])
            self._copy(views[0].broadcast(inner.shape), inner)
        elif op is shapes.overlap_add:
            size, stride, ndim = views[0].shape[-2:], settings["stride"], len(views[0].shape)
            order = [axis for axis in views[0].order() if axis < ndim - 2]
            patches = self._zeros(var, order).through(
                lambda x: shapes.windows(x, size=size, stride=stride)
            )
            apart = all(n <= step for n, step in zip(size, stride, strict=True))
            self._copy(
                views[0], patches, adds=not apart, serial=() if apart else (ndim - 2, ndim - 1)
            )
        elif op is shapes.concatenate:
            self._concatenate(views, var, settings["axis"])
        elif op is gather:
            self._views[var] = View.whole(var.shape, var.dtype)
            source, serial = _indexed(views[0], views[1:], var.shape)
            self._copy(source, self._views[var], serial=serial)
        elif op is scatter:
            out, serial = _indexed(self._zeros(var), views[1:], views[0].shape)
            self._copy(views[0], out, adds=True, serial=serial)
        elif op in (linalg.matmul, linalg.times_matrix) and var.dtype.kind == "f":
            self._product(instruction, *views)
        else:
            self._callout(instruction)

    def _reshaped(self, view: View, shape: Shape) -> View:
        try:
            return view.through(lambda x: np.reshape(x, shape, copy=False))
        except ValueError:  # no strides can walk it in that order
            return View.whole(shape, view.dtype, self._dense(view).buffer)

    def _concatenate(self, pieces: list[View], var: Var, axis: int) -> None:
        out, start = View.whole(var.shape, var.dtype), 0
        for piece in pieces:
            self._copy(piece, replace(out, shape=piece.shape, offset=start * out.strides[axis]))
            start += piece.shape[axis]
        self._views[var] = out

    def _product(self, instruction: Instruction, a: View, b: View) -> None:
        var = instruction.out
        (*batch, rows, columns), depth = var.shape, a.shape[-1]
        if not 0 < rows * columns * depth < BLAS_WORK:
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
        out = self._views[instruction.out] = View.whole(
            instruction.out.shape, instruction.out.dtype
        )
        self._add(Callout(instruction, {var: self._view(var) for var in instruction.reads}, out))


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
    return replace(table, shape=shape, strides=(0,) * len(lead) + rest, indices=pairs), tuple(
        range(len(lead))
    )


def _as_var(arg: Any, dtype: np.dtype) -> Var:
    if isinstance(arg, Var):
        return arg
    with np.errstate(over="ignore"):
        return Var((), dtype, np.array(arg, dtype))


def _is_immediate(var: Var) -> bool:
    """Round numbers go in the code. Others are data, so that one code serves any setting."""
    value = None if var.constant is None else uniform_value(var.constant)
    return value is not None and (var.dtype.kind != "f" or value in (-2, -1, -0.5, 0, 0.5, 1, 2))
