"""Turns a lowered program into a list of kernels on views."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ...ops import Shape, indexing, linalg, shapes
from ...ops.arithmetic import identity
from ...staging.expansion import uniform_value
from ...staging.gathering import gather, scatter
from ...staging.loops import PICK
from ...staging.program import Body, Instruction, Program, Var
from ..numpy_backend import Binding
from .elementwise import is_native, operand_types
from .fusion import FOLDS, Cluster, fuse
from .kernels import Callout, Kernel, Loop, Product, Transpose
from .lowering import BLAS_WORK
from .memory import repeated, write_in_place
from .target import Target
from .views import Buffer, View

_TRANSPOSABLE = 128  # entries, below which layout hardly matters
# A large factorisation leaves BLAS's threads spinning, so ours would only fight them for the cores.
_BLAS_WORK_NEAR_LAPACK, _LARGE_MATRIX = 1 << 20, 128 * 128


class Scheduler:
    def __init__(self, program: Program, binding: Binding, target: Target) -> None:
        self.kernels: list[Kernel] = []
        self.constants = bytearray()  # the array after the run's own
        self.count = len({*binding.inputs, *binding.outputs})
        self._target, self._binding, self._depth = target, binding, 0
        is_near_lapack = any(map(_is_large_factorisation, program.all_steps()))
        self._blas_work = _BLAS_WORK_NEAR_LAPACK if is_near_lapack else BLAS_WORK
        self._arrays: dict[int, Buffer] = {}
        self._copies: dict[tuple[View, tuple[int, ...]], View] = {}
        self._tuples: dict[Var, list[View]] = {}
        self._vouched: set[Buffer] = set()  # all finite, or all true, or the step has stopped
        self._views = dict(
            zip(program.inputs, self._bound(program.inputs, binding.inputs), strict=True)
        )
        self._all(program)
        # State is replaced only now, once nothing can fail and nothing else needs its old numbers.
        targets = self._bound(program.outputs, binding.outputs)
        self._commit(list(map(self._view, program.outputs)), targets, self._barrier())
        self.run = repeated(self.kernels, 0, 0, carried=())

    def _bound(self, variables: list[Var], positions: tuple[int, ...]) -> list[View]:
        views = []
        for var, position in zip(variables, positions, strict=True):
            nbytes = math.prod(var.shape) * var.dtype.itemsize
            step = nbytes * (position in self._binding.stepping)
            buffer = self._arrays.setdefault(position, Buffer(nbytes, position, step=step))
            views.append(View.whole(var.shape, var.dtype, buffer))
        return views

    def _barrier(self) -> Callable[[Buffer], int]:
        """A step that stops is run again by NumPy, and one that is refused must leave no trace."""
        body, inputs = list(enumerate(self.kernels)), set(self._binding.inputs)
        last_stop = max((i for i, kernel in body if kernel.may_stop), default=-1)
        last_refusal = max((i for i, kernel in body if kernel.may_refuse), default=-1)
        return lambda to: -1 if to.step else last_stop if to.array in inputs else last_refusal

    def _all(self, program: Program) -> None:
        for group in fuse(program):
            if group.shape is None:
                self._single(group.instructions[0])
            else:
                self._loop(group, group.shape)

    def _commit(
        self, sources: list[View], targets: list[View], barrier: Callable[[Buffer], int]
    ) -> None:
        pairs = [pair for pair in zip(sources, targets, strict=True) if pair[0] != pair[1]]
        replaced = {target.buffer.root for _, target in pairs}
        pairs = [(self._dense(x) if x.buffer.root in replaced else x, to) for x, to in pairs]
        count = len(self.kernels)
        for source, target in pairs:
            self._copy(source, target)
        self.kernels[count:] = write_in_place(self.kernels[:count], self.kernels[count:], barrier)

    def _repeat(self, body: Body, operands: list[View]) -> list[View]:
        starts, scanned, fixed = body.parts(operands)
        rows = [view.rows(self._depth + 1, body.reverse) for view in scanned]
        orders: list[Any] = [None] * body.carried
        if any(view.size >= _TRANSPOSABLE and len(view.shape) > 1 for view in starts):
            # A trial shows how the body lays out each carry, if it is left to choose.
            blanks = [View.whole((), x.dtype).broadcast(x.shape) for x in starts]
            with self._inside(body, blanks + rows + fixed):
                self._all(body.program)
                orders = [_order_of(self._view(var)) for var in body.program.outputs]
        carries = [
            View.whole(x.shape, x.dtype, order=o) for x, o in zip(starts, orders, strict=False)
        ]
        for start, carry in zip(starts, carries, strict=True):
            self._copy(start, carry)
        with self._inside(body, carries + rows + fixed):
            stacks = self._turn(body, carries)
            loop = repeated(self.kernels, self._depth, body.length, {x.buffer for x in carries})
        self.kernels.append(loop)
        return carries + stacks

    @contextlib.contextmanager
    def _inside(self, body: Body, inputs: list[View]) -> Iterator[None]:
        outer = self.kernels, self._copies, self._depth
        self.kernels, self._copies, self._depth = [], {}, self._depth + 1
        self._views.update(zip(body.program.inputs, inputs, strict=True))
        yield
        self.kernels, self._copies, self._depth = outer

    def _turn(self, body: Body, carries: list[View]) -> list[View]:
        """The kernels of one turn. Returns the stacks that it fills."""
        program, stacks = body.program, {}

        def row_for(var: Var) -> View:
            order = [0, *(axis + 1 for axis in _order_of(self._view(var)))]
            stacks[var] = View.whole((body.length, *var.shape), var.dtype, order=order)
            return stacks[var].rows(self._depth, body.reverse)

        ys = program.outputs[body.carried :]
        for var in (var for var in program.inputs if var in ys):  # before a carry is replaced
            self._copy(self._view(var), row_for(var))
        self._all(program)
        rest = [var for var in dict.fromkeys(ys) if var not in stacks]
        sources = list(map(self._view, program.outputs[: body.carried] + rest))
        self._commit(sources, carries + list(map(row_for, rest)), lambda target: -1)
        return [stacks[var] for var in ys]

    def _view(self, var: Var) -> View:
        if var not in self._views:
            assert var.constant is not None
            value = uniform_value(var.constant)
            data = var.constant if value is None else np.asarray(value)
            self.constants += bytes(-len(self.constants) % (64 if data.ndim else 16))
            buffer = Buffer(data.nbytes, self.count, len(self.constants))
            self.constants += data.tobytes()
            self._views[var] = View.whole(data.shape, var.dtype, buffer).broadcast(var.shape)
        return self._views[var]

    def _add(self, kernel: Loop | Product | Transpose | Callout) -> None:
        if isinstance(kernel, Callout) or kernel.work:
            self.kernels.append(kernel)
        if isinstance(kernel, Product) or (isinstance(kernel, Loop) and kernel.may_overflow):
            self._vouched.add(kernel.writes[-1].buffer)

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

    def _turned(self, view: View, order: list[int]) -> View:
        """A dense copy in this order, which loops that see its axes differently can share."""
        long = [axis for axis in order if view.shape[axis] > 1]
        shape, strides = (tuple(values[i] for i in long) for values in (view.shape, view.strides))
        copy = self._dense(replace(view, shape=shape, strides=strides))
        return View.whole(view.shape, view.dtype, copy.buffer, order)

    def _new(self, var: Var, order: list[int] | None = None) -> View:
        self._views[var] = View.whole(var.shape, var.dtype, order=order)
        return self._views[var]

    def _zeros(self, var: Var, order: list[int] | None = None) -> View:
        out, zero = self._new(var, order), Var((), var.dtype, np.zeros((), var.dtype))
        row = View.whole((out.size,), var.dtype, out.buffer)
        self._add(Loop(row.shape, stores=[(zero, row)]))
        return out

    def _loop(self, group: Cluster, shape: Shape) -> None:
        loop = Loop(shape, instructions=[_typed(step) for step in group.instructions])
        made = {step.out for step in loop.instructions}
        for var in (var for step in loop.instructions for var in step.reads):
            if var not in made and not _is_immediate(var):
                loop.loads[var] = self._view(var).broadcast(shape)
        if loop.only_checks and self._vouched.issuperset(view.buffer for view in loop.reads):
            return self._token_check(loop, group.kept)
        order = _common_order(list(loop.loads.values()), shape)
        for var, view in loop.loads.items():
            if _across(own := view.once(), order):
                loop.loads[var] = self._turned(own, order).broadcast(shape)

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

    def _token_check(self, loop: Loop, kept: set[Var]) -> None:
        """A check that is sure to pass looks at one entry, which keeps its place among refusals."""
        loop.shape = one = tuple(min(n, 1) for n in loop.shape)
        loop.loads = {var: replace(view, shape=one) for var, view in loop.loads.items()}
        for var in (step.out for step in loop.instructions if step.out in kept):
            loop.stores.append((var, answer := View.whole(one, var.dtype)))
            self._views[var] = answer.broadcast(var.shape)
            self._vouched.add(answer.buffer)
        self._add(loop)

    def _single(self, instruction: Instruction) -> None:
        op, settings, var = instruction.op, instruction.settings, instruction.out
        if op is PICK:
            self._views[var] = self._tuples[instruction.reads[0]][settings["index"]]
            return None
        views = [self._view(arg) for arg in instruction.reads]
        dtypes = [var.dtype, *(view.dtype for view in views)]
        if instruction.body:
            self._tuples[var] = self._repeat(instruction.body, views)
        elif not math.prod(var.shape) and not op.may_refuse:
            self._new(var)
        elif op is shapes.reshape:
            self._views[var] = self._reshaped(views[0], var.shape)
        elif op is indexing.getitem and len(views) == 1:
            self._views[var] = _sliced(views[0], settings["key"])
        elif op.is_view and len(views) == 1:
            self._views[var] = views[0].through(lambda x: op.forward(x, **settings))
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
        if not 0 < rows * columns * depth < self._blas_work:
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
        self._add(Product(a, b, out))
        self._views[var] = out.mT if is_swapped else out

    def _callout(self, instruction: Instruction) -> None:
        args = {var: self._view(var) for var in instruction.reads}
        self._add(Callout(instruction, args, self._new(instruction.out)))


def _is_large_factorisation(step: Instruction) -> bool:
    is_lapack = step.op.on_stacks and not step.op.is_view
    return is_lapack and math.prod(step.reads[0].shape[-2:]) >= _LARGE_MATRIX


def _common_order(views: list[View], shape: Shape) -> list[int]:
    """Results are laid out as most operands are, so that a transposed one is not turned back."""
    full, ndim = [view for view in views if view.is_full], len(shape)
    if not full and math.prod(shape[:-1]) >= _TRANSPOSABLE:  # as in an outer product for each row
        steps = [view.strides for view in views if view.strides[-1]]
        if steps and all(strides[-1] > max(1, *strides[:-1]) for strides in steps):
            return [ndim - 1, *range(ndim - 1)]
    orders = [view.order() for view in full]
    common = max(orders, key=orders.count, default=list(range(ndim)))
    if any(view.buffer.array is not None and view.order() != common for view in full):
        return list(range(ndim))  # as state is, which may then be updated in place
    return common


def _order_of(view: View) -> list[int]:
    return view.order() if view.is_full else list(range(len(view.shape)))


def _across(view: View, order: list[int]) -> list[int] | None:
    """If reading `view` in this order goes across its rows: the order for a `Transpose`."""
    if view.size < _TRANSPOSABLE or view.indices or view.dtype not in (np.float32, np.float64):
        return None
    *outer, last = order
    rows = [i for i in outer if view.strides[i] == 1 and view.shape[i] >= 3]
    if not rows or view.shape[last] < 3 or abs(view.strides[last]) < 3:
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
