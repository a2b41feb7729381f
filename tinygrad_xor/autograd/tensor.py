"""`Tensor`: an array that remembers how it was made.

A Tensor's array is never changed while anything else may hold it: `assign` swaps in another. So a
backward pass always sees the numbers that the forward pass saw, and Tensors never share changes.
"""

import weakref
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from ..errors import GraphError, ShapeError, UnsupportedError
from ..ops import Array, Op, activations, arithmetic, indexing, shapes
from .array_methods import ArrayMethods
from .backward import accumulate
from .convert import holds_nodes, to_array, to_dtype
from .mode import current, is_tracing, using
from .node import NO_SETTINGS, Node, next_order
from .numpy_api.selecting import split_key
from .numpy_api.table import cast


def _in_place(op: Op) -> Callable[[Any, Any], Any]:
    def update(self: "Tensor", other: Any) -> "Tensor":
        result = op(self, other)
        if result.requires_grad and not (self.requires_grad and self.is_leaf):
            # `h += x` inside a graph means `h = h + x`.
            return cast(result, self.dtype) if self.dtype.kind == "f" else result
        if self.op in VIEWS:
            self._forget()  # `t[i] += x` comes here, and then Python stores the result in `t`
        return self.assign(result)

    return update


class Tensor(ArrayMethods):
    """An array that NumPy functions can be differentiated through.

    >>> w = tx.Tensor([1.0, 2.0, 3.0], requires_grad=True)
    >>> np.sum(w * w).backward()
    >>> w.grad
    Tensor([2., 4., 6.])
    """

    # `_private`: nothing else holds `_value`, so compiled code may update it in place.
    __slots__ = ("_grad", "_keeps_grad", "_private", "_requires_grad", "_value", "settings")
    _grad: "Tensor | None"
    _private: bool

    def __init__(
        self, data: Any, requires_grad: bool = False, dtype: Any = None, label: str | None = None
    ) -> None:
        if isinstance(data, Tensor):  # a new leaf, and still in sight of a trace
            array = data.detach().astype(dtype or data.dtype)._value
        else:
            array = to_array(data)
            array = array if dtype is None else array.astype(to_dtype(dtype), copy=False)
        if requires_grad and dtype is not None and array.dtype.kind != "f":
            raise UnsupportedError(f"{array.dtype} data has no gradient. Ask for a float dtype.")
        self._start(array)
        self.label = label
        if requires_grad:
            self.requires_grad = True

    def _start(self, array: np.ndarray) -> Self:
        """Become a leaf round `array`, without copying it."""
        self._value = array
        self._grad = self.op = self.label = self.scope = None
        self._requires_grad = self._keeps_grad = self._private = False
        self.inputs = self.saved = ()
        self.settings = NO_SETTINGS
        self.order = next_order()
        return self

    # Gradients

    @property
    def is_leaf(self) -> bool:
        return not (self._requires_grad and self.inputs)

    @property  # type: ignore[override]
    def requires_grad(self) -> bool:
        return self._requires_grad

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if not self.is_leaf:
            if wanted:
                return
            raise GraphError("Only a leaf can stop needing a gradient. Use .detach() here.")
        if wanted and self.dtype.kind != "f":
            self._take(self.astype(np.float64))
        self.op, self.inputs, self.saved = None, (), ()
        self._requires_grad = self._keeps_grad = bool(wanted)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        self.requires_grad = requires_grad
        return self

    @property
    def grad(self) -> "Tensor | None":
        """The gradient that `backward()` has added up here, or None if none has arrived."""
        if watcher := current().watcher:
            watcher.use_grad(self, writing=False)
        if self._grad is not None:
            self._grad._private = False
        return self._grad

    @grad.setter
    def grad(self, gradient: Any) -> None:
        if gradient is not None and gradient is not self._grad:
            gradient = self._fitted(gradient, "A gradient", broadcast=False).detach()
        if watcher := current().watcher:
            watcher.use_grad(self, writing=True)
        self._grad = gradient

    def retain_grad(self) -> Self:
        """Keep `.grad` at this intermediate result, as a leaf does."""
        self._keeps_grad = True
        return self

    def backward(self, gradient: Any = None) -> None:
        """Add this Tensor's gradient to `.grad` of every leaf that needs one."""
        if not self.requires_grad:
            raise GraphError(
                "This Tensor depends on nothing that needs a gradient. Give a leaf "
                "requires_grad=True, and look for no_grad(), detach() or .data on the way."
            )
        if gradient is not None:
            seed = self._fitted(gradient, "The upstream gradient", broadcast=False)._value
        elif self.size == 1:
            seed = np.array(1, self.dtype, ndmin=self.ndim)
        else:
            raise GraphError(
                f"backward() needs one number, but this Tensor has shape {self.shape}. "
                "Use .sum() or .mean() first, or pass the upstream gradient."
            )
        if is_tracing():
            with using(grad=False):
                accumulate(self, wrap(seed), pull_as_tensors)
        else:
            accumulate(self, seed)

    def _receive(self, gradient: Array) -> None:
        earlier = self.grad
        if isinstance(gradient, Tensor):
            self.grad = gradient if earlier is None else earlier + gradient
        elif earlier is None:  # a rule may hand one array, or views of it, to several arguments
            self._grad = wrap(np.array(gradient, order="C"))
        else:
            self._grad = wrap(np.asarray(earlier._value + gradient))

    # Changing the numbers

    def assign(self, values: Any) -> Self:
        """Replace the numbers, keeping the shape and dtype. All changes of state come here."""
        if getattr(self, "owner", self).op in VIEWS:
            raise UnsupportedError(
                "This Tensor was cut from another, which would not see the change. Index the "
                "original once, as in t[i, j] = v, or change a .copy()."
            )
        values = as_tensor(values)
        if current().grad and (self.requires_grad or values.requires_grad):
            raise GraphError(
                "Changing a Tensor in place cannot be differentiated. Build a new one (with "
                "np.where, np.stack or np.concatenate), or update it under tx.no_grad()."
            )
        self._take(self._fitted(values, "A new value", broadcast=True))
        return self

    def _take(self, source: "Tensor") -> None:
        if watcher := current().watcher:
            watcher.write(self, source)
        self._value = source._value
        self._private = source._private = False
        self._forget()

    def _forget(self) -> None:
        """New numbers did not come from the old op."""
        if not self._requires_grad:
            self.op, self.inputs, self.saved = None, (), ()

    def _fitted(self, values: Any, what: str, broadcast: bool) -> "Tensor":
        fitted = as_tensor(values)
        if fitted.dtype.kind == "f" and self.dtype.kind != "f":
            raise UnsupportedError(
                f"{what} of dtype {fitted.dtype} would be truncated in this {self.dtype} Tensor. "
                "Make it a float Tensor first, with .astype(float)."
            )
        if fitted.shape != self.shape:
            pairs = zip(fitted.shape[::-1], self.shape[::-1], strict=False)
            if not broadcast or fitted.ndim > self.ndim or any(n not in (1, m) for n, m in pairs):
                raise ShapeError(f"{what} must have shape {self.shape}, not {fitted.shape}.")
            fitted = shapes.broadcast_to(fitted, shape=self.shape)
        return arithmetic.astype(fitted, dtype=self.dtype)

    def __setitem__(self, index: Any, values: Any) -> None:
        key, arrays = split_key(index)
        if not (current().grad and as_tensor(values).requires_grad):  # or `assign` will refuse
            values = indexing.setitem(self, values, *arrays, key=key)
        self.assign(values)

    __iadd__, __isub__ = _in_place(arithmetic.add), _in_place(arithmetic.subtract)
    __imul__, __itruediv__ = _in_place(arithmetic.multiply), _in_place(arithmetic.divide)
    __ipow__, __imod__ = _in_place(arithmetic.power), _in_place(arithmetic.remainder)
    __ifloordiv__ = _in_place(arithmetic.floor_divide)

    @property
    def data(self) -> "Tensor":
        """These same numbers without the graph. Writing to it changes this Tensor."""
        window = Data(self)
        return _windows.setdefault(id(window.owner), window)

    @data.setter
    def data(self, values: Any) -> None:
        window = _windows.get(id(self))
        with using(grad=False):
            before = self.detach()
            self.assign(values)
        if window is not None and window is not values:  # as in PyTorch, it keeps the old numbers
            _windows.pop(id(self)).owner = before

    def __getstate__(self) -> tuple[Any, ...]:  # copies and pickles are leaves
        attributes = getattr(self, "__dict__", {})
        return self.numpy(), self.requires_grad, self.label, self.grad, attributes

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._start(np.array(state[0]))
        self.requires_grad, self.label, self.grad = state[1:4]
        getattr(self, "__dict__", {}).update(state[4])

    def sigmoid(self) -> "Tensor":
        return activations.sigmoid(as_float(self))


class Data(Tensor):
    """What `Tensor.data` gives: a live window on another Tensor's numbers."""

    __slots__ = ("owner",)

    def __init__(self, owner: Tensor) -> None:
        self.owner: Tensor = getattr(owner, "owner", owner)
        self._start(owner._value)

    _value = property(lambda self: self.owner._value, lambda self, array: None)
    _private = property(  # type: ignore[assignment]
        lambda self: False, lambda self, private: setattr(self.owner, "_private", private)
    )

    def _take(self, source: Tensor) -> None:
        self.owner._take(source)

    def __repr__(self) -> str:
        return repr(self.detach())

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor, (self.numpy(),)


_windows: weakref.WeakValueDictionary[int, Data] = weakref.WeakValueDictionary()  # by owner's id
VIEWS = (indexing.getitem, shapes.reshape, shapes.transpose, shapes.broadcast_to)


def wrap(array: np.ndarray) -> Tensor:
    """A Tensor round an array that nobody will change, without a copy."""
    return object.__new__(Tensor)._start(array)


def as_tensor(data: Any) -> Tensor:
    """`data` as a Tensor. Values, and lists that hold Tensors or Values, keep their graph."""
    if isinstance(data, Tensor):
        return data
    if isinstance(data, Node):
        return recall(data, data._value)
    if holds_nodes(data):
        return np.stack([as_tensor(item) for item in data])  # type: ignore[return-value, type-var]
    return wrap(to_array(data))


def as_float(data: Any, dtype: Any = np.float64) -> Tensor:
    """`data` as a Tensor, with integers and booleans turned into `dtype`."""
    tensor = data if isinstance(data, Tensor) else as_tensor(data)
    return tensor if tensor._value.dtype.kind == "f" else tensor.astype(dtype)


def recall(source: Node | None, saved: Array) -> Tensor:
    """`source` as a Tensor, with the numbers that it had when `saved` was kept."""
    if isinstance(source, Tensor) and source._value is saved:
        return source
    then = wrap(np.asarray(saved))
    if source is not None and source.requires_grad and current().grad:
        then.op, then.inputs, then.saved = arithmetic.identity, (source,), (then._value, saved)
        then._requires_grad = True
    return then


def pull_as_tensors(node: Node, rule: Callable[..., Array], g: Array) -> Tensor:
    """Run a rule on Tensors, so that its own work is recorded."""
    if watcher := current().watcher:
        watcher.revisit(node)
    pairs = zip((node, *node.inputs), node.saved, strict=True)
    values = [saved if source is None else recall(source, saved) for source, saved in pairs]
    part = watcher.pull(node, rule, g, values) if watcher else rule(g, *values, **node.settings)
    return as_tensor(part)
