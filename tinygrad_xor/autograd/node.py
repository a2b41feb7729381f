"""What `Value` and `Tensor` share: a place in the graph, the operators, and NumPy's protocols."""

import itertools
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from ..ops import Array, Op, activations, arithmetic, transcendental
from .mode import Scope
from .numpy_api import call_function, call_ufunc

next_order = itertools.count().__next__
NO_SETTINGS: dict[str, Any] = {}


def unary(op: Op) -> Callable[[Any], Any]:
    return lambda self: self.__apply_op__(op, (self,), NO_SETTINGS)


def binary(op: Op) -> Callable[[Any, Any], Any]:
    return lambda self, other: self.__apply_op__(op, (self, other), NO_SETTINGS)


def reflected(op: Op) -> Callable[[Any, Any], Any]:
    return lambda self, other: self.__apply_op__(op, (other, self), NO_SETTINGS)


class Node:
    """A result and how it was made. It points only at older nodes, so the graph has no cycles."""

    __slots__ = ("__weakref__", "inputs", "label", "op", "order", "saved", "scope")

    op: Op | None  # None for a leaf
    inputs: "tuple[Node | None, ...]"  # None for an operand that was a plain number or array
    saved: tuple[Array, ...]  # (out, *args), as they were when the op ran
    settings: dict[str, Any]
    order: int  # nodes are numbered as they are made, which sorts any graph
    scope: Scope
    label: str | None
    requires_grad: bool
    _requires_grad: bool  # the same, without the cost of a property
    _keeps_grad: bool
    _value: Any  # never changed in place while a graph may hold it

    @staticmethod
    def __apply_op__(op: Op, operands: tuple[Any, ...], settings: dict[str, Any]) -> Any:
        raise NotImplementedError

    def _receive(self, gradient: Array) -> None:
        """Take this node's gradient from a finished backward pass."""
        raise NotImplementedError

    def named(self, label: str) -> Self:
        """Set the label that pictures and formulas show, and return the same object."""
        self.label = label
        return self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        return call_ufunc(ufunc, method, args, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return call_function(function, args, options)

    __add__, __radd__ = binary(arithmetic.add), reflected(arithmetic.add)
    __sub__, __rsub__ = binary(arithmetic.subtract), reflected(arithmetic.subtract)
    __mul__, __rmul__ = binary(arithmetic.multiply), reflected(arithmetic.multiply)
    __truediv__, __rtruediv__ = binary(arithmetic.divide), reflected(arithmetic.divide)
    __pow__, __rpow__ = binary(arithmetic.power), reflected(arithmetic.power)
    __mod__, __rmod__ = binary(arithmetic.remainder), reflected(arithmetic.remainder)
    __floordiv__ = binary(arithmetic.floor_divide)
    __rfloordiv__ = reflected(arithmetic.floor_divide)
    __neg__ = unary(arithmetic.negative)
    __pos__ = unary(arithmetic.identity)
    __abs__ = abs = unary(arithmetic.absolute)

    detach = unary(arithmetic.detach)
    sqrt = unary(arithmetic.sqrt)
    exp = unary(transcendental.exp)
    log = unary(transcendental.log)
    sin = unary(transcendental.sin)
    cos = unary(transcendental.cos)
    tanh = unary(transcendental.tanh)
    relu = unary(activations.relu)
    sigmoid = unary(activations.sigmoid)
