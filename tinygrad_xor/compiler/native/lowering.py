"""Rewrites a program in the few ops that have native code, by tracing the rest's NumPy spelling."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...autograd import Tensor
from ...autograd.apply import NUMBERS
from ...autograd.mode import using
from ...autograd.tensor import as_tensor, wrap
from ...ops import Array, Op, Shape, activations, arithmetic, indexing, linalg, reductions
from ...ops.indexing import OPERAND, Key
from ...ops.op import Primitive, expect_finite, quiet, require
from ..program import Instruction, Program
from ..recorder import Recorder
from .elementwise import is_native


def _gather(x: Array, *indices: Array) -> Array:
    return np.zeros(np.broadcast(*indices).shape + x.shape[len(indices) :], x.dtype)


# Ops of native code alone. Lowering runs on stand-in zeros, so only their shapes matter here.
gather = Op("gather", _gather, ())  # x[indices], with the indices checked and not negative
scatter = Op("scatter", lambda values, *indices, shape: np.zeros(shape, values.dtype), ())
insist = Op("insist", np.copy, (), elementwise=True, may_refuse=True)  # else NumPy will refuse
expect = Op("expect", np.copy, (), elementwise=True, may_refuse=True)  # else NumPy will do it

_NATIVE_COMPOSITES = (arithmetic.absorbing_multiply, linalg.times_matrix)


def uniform_value(array: np.ndarray) -> Any:
    """The one value that fills a constant, if there is one."""
    first = array.flat[0] if array.size else None
    if first is None or array.size == 1:
        return first
    is_same = (array == first).all() and (
        first != 0 or np.signbit(array).all() == np.signbit(array).any()
    )
    return first if is_same else None


def _stand_in(shape: Shape, dtype: np.dtype) -> np.ndarray:
    """Zeros that take no memory."""
    return np.ndarray(shape, dtype, np.zeros(1, dtype), strides=(0,) * len(shape))


def _pretend(run: Callable[..., Tensor], op: Op, operands: list[Any], settings: Any) -> Tensor:
    """A stand-in for the result. One entry is enough to tell the dtype of an elementwise op."""
    tensors = [x for x in operands if isinstance(x, Tensor)]
    if not op.elementwise or max(x.size for x in tensors) < 1000:
        return run(op, operands, settings)
    entries = [wrap(np.zeros((), x.dtype)) if isinstance(x, Tensor) else x for x in operands]
    entry = run(op, entries, settings)._value
    if entry is getattr(entries[0], "_value", None):
        return wrap(operands[0]._value)
    return wrap(_stand_in(np.broadcast_shapes(*(x.shape for x in tensors)), entry.dtype))


class _Lowering(Recorder):
    def apply(self, run: Callable[..., Any], op: Op, operands: Any, settings: Any) -> Any:
        operands = [x if type(x) in NUMBERS else as_tensor(x) for x in operands]
        if all(type(x) in NUMBERS or self.var(x).constant is not None for x in operands):
            return super().apply(run, op, operands, settings)
        run = functools.partial(_pretend, run)
        if op is require:
            return insist(operands[0])
        if op.composite and op not in _NATIVE_COMPOSITES and not isinstance(op, Primitive):
            return op.forward(*operands, **settings)
        if op in _REWRITES:
            result = _REWRITES[op](self, *operands, **settings)
            if result is not None and op.elementwise:  # it may have dropped a cast or a broadcast
                with using(watcher=None):
                    like = run(op, operands, settings)
                return _conformed(result, like.shape, like.dtype)
            if result is not None:
                return result
        return super().apply(run, op, operands, settings)

    def write(self, tensor: Any, source: Any) -> None:
        self.refuse("it writes in place", "NumPy's views see such writes, and Tensors do not.")

    def value_of(self, x: Any) -> Any:
        """The number that `x` always is, or None."""
        if type(x) in NUMBERS:
            return x
        constant = self.var(x).constant
        return None if constant is None else uniform_value(constant)

    def step(self, instruction: Instruction, operands: list[Any]) -> Tensor:
        """Lower one instruction. One that cannot be is kept, for NumPy to run."""
        op, settings, out = instruction.op, instruction.settings, instruction.out

        def lowered() -> Tensor:
            result = as_tensor(
                (op.forward if isinstance(op, Primitive) else op)(*operands, **settings)
            )
            if result.shape != out.shape:
                raise ValueError("the forward function treats Tensors differently")
            return result.astype(out.dtype)

        result = (
            self.attempt(lowered)
            if op.composite or op.elementwise or op in _REWRITES or op is require
            else None
        )
        if result is None:
            result = wrap(_stand_in(out.shape, out.dtype))
            args = tuple(map(self._operand, operands))
            self._bind(result._value, self._emit(op, args, settings, result._value))
        return result


@quiet
def lower(program: Program) -> Program:
    lowering = _Lowering()
    inputs = [lowering.input(_stand_in(var.shape, var.dtype)) for var in program.inputs]
    with using(watcher=lowering, grad=False):
        outputs = program.evaluate(inputs, wrap, lowering.step)
    return lowering.program(outputs)


def _conformed(x: Any, shape: Shape, dtype: np.dtype) -> Tensor:
    x = as_tensor(x)
    x = x if x.dtype == dtype else x.astype(dtype)
    return x if x.shape == shape else np.broadcast_to(x, shape)  # type: ignore[return-value]


# Each rewrite returns an equal result made of simpler ops, or None to leave the op as it is.


def _multiply(lowering: _Lowering, x: Any, y: Any) -> Any:
    return y if lowering.value_of(x) == 1 else x if lowering.value_of(y) == 1 else None


def _times(lowering: _Lowering, x: Any, y: Any) -> Any:
    known = [lowering.value_of(x), lowering.value_of(y)]
    return x * y if any(k is not None and k != 0 and math.isfinite(k) for k in known) else None


def _power(lowering: _Lowering, x: Any, exponent: Any) -> Any:
    p = lowering.value_of(exponent)
    if p not in (-2, -1, 0, 0.5, 1, 2, 3, 4, 5, 6):
        return None
    x = x.astype(np.result_type(x.dtype, getattr(exponent, "dtype", exponent)))
    if p == 0.5:
        return np.sqrt(x)
    return math.prod([x if p > 0 else 1 / x] * abs(int(p)))


def _logaddexp(lowering: _Lowering, x: Any, y: Any) -> Any:
    gap = np.where(np.equal(x, y), 0, abs(x - y))
    if (
        np.result_type(*(getattr(z, "dtype", z) for z in (x, y))) != gap.dtype
        or gap.dtype.kind != "f"
    ):
        return None
    return np.maximum(x, y) + np.log1p(np.exp(-gap))


def _position(extreme: Op) -> Callable[..., Any]:
    def first_match(lowering: _Lowering, x: Any, axis: int, keepdims: bool) -> Any:
        n, best = x.shape[axis], extreme(x, axis=(axis,), keepdims=True)
        positions = np.arange(n).reshape(n, *[1] * (x.ndim - axis - 1))
        return np.where((x == best) | (x != x), positions, n).min(axis, keepdims=keepdims)

    return first_match


def _product(op: Op, multiply: Op) -> Callable[..., Any]:
    def as_matrices(lowering: _Lowering, a: Any, b: Any) -> Any:
        dtype = np.result_type(a.dtype, b.dtype)
        if dtype not in (np.float32, np.float64):
            return None
        if a.dtype != b.dtype:
            return op(a.astype(dtype), b.astype(dtype))
        if b.ndim == 1:
            return op(a, b[:, None])[..., 0]
        if a.ndim == 1:
            return op(a[None], b)[..., 0, :]
        if a.shape[-1] == 1:
            return multiply(a, b)
        if b.shape[-1] == 1:
            return multiply(a, b.mT).sum(-1, keepdims=True)
        if a.shape[-2] == 1:
            return multiply(a.mT, b).sum(-2, keepdims=True)
        return None

    return as_matrices


class _ArrayIndex:
    """An index with arrays in it, taken apart: slices first, then a gather on the leading axes."""

    def __init__(self, key: Key, arrays: tuple[Any, ...], shape: Shape) -> None:
        parts: list[Any] = []
        for part in indexing.fill_key(key, arrays):
            is_mask = isinstance(part, Tensor) and part.dtype == bool
            parts += map(wrap, np.nonzero(part.numpy())) if is_mask else [part]
        chosen = [i for i, part in enumerate(parts) if isinstance(part, Tensor | int)]
        self.slices = tuple(slice(None) if i in chosen else part for i, part in enumerate(parts))
        self.sliced_shape = np.broadcast_to(0, shape)[self.slices].shape
        ndim = len(self.sliced_shape)
        dots = next((i for i, part in enumerate(parts) if part is Ellipsis), len(parts))
        self.axes = [i if i < dots else ndim - (len(parts) - i) for i in chosen]
        self.order = [*self.axes, *(i for i in range(ndim) if i not in self.axes)]
        self.indices = [
            _checked(parts[i], self.sliced_shape[axis])
            for i, axis in zip(chosen, self.axes, strict=True)
        ]
        # NumPy puts the indices' axes where they stood if they stood together, and first if not.
        self.front = range(max(index.ndim for index in self.indices))
        start = self.axes[0] if chosen[-1] - chosen[0] < len(chosen) else 0
        self.placed = range(start, start + len(self.front))


def _checked(index: Any, length: int) -> Tensor:
    index = as_tensor(index).astype(np.int64)
    index = np.where(index < 0, index + length, index)
    inside = (index >= 0) & (index < length)
    insist(inside)
    return np.where(inside, index, 0)  # type: ignore[return-value]


def _getitem(lowering: _Lowering, x: Any, *arrays: Any, key: Key) -> Any:
    if OPERAND not in key or not is_native(x.dtype) or not x.size:
        return None
    index = _ArrayIndex(key, arrays, x.shape)
    picked = gather(x[index.slices].transpose(index.order), *index.indices)
    return np.moveaxis(picked, index.front, index.placed)


def _scatter_add(lowering: _Lowering, values: Any, *arrays: Any, key: Key, shape: Shape) -> Any:
    if OPERAND not in key or not is_native(values.dtype) or not math.prod(shape):
        return None
    index = _ArrayIndex(key, arrays, shape)
    values = np.moveaxis(values, index.placed, index.front)
    sums = scatter(values, *index.indices, shape=tuple(index.sliced_shape[i] for i in index.order))
    sums = sums.transpose(np.argsort(index.order))
    if all(part in (slice(None), Ellipsis) for part in index.slices):
        return sums
    return indexing.scatter_add(sums, key=index.slices, shape=shape)


_REWRITES: dict[Op, Callable[..., Any]] = {
    arithmetic.multiply: _multiply,
    arithmetic.absorbing_multiply: _times,
    arithmetic.power: _power,
    activations.logaddexp: _logaddexp,
    expect_finite: lambda lowering, x: expect(np.isfinite(x)),
    reductions.argmax: _position(reductions.amax),
    reductions.argmin: _position(reductions.amin),
    linalg.matmul: _product(linalg.matmul, arithmetic.multiply),
    linalg.times_matrix: _product(linalg.times_matrix, arithmetic.absorbing_multiply),
    indexing.getitem: _getitem,
    indexing.scatter_add: _scatter_add,
}
