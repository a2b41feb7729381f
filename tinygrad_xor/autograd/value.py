"""`Value`: one number that remembers how it was made, on the same ops as `Tensor`."""

import numbers
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import GraphError, UnsupportedError
from ..ops import OPS, Array, Op, arithmetic
from . import apply
from .backward import accumulate
from .mode import DEFAULT, current
from .node import NO_SETTINGS, Node, next_order, unary
from .tensor import Tensor

NO_GRADIENT = float("0")  # a zero like any other, but one that can be told by identity
_new = object.__new__


def _quick(op: Op, compute: Callable[[float, float], float], swap: bool = False) -> Any:
    """An operator on which Python's floats agree with NumPy's, at a tenth of the cost."""

    def method(self: "Value", other: Any) -> Any:
        mode = current()
        if mode is not DEFAULT and (mode.watcher or not mode.grad):
            return op(other, self) if swap else op(self, other)
        if type(other) is Value:
            a, b = self.data, other.data
        elif isinstance(other, (float, int)):
            a, b, other = self.data, float(other), None
        else:
            return op(other, self) if swap else op(self, other)
        node = _new(Value)
        if swap:
            a, b, node.inputs = b, a, (other, self)
        else:
            node.inputs = (self, other)
        node.data = out = compute(a, b)
        node.saved = (out, a, b)
        node.grad = NO_GRADIENT
        node.op = op
        node.label = None
        node.scope = mode.scope
        node.settings = NO_SETTINGS
        node.order = next_order()
        return node

    return method


def _in_place(compute: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """`p -= 0.1 * p.grad` under `no_grad` updates a leaf. Anywhere else it makes a new Value."""

    def method(self: "Value", other: Any) -> Any:
        result = compute(self, other)
        if self.op is not None or current().grad or not isinstance(other, numbers.Real):
            return result
        self.data = result.data
        return self

    return method


def _comparison(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    return lambda self, other: compare(self.data, other.data if type(other) is Value else other)


class Value(Node):
    """A single number that can be differentiated through, as in micrograd.

    >>> x = tx.Value(2.0)
    >>> y = 3 * x**2 + x
    >>> y.backward()
    >>> y.data, x.grad
    (14.0, 13.0)
    """

    __slots__ = ("data", "grad", "settings")
    data: float
    grad: float
    requires_grad = _requires_grad = _keeps_grad = True

    def __init__(self, data: float, label: str | None = None) -> None:
        if not isinstance(data, (float, numbers.Real, np.bool_)):  # `float` is the quick test
            raise UnsupportedError(
                f"A Value holds one real number, not a {type(data).__name__}. "
                "Use a Tensor for arrays, and .item() or .data to take a number out of a graph."
            )
        self.data = float(data)
        self.grad = NO_GRADIENT
        self.label = label
        self.op = self.scope = None
        self.inputs = self.saved = ()
        self.settings = NO_SETTINGS
        self.order = next_order()

    @property
    def _value(self) -> float:  # type: ignore[override]
        return float(self.data)

    @staticmethod
    def __apply_op__(op: Op, operands: tuple[Any, ...], settings: dict[str, Any]) -> Any:
        is_scalar = op.elementwise or type(op) is not Op
        for x in operands:
            if not (is_scalar and isinstance(x, _SCALARS)):
                return apply.apply(op, operands, settings)
        if watcher := current().watcher:
            return watcher.apply(_run, op, operands, settings)
        return _run(op, operands, settings)

    def backward(self) -> None:
        """Add this Value's gradient to `.grad` of every leaf, and set it at every other node."""
        if self.op is not None and not self.inputs:
            raise GraphError("This Value has no graph: it was detached, or made under no_grad().")
        accumulate(self, 1.0)

    def _receive(self, gradient: Array) -> None:
        gradient = gradient if type(gradient) is float else float(gradient)
        self.grad = gradient if self.inputs else self.grad + gradient

    def item(self) -> float:
        if watcher := current().watcher:
            watcher.read(self, ".item()")
        return float(self.data)

    def __format__(self, spec: str) -> str:
        return format(self.data, spec) if spec else repr(self)

    def __repr__(self) -> str:
        label = "" if self.label is None else f", label={self.label!r}"
        return f"Value(data={self.data}, grad={self.grad}{label})"

    def __getstate__(self) -> tuple[Any, ...]:  # copies and pickles are leaves
        return self.data, self.label, None if self.grad is NO_GRADIENT else self.grad

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        Value.__init__(self, *state[:2])
        self.grad = NO_GRADIENT if state[2] is None else state[2]

    __add__ = _quick(arithmetic.add, operator.add)
    __sub__ = _quick(arithmetic.subtract, operator.sub)
    __mul__ = _quick(arithmetic.multiply, operator.mul)
    __radd__ = _quick(arithmetic.add, operator.add, swap=True)
    __rsub__ = _quick(arithmetic.subtract, operator.sub, swap=True)
    __rmul__ = _quick(arithmetic.multiply, operator.mul, swap=True)
    __iadd__, __isub__ = _in_place(operator.add), _in_place(operator.sub)
    __imul__, __itruediv__ = _in_place(operator.mul), _in_place(operator.truediv)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    __float__ = item
    conjugate = unary(arithmetic.identity)  # `np.var` and `np.vdot` ask each entry for it


# Given an object array, a NumPy function calls the method of its own name on each entry.
for _op in OPS.values():
    if isinstance(_op.forward, np.ufunc) and _op.forward.nin == 1 and _op.rules:
        setattr(Value, _op.name, unary(_op))

_SCALARS = (Value, float, int, np.number, np.bool_)


def _run(op: Op, operands: tuple[Any, ...], settings: dict[str, Any]) -> Any:
    # NumPy's floats give an infinity or a NaN where Python's would raise or turn complex.
    args = [
        np.float64(x.data) if isinstance(x, Value) else np.float64(x) if op.elementwise else x
        for x in operands
    ]
    out = op.forward(*args, **settings)
    if not isinstance(out, float):
        out = np.asarray(out)
        if out.ndim:
            return apply.run(op, operands, settings)
        if out.dtype.kind != "f":
            return out.item()
    return _result(np.float64(out), op, operands, args, settings)


def _result(out: float, op: Op, operands: tuple[Any, ...], args: list[Any], settings: Any) -> Value:
    node, mode = Value(out), current()
    node.op, node.saved, node.settings, node.scope = op, (out, *args), settings, mode.scope
    if mode.grad and op.rules:
        node.inputs = tuple([x if isinstance(x, Node) else None for x in operands])
    return node


def to_values(tensor: Tensor) -> Any:
    """A Tensor as a Value, or as nested lists of them, still joined to its graph."""
    if tensor.ndim:
        return [to_values(part) for part in tensor]
    return _result(np.float64(tensor._value), arithmetic.identity, (tensor,), [tensor._value], {})
