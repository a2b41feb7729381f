"""Changing a Tensor in place.

An array is never written to while a graph may hold it: the Tensor takes another. So a backward pass
sees the numbers that the forward pass saw, and Tensors never share changes.
"""

import weakref
from collections.abc import Callable
from typing import Any, Self

from ..errors import GraphError, ShapeError, UnsupportedError
from ..numpy_api.methods import IN_A_LOOP, ArrayMethods
from ..numpy_api.selecting import split_key
from ..numpy_api.table import cast
from ..ops import Op, arithmetic, indexing, shapes
from ..places import stores_result_back
from .mode import current
from .node import Node, ancestors

_LOST_WRITE = (
    "This Tensor was cut from another, which would not see the change. Index the original, as in "
    "t[i, j] = v or t[i] -= v. To change this one alone, write x = x - v, or change a .copy()."
)


def _in_place(op: Op) -> Callable[[Any, Any], Any]:
    """In a graph, `h += x` means `h = h + x`, and other names keep the old `h`. Else it assigns."""

    def update(self: Changeable, other: Any) -> Any:
        is_stored = self._base and self._base is not IN_A_LOOP and stores_result_back()  # t[i] += x
        if self._base and not is_stored and self._base_is_held():
            raise UnsupportedError(_LOST_WRITE)
        result = op(self, other)
        if result.requires_grad and not (self.requires_grad and self.is_leaf):
            return cast(result, self.dtype) if self.dtype.kind == "f" else result
        if self.op is not None and self.op.is_view:
            self._forget()
        return self.assign(result)

    return update


class Changeable(ArrayMethods, Node):
    """The part of `Tensor` that writes."""

    __slots__ = ("_base", "_past", "_unshared")
    _base: Any  # a weak reference to the leaf that NumPy would carry a change over to, if any
    _unshared: bool  # whether nothing else holds `_value`, so that writing into it would be safe
    _convert: Callable[[Any], Any]  # `as_tensor`
    _twin: Callable[[], Any]  # another Tensor that is the same node
    _become: Callable[[Any], None]  # be the same node as another

    @property
    def is_leaf(self) -> bool:
        return not (self._requires_grad and self.inputs)

    def assign(self, values: Any) -> Self:
        """Replace the numbers, keeping the shape and dtype."""
        self._check_is_whole()
        values = self._convert(values)
        if current().grad and (self.requires_grad or values.requires_grad):
            raise GraphError(
                "Changing this Tensor in place cannot be differentiated. Change a .copy() of it, "
                "as in t[...] = v, or update it under tx.no_grad()."
            )
        self._take(self._fitted(values, "A new value", broadcast=True))
        return self

    def __setitem__(self, index: Any, values: Any) -> None:
        key, arrays = split_key(index)
        if self.dtype.kind != "f" and current().grad and self._convert(values).requires_grad:
            self._fitted(values, "A new value", broadcast=True)  # which refuses
        result = indexing.setitem(self, values, *arrays, key=key)
        if result.requires_grad and self._can_join_a_graph():
            self._check_is_whole()
            self._rewrite(result)
        else:
            self.assign(result)

    __iadd__, __isub__ = _in_place(arithmetic.add), _in_place(arithmetic.subtract)
    __imul__, __itruediv__ = _in_place(arithmetic.multiply), _in_place(arithmetic.divide)
    __ipow__, __imod__ = _in_place(arithmetic.power), _in_place(arithmetic.remainder)
    __ifloordiv__ = _in_place(arithmetic.floor_divide)

    def _note_base(self, source: Any) -> None:
        """This is a view of `source`. NumPy writes through neither a number nor a broadcast."""
        if isinstance(source, Changeable) and self.ndim and self.op is not shapes.broadcast_to:
            if source.op is None or source._base is IN_A_LOOP:
                self._base = weakref.ref(getattr(source, "owner", source))
            else:
                self._base = source._base

    def _base_is_held(self) -> bool:
        if not self._requires_grad:
            self.inputs = self.saved = ()  # which hold it too
        return self._base is IN_A_LOOP or self._base() is not None

    def _can_join_a_graph(self) -> bool:
        return not (self.is_leaf and self._keeps_grad)  # a parameter must stay a leaf

    def _check_is_whole(self) -> None:
        op = getattr(self, "owner", self).op
        if op is not None and op.is_view:
            raise UnsupportedError(_LOST_WRITE)

    def _rewrite(self, result: Any) -> None:
        """Become `result`. What has used this Tensor so far will find it as it was in `_past`."""
        past = self._twin()
        self._announce(result)
        self._become(result)
        self._past = past
        ancestors(self, since=past.order + 1)  # points them at it now, so that no cycle is left

    def _take(self, source: Any) -> None:
        """Have the numbers of `source`, and stay the same node."""
        self._announce(source)
        self._value = source._value
        self._unshared = source._unshared = False
        self._forget()
        if source.logits is not None and not self._keeps_grad and not self._requires_grad:
            self.logits = source.logits._replace(source=None)

    def _announce(self, source: Any) -> None:
        mode = current()
        if mode.watcher:
            mode.watcher.write(self, source)
        if mode.journal:
            mode.journal.write(self)

    def _forget(self) -> None:
        """New numbers did not come from the old op."""
        self.logits = None
        if not self._requires_grad:
            self.op, self.inputs, self.saved = None, (), ()

    def _fitted(self, values: Any, what: str, broadcast: bool) -> Any:
        fitted = self._convert(values)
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
