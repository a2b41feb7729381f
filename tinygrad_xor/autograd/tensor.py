"""`Tensor`: an array that remembers how it was made."""

import weakref
from typing import Any, Self

import numpy as np

from ..calls import next_order
from ..errors import GraphError, UnsupportedError
from ..habits import minding_keywords
from ..numpy_api.convert import NUMBERS, holds_nodes, to_array, to_dtype
from ..numpy_api.operators import NO_SETTINGS
from ..numpy_api.running import run
from ..ops import Array, Op, activations, arithmetic
from ..ops.op import Primitive, quiet
from . import history
from .backward import backward, conform
from .changes import Changeable
from .logits import Logits, logits_in, moved
from .mode import current, is_tracing, using
from .node import Node


def apply(op: Op, operands: tuple[Any, ...], settings: dict[str, Any]) -> Tensor:
    """Every op on a Tensor comes through here."""
    if watcher := current().watcher:
        operands = tuple(as_tensor(x) if holds_nodes(x) else x for x in operands)
        result = watcher.apply(record, op, operands, settings)
    else:
        result = record(op, operands, settings)
    if op.moves:
        if len(operands) > 1 or getattr(operands[0], "logits", None):
            result.logits = moved(op, operands, settings, result, recall_logits)
        if op.is_view and len(operands) == 1:
            result._note_base(operands[0])
    elif op.saturates:
        result.logits = logits_in(operands[0], result._requires_grad)
    return result


def _unwrap(operands: tuple[Any, ...]) -> tuple[list[Any], list[Array], bool]:
    """Each operand's node (None for plain data) and numbers, and whether any needs a gradient."""
    inputs: list[Any] = []
    args, needs_grad = [], False
    for x in operands:
        if not isinstance(x, Tensor):
            if type(x) in NUMBERS or not (isinstance(x, Node) or holds_nodes(x)):
                inputs.append(None)
                args.append(x if type(x) in NUMBERS else to_array(x))
                continue
            x = as_tensor(x)
        x._unshared = False
        needs_grad |= x._requires_grad
        inputs.append(x)
        args.append(x._value)
    return inputs, args, needs_grad


def record(op: Op, operands: tuple[Any, ...], settings: dict[str, Any]) -> Tensor:
    """Run `op` on the operands' arrays, and make the result a node that points at them."""
    inputs, args, needs_grad = _unwrap(operands)
    out, mode = run(op, args, settings), current()
    node = _new(Tensor)._start(out)
    node.op, node.settings, node.scope = op, settings, mode.scope
    if not mode.grad or op is arithmetic.detach:
        return node
    is_float = out.dtype.kind in "fO"  # an object is a tuple of several results
    if op.elementwise and is_float and len(args) > 1:  # so that `1 / 0` in a rule is NumPy's
        args = [out.dtype.type(arg) if type(arg) in NUMBERS else arg for arg in args]
    if needs_grad and is_float and op.rules:  # the usual case: it joins the graph
        node._requires_grad, node.inputs, node.saved = True, tuple(inputs), (out, *args)
        for x in inputs:
            if x is not None and x.inputs and not x._requires_grad:
                history.remember_for_good(x)
    elif out.size <= history.MAX_ENTRIES:  # no gradient, but someone may ask how it was made
        node.inputs, node.saved = tuple(inputs), (out, *args)
        history.remember_for_now(node)
    return node


def as_tensor(data: Any) -> Tensor:
    """`data` as a Tensor. Values, and lists that hold Tensors or Values, keep their graph."""
    if isinstance(data, Tensor):
        return data
    if isinstance(data, Node):
        if (watcher := current().watcher) and (stand_in := watcher.as_tensor(data)) is not None:
            return stand_in
        tensor = recall(data, data._value)
        tensor.logits = data.logits if data.saved and data.saved[0] == data._value else None
        return tensor
    if holds_nodes(data):
        return np.stack([as_tensor(item) for item in data])  # type: ignore[return-value, type-var]
    return wrap(to_array(data))


class Tensor(Changeable):
    """An array that NumPy functions can be differentiated through.

    >>> w = tx.Tensor([1.0, 2.0, 3.0], requires_grad=True)
    >>> np.sum(w * w).backward()
    >>> w.grad
    Tensor([2., 4., 6.])
    """

    __slots__ = (
        "_grad",
        "_keeps_grad",
        "_requires_grad",
        "_seed",
        "_value",
        "_was_walked",
        "inputs",
        "saved",
    )
    _grad: Tensor | None
    _seed: Array  # what the latest backward pass from here began with

    __apply_op__ = staticmethod(apply)
    _convert = staticmethod(as_tensor)

    def __init__(
        self, data: Any, requires_grad: bool = False, dtype: Any = None, label: str | None = None
    ) -> None:
        if holds_nodes(data):
            data = as_tensor(data)
            if type(self) is Tensor and not requires_grad:  # it keeps the graph of its entries
                self._start(data._value)._become(data if dtype is None else data.astype(dtype))
                self.label = label
                return
        if isinstance(data, Tensor):
            if current().in_transform or not requires_grad:
                refuse_to_cut(data, f"{type(self).__name__}(t)")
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
        self._grad = self.op = self.label = self.scope = self.logits = self._past = None
        self._requires_grad = self._keeps_grad = self._was_walked = False
        self._unshared, self._base = False, None
        self.inputs = self.saved = ()
        self.settings = NO_SETTINGS
        self.order = next_order()
        return self

    def _become(self, other: Tensor) -> None:  # type: ignore[override]
        for name in _WHAT_A_NODE_IS:
            setattr(self, name, getattr(other, name))
        self._unshared = other._unshared = False

    def _twin(self) -> Tensor:  # type: ignore[override]
        twin = wrap(self._value)
        twin._become(self)
        return twin

    def _can_join_a_graph(self) -> bool:
        return type(self) is Tensor and super()._can_join_a_graph()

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
        self.op, self.inputs, self.saved, self.logits = None, (), (), None
        self._base = None
        self._requires_grad = bool(wanted)
        self._keeps_grad |= self._requires_grad  # a frozen parameter is still a parameter

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        self.requires_grad = requires_grad
        return self

    @property
    def grad(self) -> Tensor | None:
        """The gradient that `backward()` has added up here, or None if none has arrived."""
        if watcher := current().watcher:
            watcher.use_grad(self, writing=False)
        if self._grad is not None:
            self._grad._unshared = False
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

    @minding_keywords
    def backward(self, gradient: Any = None) -> None:
        """Add this Tensor's gradient to `.grad` of every leaf that needs one."""
        if not self._requires_grad:
            raise GraphError(
                "This Tensor depends on nothing that needs a gradient. Give a leaf "
                "requires_grad=True, and look for no_grad(), detach() or .data on the way."
            )
        if gradient is not None:
            seed = self._fitted(gradient, "The upstream gradient", broadcast=False)._value
        elif self._value.size == 1:
            seed = np.array(1, self._value.dtype, ndmin=self._value.ndim)
        else:
            raise GraphError(
                f"backward() needs one number, but this Tensor has shape {self.shape}. "
                "Use .sum() or .mean() first, or pass the upstream gradient."
            )
        if is_tracing():
            with using(grad=False), np.errstate(all="ignore"):
                backward(self, wrap(seed), pull_as_tensors)
        else:
            backward(self, seed)
            self._seed = seed

    def _receive(self, gradient: Array) -> None:
        earlier = self.grad if current().watcher else self._grad
        if isinstance(gradient, Tensor):
            self.grad = gradient if earlier is None else earlier + gradient
        elif earlier is None:  # a rule may hand one array, or views of it, to several arguments
            self._grad = wrap(np.array(gradient, order="C"))
        else:
            self._grad = wrap(np.asarray(quiet(np.add)(earlier._value, gradient)))

    @property
    def data(self) -> Tensor:
        """These same numbers without the graph. Writing to it changes this Tensor."""
        window = Data(self)
        return _windows.setdefault(id(window.owner), window)

    @data.setter
    def data(self, values: Any) -> None:
        window = _windows.get(id(self))
        if current().in_transform:
            refuse_to_cut(values, "Setting .data")
        with using(grad=False):
            before = self.detach()
            self.assign(values)
        if window is not None and window is not values:  # as in PyTorch, it keeps the old numbers
            _windows.pop(id(self)).owner = before

    def __getstate__(self) -> tuple[Any, ...]:  # copies and pickles are leaves
        attributes = getattr(self, "__dict__", {})
        return self.numpy(), self.requires_grad, self.label, self.grad, attributes, self._keeps_grad

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._start(np.array(state[0]))
        self.requires_grad, self.label, self.grad = state[1:4]
        getattr(self, "__dict__", {}).update(state[4])
        self._keeps_grad |= any(state[5:])

    def sigmoid(self) -> Tensor:
        return activations.sigmoid(as_float(self))


class Data(Tensor):
    """What `Tensor.data` gives: a live window on another Tensor's numbers."""

    __slots__ = ("owner",)

    def __init__(self, owner: Tensor) -> None:
        self.owner: Tensor = getattr(owner, "owner", owner)
        self._start(owner._value)

    _value = property(lambda self: self.owner._value, lambda self, array: None)
    _unshared = property(  # type: ignore[assignment]
        lambda self: False, lambda self, private: setattr(self.owner, "_unshared", private)
    )

    def _take(self, source: Any) -> None:
        self.owner._take(source)

    def __repr__(self) -> str:
        return repr(self.detach())

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor, (self.numpy(),)


_windows: weakref.WeakValueDictionary[int, Data] = weakref.WeakValueDictionary()  # by owner's id
_new = object.__new__
_WHAT_A_NODE_IS = (
    "_value", "op", "inputs", "saved", "settings", "order", "scope", "logits", "_requires_grad",
    "_was_walked", "_past",
)  # fmt: skip


def wrap(array: np.ndarray) -> Tensor:
    """A Tensor round an array that nobody will change, without a copy."""
    return _new(Tensor)._start(array)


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


def recall_logits(logits: Logits) -> Tensor:
    source = logits.source
    return recall(None if source is None else source._as_of(logits.order + 1), logits.array)


def refuse_to_cut(values: Any, what: str) -> None:
    if current().grad and getattr(values, "requires_grad", False):
        raise GraphError(
            f"{what} would take the numbers of a Tensor that needs a gradient, and cut the graph. "
            "If that is meant, pass t.detach(). To keep the graph, use t or t.copy(), or for a "
            "module's weights tx.functional_call."
        )


def pull_as_tensors(node: Any, position: int, g: Array) -> Tensor | None:
    """A `Pull` that runs the rule on Tensors. So it is recorded, and has a derivative in turn."""
    rule, watcher = node.op.rules[position], current().watcher
    if watcher:
        watcher.revisit(node)
    pairs = zip((node, *node.inputs), node.saved, strict=True)
    values = [saved if source is None else recall(source, saved) for source, saved in pairs]
    part = watcher.pull(node, rule, g, values) if watcher else rule(g, *values, **node.settings)
    if part is None and type(node.op) is not Primitive:  # as from a loop that never uses it
        return None
    return conform(as_tensor(part), node.saved[position + 1], node.op.name, raw=False)
