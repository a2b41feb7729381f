"""Rewrites a program in simpler ops, by tracing the NumPy spelling of the composite ones."""

import functools
from collections.abc import Callable, Container, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..autograd import Tensor
from ..autograd.mode import using
from ..autograd.tensor import as_tensor, wrap
from ..numpy_api.convert import NUMBERS
from ..ops import Op, Shape
from ..ops.op import Primitive, quiet
from .program import TUPLE, Instruction, Program
from .recorder import Recorder

# Each takes the expander and the op's arguments. It gives an equal result, or None to keep it.
Rewrites = Mapping[Op, Callable[..., Any]]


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
    if dtype is TUPLE:
        return np.empty(shape, dtype)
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


class Expander(Recorder):
    """It runs on stand-in zeros, so only shapes and dtypes come of it."""

    def __init__(self, rewrites: Rewrites, kept: Container[Op]) -> None:
        super().__init__()
        self._rewrites, self._kept = rewrites, kept

    def apply(self, run: Callable[..., Any], op: Op, operands: Any, settings: Any) -> Any:
        operands = [x if type(x) in NUMBERS else as_tensor(x) for x in operands]
        if all(type(x) in NUMBERS or self.var(x).constant is not None for x in operands):
            return super().apply(run, op, operands, settings)
        run = functools.partial(_pretend, run)
        if op.composite and op not in self._kept and not isinstance(op, Primitive):
            return op.forward(*operands, **settings)
        if op in self._rewrites:
            result = self._rewrites[op](self, *operands, **settings)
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
        """Expand one instruction. One that cannot be stays as it is."""
        op, settings, out = instruction.op, instruction.settings, instruction.out
        if body := instruction.body:
            settings = {
                "body": replace(body, program=expand(body.program, self._rewrites, self._kept))
            }

        def expanded() -> Tensor:
            result = as_tensor(
                (op.forward if isinstance(op, Primitive) else op)(*operands, **settings)
            )
            if result.shape != out.shape:
                raise ValueError("the forward function treats Tensors differently")
            return result.astype(out.dtype)

        result = (
            self.attempt(expanded)
            if op.composite or op.elementwise or op in self._rewrites
            else None
        )
        if result is None:
            result = wrap(_stand_in(out.shape, out.dtype))
            args = tuple(map(self._operand, operands))
            self._bind(result._value, self._emit(op, args, settings, result._value))
        return result


@quiet
def expand(program: Program, rewrites: Rewrites, kept: Container[Op] = ()) -> Program:
    """The program with its `rewrites` made, and with no composite op but those `kept`."""
    expander = Expander(rewrites, kept)
    inputs = [expander.input(_stand_in(var.shape, var.dtype)) for var in program.inputs]
    with using(watcher=expander, grad=False):
        outputs = program.evaluate(inputs, wrap, expander.step)
    return expander.program(outputs)


def _conformed(x: Any, shape: Shape, dtype: np.dtype) -> Tensor:
    x = as_tensor(x)
    x = x if x.dtype == dtype else x.astype(dtype)
    return x if x.shape == shape else np.broadcast_to(x, shape)  # type: ignore[return-value]
