"""`Value`: one number that remembers how it was made, on the same ops as `Tensor`."""

import math
import numbers
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..calls import next_order
from ..errors import GraphError, UnsupportedError
from ..numpy_api.operators import NO_SETTINGS, unary
from ..ops import OPS, Array, Op, activations, arithmetic, transcendental
from .backward import backward
from .floats import backward_on_floats
from .logits import logits_in
from .mode import DEFAULT, current, is_tracing
from .node import Node
from .tensor import Tensor, apply, record

NO_GRADIENT = float("0")  # a zero like any other, by which an optimizer can tell that none has come
_new = object.__new__


def _slot_node(op: Op, out: float, left: Any, x: float, right: Any, y: Any, scope: Any) -> Value:
    """The node for `out = op(x, y)`. An operand that was a plain number has None for its Value."""
    node = _new(Value)
    node.data = node._out = out
    node.op, node._left, node._right = op, left, right
    node._x, node._y, node.scope = x, y, scope
    node.grad, node.settings, node.order = NO_GRADIENT, NO_SETTINGS, next_order()
    node.label = node.logits = node._tuples = node._seen_by = None
    return node


def _binary_methods(op: Op, compute: Callable[[float, float], float]) -> tuple[Any, Any]:
    """An operator and its reflection, for ops on which Python's floats agree with NumPy's."""

    def method(a: Value, b: Any) -> Any:
        mode = current()
        if mode is DEFAULT or (mode.grad and not mode.watcher):
            if type(b) is Value:
                return _slot_node(op, compute(a.data, b.data), a, a.data, b, b.data, mode.scope)
            if isinstance(b, (float, int)):
                return _slot_node(
                    op, compute(a.data, b := float(b)), a, a.data, None, b, mode.scope
                )
        return op(a, b)

    def reflected(b: Value, a: Any) -> Any:
        mode = current()
        if mode.grad and not mode.watcher and isinstance(a, (float, int)):
            return _slot_node(op, compute(a := float(a), b.data), None, a, b, b.data, mode.scope)
        return op(a, b)

    return method, reflected


def _unary_method(op: Op, compute: Callable[[float], float]) -> Any:
    def method(a: Value) -> Any:
        mode = current()
        if mode.grad and not mode.watcher:
            return _slot_node(op, compute(a.data), a, a.data, None, None, mode.scope)
        return op(a)

    return method


def _in_place(compute: Callable[[Any, Any], Any]) -> Any:
    """`p -= 0.1 * p.grad` under `no_grad` updates a leaf. Anywhere else it makes a new Value."""

    def method(self: Value, other: Any) -> Any:
        result = compute(self, other)
        is_number = isinstance(other, numbers.Real) or (
            is_tracing() and not hasattr(other, "is_value")
        )
        if self.op is not None or current().grad or not is_number:
            return result
        self.data = result.data
        return self

    return method


class Value(Node):
    """A single number that can be differentiated through, as in micrograd.

    >>> x = tx.Value(2.0)
    >>> y = 3 * x**2 + x
    >>> y.backward()
    >>> y.data, x.grad
    (14.0, 13.0)
    """

    # Most results are `_out = op(_x, _y)`, from the Values `_left` and `_right`. Holding those in
    # slots spares two tuples, and much time. A leaf, or any node that does not fit them,
    # has `(inputs, saved)` in `_tuples`.
    __slots__ = (
        "_left",
        "_out",
        "_right",
        "_seen_by",
        "_sum",
        "_tuples",
        "_x",
        "_y",
        "data",
        "grad",
    )
    data: float
    grad: float
    _left: Value | None
    _right: Value | None
    _out: float
    _x: float
    _y: float | None
    requires_grad = _requires_grad = _keeps_grad = is_value = True

    def __init__(self, data: float, label: str | None = None) -> None:
        if isinstance(data, Tensor) and is_tracing() and not (data.ndim or data.requires_grad):
            data = current().watcher.as_float(data)  # type: ignore[union-attr]
        elif isinstance(data, (float, numbers.Real, np.bool_)):  # `float` is the quick test
            data = float(data)
        else:
            raise UnsupportedError(
                f"A Value holds one real number, not a {data.__class__.__name__}. "
                "Use a Tensor for arrays, and .item() or .data to take a number out of a graph."
            )
        self.data, self.grad, self.label = data, NO_GRADIENT, label
        self.op = self.scope = self.logits = self._left = self._right = self._seen_by = None
        self._tuples: Any = ((), ())
        self.settings, self.order = NO_SETTINGS, next_order()

    @property
    def inputs(self) -> tuple[Node | None, ...]:
        if self._tuples:
            return self._tuples[0]
        return (self._left,) if self._y is None else (self._left, self._right)

    @inputs.setter
    def inputs(self, inputs: tuple[Node | None, ...]) -> None:
        self._tuples = inputs, self.saved

    @property
    def saved(self) -> tuple[Array, ...]:  # type: ignore[override]
        if self._tuples:
            return self._tuples[1]
        return (self._out, self._x) if self._y is None else (self._out, self._x, self._y)

    _was_walked = property(lambda self: self.grad is not NO_GRADIENT, lambda self, _: None)  # type: ignore[assignment]

    @property
    def _value(self) -> float:  # type: ignore[override]
        return float(self.data)

    @staticmethod
    def __apply_op__(op: Op, operands: tuple[Any, ...], settings: dict[str, Any]) -> Any:
        is_scalar = op.elementwise or type(op) is not Op
        for x in operands:
            if not (is_scalar and isinstance(x, _SCALARS)):
                return apply(op, operands, settings)  # which gives a Tensor
        if watcher := current().watcher:
            return watcher.apply(_record, op, operands, settings)
        return _record(op, operands, settings)

    def backward(self) -> None:
        """Add this Value's gradient to `.grad` of every leaf, and set it at every other node."""
        if self.op is not None and not self.inputs:
            raise GraphError("This Value has no graph: it was detached, or made under no_grad().")
        if not backward_on_floats(self):
            backward(self, 1.0)

    def _receive(self, gradient: Array) -> None:
        self.grad = (0.0 if self.inputs else self.grad) + float(gradient)

    def _twin(self) -> Value:
        twin = Value(self.data)
        twin._tuples = self.inputs, self.saved
        return twin

    def item(self) -> float:
        return self.data if is_tracing() else self._read(".item()")

    def __float__(self) -> float:
        self._check_float()
        return float(self.item())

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

    __add__, __radd__ = _binary_methods(arithmetic.add, operator.add)
    __sub__, __rsub__ = _binary_methods(arithmetic.subtract, operator.sub)
    __mul__, __rmul__ = _binary_methods(arithmetic.multiply, operator.mul)
    relu = _unary_method(activations.relu, lambda x: 0.0 if x <= 0 else float(x))
    tanh = _unary_method(transcendental.tanh, math.tanh)

    __iadd__, __isub__ = _in_place(operator.add), _in_place(operator.sub)
    __imul__, __itruediv__ = _in_place(operator.mul), _in_place(operator.truediv)

    def __lt__(self, other: Any) -> Any:
        return self.data < _number(other)

    def __le__(self, other: Any) -> Any:
        return self.data <= _number(other)

    def __gt__(self, other: Any) -> Any:
        return self.data > _number(other)

    def __ge__(self, other: Any) -> Any:
        return self.data >= _number(other)

    conjugate = unary(arithmetic.identity)  # `np.var` and `np.vdot` ask each entry for it


# Given an object array, a NumPy function calls the method of its own name on each entry.
for _op in OPS.values():
    if isinstance(_op.forward, np.ufunc) and _op.forward.nin == 1 and _op.rules:
        setattr(Value, _op.name, vars(Value).get(_op.name) or unary(_op))

_SCALARS = (Value, float, int, np.number, np.bool_)


def _number(x: Any) -> Any:
    return x.data if type(x) is Value else x


def _record(op: Op, operands: tuple[Any, ...], settings: dict[str, Any]) -> Any:
    # NumPy's floats give an infinity or a NaN where Python's would raise or turn complex.
    args = [
        np.float64(x.data) if isinstance(x, Value) else np.float64(x) if op.elementwise else x
        for x in operands
    ]
    out = op.forward(*args, **settings)
    if not isinstance(out, float):
        if isinstance(out, tuple) or np.ndim(out):
            return record(op, operands, settings)
        if np.asarray(out).dtype.kind != "f":
            return np.asarray(out).item()
    return _general_node(op, np.float64(out), operands, args, settings)


def _general_node(op: Op, out: Any, operands: Any, args: list[Any], settings: Any) -> Value:
    mode, inputs = current(), [x if isinstance(x, Node) else None for x in operands]
    right, y = (inputs[1], args[1]) if len(args) == 2 else (None, None)
    node = _slot_node(op, out, inputs[0], args[0], right, y, mode.scope)
    node.data, node.settings, has_graph = float(out), settings, mode.grad and bool(op.rules)
    fits = op.elementwise and len(args) <= 2 and not settings and not isinstance(inputs[0], Tensor)
    if not (has_graph and fits):
        node._tuples = tuple(inputs) if has_graph else (), (out, *args)
        node._left = node._right = None
    if op.saturates:
        node.logits = logits_in(operands[0], has_graph)
    elif op.moves and len(args) == 1 and (logits := operands[0].logits):
        node.logits = logits if has_graph else logits._replace(source=None)
    return node


def to_values(tensor: Tensor) -> Any:
    """A Tensor as a Value, or as nested lists of them, still joined to its graph."""
    if tensor.ndim:
        return [to_values(part) for part in tensor]
    if watcher := is_tracing() and current().watcher:
        return watcher.as_value(tensor)
    out = np.float64(tensor._value)
    return _general_node(arithmetic.identity, out, (tensor,), [tensor._value], NO_SETTINGS)
