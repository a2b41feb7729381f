"""The ndarray-like face of a Tensor. Most methods are NumPy's function of the same name."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..errors import ShapeError, UnsupportedError
from ..habits import minding_keywords, misspelt, with_habits
from ..ops import arithmetic, indexing, linalg, logic, shapes
from ..places import is_method_call, outermost_call
from .convert import to_dtype
from .operators import Operators, binary, reflected, unary
from .selecting import split_key
from .table import call_function

_MAX_CUTS = 32
IN_A_LOOP = object()  # the `_base` of a row in a loop, whatever it was cut from


def method(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(self: Any, *args: Any, **options: Any) -> Any:
        return call_function(function, (self, *args), options)

    call.__doc__ = f"As `numpy.{function.__name__}`."
    return call


def _equality(op: Any, unlike: bool) -> Callable[[Any, Any], Any]:
    def compare(self: Any, other: Any) -> Any:
        if getattr(other, "__array_ufunc__", True) is None:  # it asks to answer, as `approx` does
            return NotImplemented
        return unlike if other is None or isinstance(other, str) else op(self, other)

    return compare


def _way_round(in_scipy: str | None) -> str:
    if in_scipy in ("logsumexp", "softmax", "log_softmax"):
        return f"Write tx.{in_scipy} for SciPy's."
    if in_scipy:
        return (
            f"SciPy's {in_scipy} takes only arrays. Write it with np.linalg or scipy.special's "
            "ufuncs, or declare it with tx.primitive. A function for SciPy's optimizers can run "
            "under tx.no_grad()."
        )
    return (
        "Write tx.Tensor([[a, b], [c, d]]) or np.stack([t, u]) for np.array of Tensors, "
        "np.dot(a, t) for a.dot(t), or t.numpy() to get just the numbers. A function for SciPy "
        "can run under tx.no_grad()."
    )


@with_habits("t")
class ArrayMethods(Operators):
    __slots__ = ()
    __hash__ = Operators.__hash__
    __pandas_priority__ = 5000  # `frame * tensor` is ours to answer, not pandas'

    _value: Any
    label: str | None
    requires_grad: bool
    _read: Callable[[str], Any]  # the array, which is about to leave the graph in the named way
    _check_float: Callable[[], None]

    @property
    def shape(self) -> tuple[int, ...]:
        return self._value.shape

    @property
    def ndim(self) -> int:
        return self._value.ndim

    @property
    def size(self) -> int:
        if is_method_call():
            raise misspelt("t.size()")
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
        # The gradient of each cut is as large as what it was cut from, so long axes go in rounds.
        if len(self) > _MAX_CUTS and self.requires_grad:
            return itertools.chain.from_iterable(np.array_split(self, _MAX_CUTS))  # type: ignore[call-overload]
        return map(self._row, range(len(self)))

    def _row(self, i: int) -> Any:
        row = self[i]
        row._base = IN_A_LOOP  # a loop that changes its rows means to change the whole
        return row

    def __getitem__(self, index: Any) -> Any:
        key, arrays = split_key(index)
        return indexing.getitem(self, *arrays, key=key)

    def reshape(self, *shape: Any, order: str = "C") -> Any:
        return call_function(np.reshape, (self, shape[0] if len(shape) == 1 else shape, order), {})

    def transpose(self, *axes: Any) -> Any:
        if self.ndim == len(axes) == 2 and axes in ((0, 1), (-2, -1), (0, -1), (-2, 1)):
            raise UnsupportedError(
                f"transpose{axes} of a matrix does nothing in NumPy, and swaps in PyTorch. Write "
                ".T to swap the axes, or give their new order as a tuple."
            )
        return call_function(np.transpose, (self, axes[0] if len(axes) == 1 else axes or None), {})

    @minding_keywords
    def flatten(self, order: str = "C") -> Any:
        flat = self.ravel(order)
        flat._base = None  # unlike `ravel`, it is a copy in NumPy
        return flat

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        return arithmetic.astype(self, dtype=to_dtype(dtype))

    copy = clone = unary(arithmetic.identity)
    ravel = method(np.ravel)
    all, any = method(np.all), method(np.any)
    argmax, argmin, argsort = method(np.argmax), method(np.argmin), method(np.argsort)
    clip, round, dot = method(np.clip), method(np.round), method(np.dot)
    diagonal, trace = method(np.diagonal), method(np.trace)
    max, min = method(np.max), method(np.min)
    mean, std, var = method(np.mean), method(np.std), method(np.var)
    repeat, take = method(np.repeat), method(np.take)
    squeeze, swapaxes = method(np.squeeze), method(np.swapaxes)
    sum, cumsum = method(np.sum), method(np.cumsum)
    prod, cumprod = method(np.prod), method(np.cumprod)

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

    # Leaving the graph

    def _number(self, how: str) -> Any:
        if self.size != 1:
            raise ShapeError(
                f"{how} needs one number, but this Tensor has shape {self.shape}. "
                "Reduce it first, as with .sum(), .any() or .all()."
            )
        return self._read(how).item()

    def numpy(self) -> np.ndarray:
        """A copy of the numbers as they are now."""
        return self._read(".numpy()").copy()

    def tolist(self) -> Any:
        return self._read(".tolist()").tolist()

    def item(self) -> Any:
        return self._number(".item()")

    def __bool__(self) -> bool:
        return bool(self._number("A truth test"))

    def __float__(self) -> float:
        self._check_float()
        return float(self._number("float()"))

    def __int__(self) -> int:
        return int(self._number("int()"))

    def __index__(self) -> int:
        return self._read("Use as a Python index").__index__()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self.requires_grad:
            raise UnsupportedError(
                "Making a NumPy array of a Tensor that needs a gradient would cut the graph. "
                + _way_round(outermost_call("scipy"))
            )
        return np.array(self._read("Conversion to a NumPy array"), dtype)

    def __format__(self, spec: str) -> str:
        return format(self._number("Formatting"), spec) if spec else repr(self)

    def __repr__(self) -> str:
        name = type(self).__name__
        parts = [np.array2string(self._read("Printing"), separator=", ", prefix=f"{name}(")]
        parts += [f"dtype={self.dtype}"] * (self.dtype not in (np.float64, np.int64, np.bool_))
        parts += ["requires_grad=True"] * self.requires_grad
        parts += [f"label={self.label!r}"] * (self.label is not None)
        return f"{name}({', '.join(parts)})"
