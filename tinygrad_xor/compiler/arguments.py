"""How a call's arguments enter a trace, and what later calls must have in common with them."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..autograd import Tensor
from ..autograd.convert import to_array
from ..autograd.tensor import wrap
from ..autograd.trees import Structure, flatten, unflatten
from ..errors import GraphError
from ..ops import Op
from ..ops.activations import sigmoid
from .guards import Guard, Guards, Subject
from .program import Var
from .trace import Trace


def split(args: tuple[Any, ...], options: dict[str, Any]) -> tuple[list[Any], Structure]:
    """The leaves of the arguments, with every kind of array turned into a plain ndarray."""
    leaves, structure = flatten((args, options))
    return [_clean(leaf) for leaf in leaves], structure


def _clean(leaf: Any) -> Any:
    if isinstance(leaf, Tensor) or not hasattr(type(leaf), "__array__") or isinstance(leaf, str):
        return leaf
    is_clean = type(leaf) is np.ndarray and leaf.dtype.kind in "biuf" and leaf.dtype.isnative
    return leaf if is_clean else to_array(leaf)


def _refuse(g: Any, out: Any, x: Any) -> None:
    raise GraphError(
        "A gradient cannot pass into or out of a compiled function. "
        "Compile the whole step, with backward() inside it, or none of it."
    )


_BOUNDARY = Op("compiled", lambda x: x, (_refuse,))
_BEYOND = Tensor(0.0, requires_grad=True, label="compiled function")


def sealed(array: np.ndarray) -> Tensor:
    """A Tensor that would have carried a gradient. It refuses one, not to pose as a constant."""
    tensor = wrap(array)
    tensor.op, tensor.inputs, tensor.saved = _BOUNDARY, (_BEYOND,), (array, _BEYOND._value)
    tensor._requires_grad = True
    return tensor


def logits_in(y: Tensor) -> Any:
    """The logits that `y` remembers, if it is a sigmoid's result."""
    return y.saved[1] if y.op is sigmoid and y.saved[0] is y._value else None


def after_sigmoid(y: Tensor, logits: np.ndarray) -> Tensor:
    """`y`, remembering its logits across the boundary as a sigmoid's result does."""
    y.op, y.saved = sigmoid, (y._value, logits)
    y.inputs = (sealed(logits),) if y.requires_grad else ()
    return y


class Arguments:
    """The leaves of one call, which generated code knows as `a0`, `a1` and so on."""

    def __init__(self, leaves: list[Any], reachable: Any, trace: Trace, guards: Guards) -> None:
        self.sources: dict[Var, str] = {}  # how to fetch the inputs that are not state
        self.holders: dict[int, str] = {}  # how to find a Tensor that may be state, by its id
        self._stand_ins: list[tuple[Tensor, np.ndarray]] = []
        self._flags: list[tuple[Tensor, bool]] = []
        self.guards: list[Guard] = []
        self._trace, self._names, self._reachable = trace, guards, reachable
        self.values = [self._enter(leaf, f"a{i}", f"argument {i}") for i, leaf in enumerate(leaves)]

    def call(self, fn: Callable[..., Any], structure: Structure) -> tuple[Any, bool]:
        """`fn`'s result, and whether it changed its arguments in a way that cannot be repeated."""
        args, options = unflatten(structure, self.values)
        try:
            result = fn(*args, **options)
        finally:
            flipped = [leaf for leaf, flag in self._flags if leaf.requires_grad != flag]
            for leaf in flipped:
                leaf.requires_grad = not leaf.requires_grad
        after, layout = flatten((args, options))
        is_rearranged = layout != structure or any(map(operator.is_not, after, self.values))
        is_assigned = any(tensor._value is not value for tensor, value in self._stand_ins)
        return result, bool(flipped) or is_rearranged or is_assigned

    def _enter(self, leaf: Any, code: str, subject: str) -> Any:
        def guard(test: str, aspect: str) -> None:
            self.guards.append(Guard(test, Subject(subject).aspect(aspect)))

        name = self._names.name
        if not isinstance(leaf, np.ndarray | Tensor):
            guard(self._names.holds(code, leaf), "value")
            return leaf
        guard(f"type({code}) is {name(type(leaf))}", "type")
        array = code if isinstance(leaf, np.ndarray) else f"{code}._value"
        guard(f"{array}.shape == {leaf.shape}", "shape")
        guard(f"{array}.dtype == {name(leaf.dtype)}", "dtype")
        if isinstance(leaf, np.ndarray):
            return self._input(leaf, code)

        owner, holder = (leaf.owner, f"{code}.owner") if hasattr(leaf, "owner") else (leaf, code)
        if id(owner) in self._reachable:
            guard(f"{holder} is {name(owner)}", "identity")
            return leaf
        if id(owner) in self.holders:
            guard(f"{holder} is {self.holders[id(owner)]}", "identity")
            return leaf
        others = "".join(f" and {holder} is not {other}" for other in self.holders.values())
        guard(f"id({holder}) not in captured{others}", "identity")
        self.holders[id(owner)] = holder
        guard(f"{code}._requires_grad is {leaf.requires_grad}", "requires_grad")
        guard(f"{code}.is_leaf is {leaf.is_leaf}", "history")
        remembers = logits_in(leaf) is not None
        guard(f"({name(logits_in)}({code}) is None) is {not remembers}", "history")
        if leaf.is_leaf and not remembers:
            self._flags.append((leaf, leaf.requires_grad))
            return leaf
        # Its graph belongs to this call alone, so the trace gets a stand-in without it.
        value = self._input(leaf._value, array)._value
        stand_in = sealed(value) if leaf.requires_grad else wrap(value)
        self._stand_ins.append((stand_in, value))
        if remembers:
            after_sigmoid(stand_in, self._input(leaf.saved[1], f"{code}.saved[1]")._value)
        return stand_in

    def _input(self, array: np.ndarray, code: str) -> Tensor:
        tensor = self._trace.input(array)
        self.sources[self._trace.inputs[-1]] = code
        return tensor
