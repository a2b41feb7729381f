"""How a call's arguments enter a trace, and what later calls must have in common with them."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..autograd import Tensor
from ..autograd.logits import logits_in
from ..autograd.tensor import wrap
from ..errors import GraphError
from ..guards.checks import Guard, Guards, Subject
from ..guards.mentions import package_of
from ..numpy_api.convert import to_array
from ..ops import Op
from ..places import PACKAGE
from ..staging.program import Var
from ..transforms.results import standing_for_arrays
from ..trees import Structure, flatten, unflatten
from .trace import Trace


class _Scalar(np.ndarray):
    """A NumPy scalar as an array. Unlike a true array's, its caller sees no change made to it."""


def split(args: tuple[Any, ...], options: dict[str, Any]) -> tuple[list[Any], Structure]:
    """The leaves of the arguments, with every kind of array turned into an ndarray.

    After them come the keys that `==` cannot tell apart, as it cannot 2 and 2.0.
    """
    leaves, structure = flatten((args, options))
    return [*map(_clean, leaves), *_odd_keys(structure)], structure


def _odd_keys(structure: Structure) -> Iterator[Any]:
    if structure is not None:
        yield from (
            key for key in structure[1] if not isinstance(key, Tensor) and type(key) is not str
        )
        for part in structure[2]:
            yield from _odd_keys(part)


def _clean(leaf: Any) -> Any:
    if isinstance(leaf, Tensor) or not hasattr(type(leaf), "__array__") or isinstance(leaf, str):
        return leaf
    if isinstance(leaf, np.generic):
        return to_array(leaf).view(_Scalar)
    is_clean = type(leaf) is np.ndarray and leaf.dtype.kind in "biuf" and leaf.dtype.isnative
    return leaf if is_clean else to_array(leaf)


def has_attributes(leaf: Any) -> bool:
    """Whether it is a Tensor of the user's own class, and so more than its numbers."""
    return isinstance(leaf, Tensor) and package_of(type(leaf)) != PACKAGE


def is_writable(leaf: Any) -> bool:
    """Whether plain code that changed it in place would change it for the caller too."""
    return type(leaf) is np.ndarray


WRITES_IN_ARRAY = (
    "it changes an array that it was given, in place",
    "Write w = w - 1 for w -= 1. To have the caller see the change, pass a Tensor.",
)
_REARRANGES = (
    "it changes a list, a dict, a result or a requires_grad that it was given",
    "A compiled program would not do that again. Return the new value instead.",
)


def _refuse(g: Any, out: Any, x: Any) -> None:
    raise GraphError(
        "A gradient cannot pass into or out of a compiled function. "
        "Compile the whole step, with backward() inside it, or none of it."
    )


_BOUNDARY = Op("compiled", lambda x: x, (_refuse,))
_BEYOND = Tensor(0.0, requires_grad=True, label="compiled function")


def sealed(array: np.ndarray, was_walked: bool = False) -> Tensor:
    """A Tensor that would have carried a gradient. It refuses one, not to pose as a constant."""
    tensor = wrap(array)
    tensor.op, tensor.inputs, tensor.saved = _BOUNDARY, (_BEYOND,), (array, _BEYOND._value)
    tensor._requires_grad, tensor._was_walked = True, was_walked
    return tensor


def with_logits(y: Tensor, array: np.ndarray, is_whole: bool) -> Tensor:
    """`y`, remembering its logits across the boundary."""
    z = sealed(array) if y.requires_grad else wrap(array)
    y.logits = logits_in(z, y.requires_grad, is_whole)
    return y


class Arguments:
    """The leaves of one call, which generated code knows as `a0`, `a1` and so on."""

    def __init__(self, leaves: list[Any], captured: set[int], trace: Trace, guards: Guards) -> None:
        self.sources: dict[Var, str] = {}  # how to fetch the inputs that are not state
        self.holders: dict[int, str] = {}  # how to find a Tensor that may be state, by its id
        self.change: tuple[str, str] | None = None  # a cause for refusal, and its fix
        self._stand_ins: list[tuple[Tensor, np.ndarray, tuple[str, str]]] = []
        self._arrays: list[Tensor] = []  # those that stand for arrays
        self._flags: list[tuple[Tensor, bool]] = []
        self.guards: list[Guard] = []
        self._trace, self._names, self._captured = trace, guards, captured
        self.values = [self._enter(leaf, f"a{i}", f"argument {i}") for i, leaf in enumerate(leaves)]

    def call(self, fn: Callable[..., Any], structure: Structure) -> Any:
        """`fn`'s result. A change to its arguments that cannot be repeated is noted in `change`."""
        args, options = unflatten(structure, self.values)
        try:
            with standing_for_arrays(self._arrays):
                result = fn(*args, **options)
        finally:
            flipped = [leaf for leaf, flag in self._flags if leaf.requires_grad != flag]
            for leaf in flipped:
                leaf.requires_grad = not leaf.requires_grad
        after, layout = flatten((args, options))
        is_replaced = any(map(operator.is_not, after, self.values, strict=False))  # keys come last
        is_rearranged = layout != structure or is_replaced
        changes = [why for tensor, value, why in self._stand_ins if tensor._value is not value]
        self.change = _REARRANGES if flipped or is_rearranged else next(iter(changes), None)
        return result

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
            tensor = self._input(np.asarray(leaf), code)
            self._arrays.append(tensor)
            self._stand_ins += [(tensor, tensor._value, WRITES_IN_ARRAY)] * is_writable(leaf)
            return tensor

        owner, holder = (leaf.owner, f"{code}.owner") if hasattr(leaf, "owner") else (leaf, code)
        if id(owner) in self._captured:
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
        logits, remembers = leaf.logits, leaf.logits is not None
        guard(
            f"({code}.logits and {code}.logits.is_whole) is {logits and logits.is_whole}", "history"
        )
        if leaf.is_leaf and not remembers:
            self._flags.append((leaf, leaf.requires_grad))
            return leaf
        # Its graph belongs to this call alone, so the trace gets a stand-in without it.
        value = self._input(leaf._value, array)._value
        stand_in = sealed(value) if leaf.requires_grad else wrap(value)
        self._stand_ins.append((stand_in, value, _REARRANGES))
        if remembers:
            z = self._input(np.asarray(logits.array), f"{code}.logits.array")
            with_logits(stand_in, z._value, logits.is_whole)
        return stand_in

    def _input(self, array: np.ndarray, code: str) -> Tensor:
        tensor = self._trace.input(array)
        self.sources[self._trace.inputs[-1]] = code
        return tensor
