"""The ndarray-like face of a Tensor. Each method is NumPy's function of the same name."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..errors import UnsupportedError
from ..ops import arithmetic, indexing, linalg, logic, shapes
from .convert import to_dtype
from .node import Node, binary, reflected, unary
from .numpy_api import call_function
from .numpy_api.selecting import split_key


def method(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(self: Any, *args: Any, **options: Any) -> Any:
        return call_function(function, (self, *args), options)

    call.__doc__ = f"As `numpy.{function.__name__}`."
    return call


def _equality(op: Any, unlike: bool) -> Callable[[Any, Any], Any]:
    return lambda self, other: (
        unlike if other is None or isinstance(other, str) else op(self, other)
    )


class ArrayMethods(Node):
    __slots__ = ()
    __hash__ = Node.__hash__
    __pandas_priority__ = 5000  # `frame @ tensor` is ours to answer, not pandas'

    @property
    def shape(self) -> tuple[int, ...]:
        return self._value.shape

    @property
    def ndim(self) -> int:
        return self._value.ndim

    @property
    def size(self) -> int:
        return self._value.size

    @property
    def dtype(self) -> np.dtype:
        return self._value.dtype

    @property
    def T(self) -> Any:
        return shapes.transpose(self, axes=tuple(range(self.ndim))[::-1])

    @property
    def mT(self) -> Any:
        return call_function(np.swapaxes, (self, -1, -2), {})

    def __len__(self) -> int:
        if not self.ndim:
            raise UnsupportedError("A 0-d Tensor has no length. Use .item() for its number.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        key, arrays = split_key(index)
        return indexing.getitem(self, *arrays, key=key)

    def reshape(self, *shape: Any, order: str = "C") -> Any:
        return call_function(np.reshape, (self, shape[0] if len(shape) == 1 else shape, order), {})

    def transpose(self, *axes: Any) -> Any:
        return call_function(np.transpose, (self, axes[0] if len(axes) == 1 else axes or None), {})

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        return arithmetic.astype(self, dtype=to_dtype(dtype))

    copy = clone = unary(arithmetic.identity)
    flatten = ravel = method(np.ravel)
    all, any = method(np.all), method(np.any)
    argmax, argmin, argsort = method(np.argmax), method(np.argmin), method(np.argsort)
    clip, round, dot = method(np.clip), method(np.round), method(np.dot)
    diagonal, trace = method(np.diagonal), method(np.trace)
    max, min = method(np.max), method(np.min)
    mean, std, var = method(np.mean), method(np.std), method(np.var)
    repeat, take = method(np.repeat), method(np.take)
    squeeze, swapaxes = method(np.squeeze), method(np.swapaxes)
    sum, prod, cumsum = method(np.sum), method(np.prod), method(np.cumsum)

    __matmul__, __rmatmul__ = binary(linalg.matmul), reflected(linalg.matmul)
    __eq__ = _equality(logic.equal, unlike=False)  # type: ignore[assignment]
    __ne__ = _equality(logic.not_equal, unlike=True)  # type: ignore[assignment]
    __lt__, __le__ = binary(logic.less), binary(logic.less_equal)
    __gt__, __ge__ = binary(logic.greater), binary(logic.greater_equal)
    __and__ = __rand__ = binary(logic.bitwise_and)
    __or__ = __ror__ = binary(logic.bitwise_or)
    __xor__ = __rxor__ = binary(logic.bitwise_xor)
    __invert__ = unary(logic.invert)
    __rshift__ = binary(logic.right_shift)
