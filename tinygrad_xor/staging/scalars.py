"""Values and floats in a trace. Each is a Tensor of one number there, which acts as they would."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ..autograd import Tensor, Value
from ..autograd.mode import current
from ..autograd.tensor import wrap
from ..numpy_api.convert import NUMBERS
from ..ops import Op, arithmetic
from ..places import is_users


class _Traced(Tensor):
    """`a += b` makes a new one, and leaves alone whatever else has the old."""

    __slots__ = ()

    __iadd__, __isub__, __imul__ = Tensor.__add__, Tensor.__sub__, Tensor.__mul__
    __itruediv__, __ipow__ = Tensor.__truediv__, Tensor.__pow__
    __imod__, __ifloordiv__ = Tensor.__mod__, Tensor.__floordiv__

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._read("round()").item(), digits)


class TracedFloat(_Traced):
    """What a Value's `data` and `grad` hold, and what Python would work out from those."""

    __slots__ = ()
    __class__ = property(lambda self: type(self.dtype.type(0).item()))  # type: ignore[assignment]


def _by_identity(compare: Callable[..., Any], is_same: bool) -> Any:
    """To the user, a Value equals only itself. The ops' rules compare numbers."""

    def method(self: Tensor, other: Any) -> Any:
        is_rule = getattr(current().watcher, "in_users_rule", False)
        if is_rule or not is_users(sys._getframe(1).f_code.co_filename):
            return compare(self, other)
        return (self is other) == is_same

    return method


class TracedValue(_Traced):
    """The result of an op on Values."""

    __slots__ = ()
    __class__ = property(lambda self: Value)  # type: ignore[assignment]  # for `isinstance`
    __eq__, __ne__ = _by_identity(Tensor.__eq__, True), _by_identity(Tensor.__ne__, False)
    __hash__ = Tensor.__hash__
    is_value = True

    data = property(  # type: ignore[assignment]
        lambda self: as_traced_float(self.detach()),
        lambda self, number: current().watcher.refuse(  # type: ignore[union-attr]
            "it changes the data of a Value that an op made", "Make a new Value instead."
        ),
    )
    grad = property(  # type: ignore[assignment]
        lambda self: 0.0 if self._grad is None else self._grad,
        lambda self, number: setattr(self, "_grad", number),
    )

    def item(self) -> Any:
        return self.data

    def _receive(self, gradient: Any) -> None:
        self._grad = as_traced_float(gradient)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._read("Putting a Value in a NumPy array"), dtype)


for _name in vars(Value).keys() & vars(np).keys() - set(dir(Tensor)):  # such as `arctan`
    setattr(TracedValue, _name, vars(Value)[_name])


class StandIn(TracedValue):
    """A leaf Value with the `data` that it has now. Its gradient goes to `receive`."""

    __slots__ = ("_receive",)

    def __init__(self, data: Any, receive: Callable[[Tensor], None]) -> None:
        self._start(data._value if isinstance(data, Tensor) else np.array(float(data)))
        self.requires_grad = True
        self._receive = receive  # type: ignore[method-assign, assignment]


_become = vars(object)["__class__"].__set__
_COUNTING = (arithmetic.add, arithmetic.subtract, arithmetic.multiply, arithmetic.negative)


def as_traced_float(tensor: Tensor) -> Any:
    _become(number := wrap(tensor._value), TracedFloat)
    return number


def _is_pythons(x: Any) -> bool:
    return type(x) in (TracedFloat, *NUMBERS)


def as_python_counts(op: Op, operands: tuple[Any, ...]) -> tuple[Any, ...]:
    """In Python, `True + True` is 2."""
    if op not in _COUNTING or not all(_is_pythons(x) and isinstance(x, bool) for x in operands):
        return operands
    return tuple(int(x) if type(x) is bool else x.astype(int) for x in operands)


def mark(result: Tensor, operands: Any) -> None:
    """Give the result of an op the kind that its operands would have given it."""
    has_values = any(hasattr(x, "is_value") for x in operands)
    if result.ndim or result.dtype not in (float, int, bool):
        return
    if has_values and result.dtype == float:
        _become(result, TracedValue)
        result._keeps_grad = result._requires_grad
    elif has_values or all(map(_is_pythons, operands)):
        _become(result, TracedFloat)
