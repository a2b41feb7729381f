"""The operators of a Value or a Tensor, and NumPy's protocols. Each only names its op."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..ops import Op, activations, arithmetic, transcendental
from .table import call_function, call_ufunc

NO_SETTINGS: dict[str, Any] = {}


def unary(op: Op) -> Callable[[Any], Any]:
    return lambda self: self.__apply_op__(op, (self,), NO_SETTINGS)


def binary(op: Op) -> Callable[[Any, Any], Any]:
    return lambda self, other: self.__apply_op__(op, (self, other), NO_SETTINGS)


def reflected(op: Op) -> Callable[[Any, Any], Any]:
    return lambda self, other: self.__apply_op__(op, (other, self), NO_SETTINGS)


class Operators:
    __slots__ = ()

    @staticmethod
    def __apply_op__(op: Op, operands: tuple[Any, ...], settings: dict[str, Any]) -> Any:
        """Run `op` on the operands' numbers, and give the result as a new node."""
        raise NotImplementedError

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
