"""`Ensemble`: many models of one shape, run and trained as one."""

import copy
import operator
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from ..autograd import Node, Tensor, no_grad
from ..errors import ArgumentError, OutOfRangeError, UnsupportedError
from ..guards.checks import is_plain
from ..guards.snapshots import contents
from ..transforms.maps import vmap
from ..trees import Nest, entries
from .module import Buffer, Module, Parameter, StackedParameter
from .substitution import substituted, without

_AT_ONE_MEMBER: ContextVar[frozenset[int]] = ContextVar("at_one_member", default=frozenset())


class Ensemble(Module):
    """Models that differ only in their numbers, such as one for each seed. It holds copies of them.

    Its parameters and its outputs have the members along a new first axis. Under `tx.fit`, each
    member learns as it would alone, and the optimizer's rate may be a list with one for each.
    `ensemble[i]` is an ordinary model: a copy of that member as it is now.

    >>> ensemble = tx.nn.Ensemble(tx.nn.MLP([2, 4, 1]) for _ in range(100))
    >>> ensemble(np.ones((5, 2))).shape, ensemble[7](np.ones((5, 2))).shape
    ((100, 5, 1), (5, 1))
    """

    def __init__(self, models: Iterable[Module]) -> None:
        members = _checked(models)
        states = [member.named_state() for member in members]
        stacks = {
            id(x): _like(x, np.stack([state[name]._value for state in states]))
            for name, x in states[0].items()
        }
        self.size, self.stacked = len(members), copy.deepcopy(members[0], stacks)
        self.names, self.training = tuple(states[0]), members[0].training

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int | slice) -> Module:
        if isinstance(index, slice):
            return Ensemble(self[i] for i in range(self.size)[index])
        if not -self.size <= operator.index(index) < self.size:
            raise OutOfRangeError(f"There is no member {index} in an Ensemble of {self.size}.")
        # deepcopy takes these as the copies, and so leaves the stacks alone.
        rows = {id(x): _like(x, x._value[index]) for x in self.named_state().values()}
        return copy.deepcopy(self.stacked, rows)

    def _walk(self, prefix: str = "", above: tuple[Module, ...] = ()) -> Iterator[tuple[str, Any]]:
        """Its state has the names that a member's has."""
        yield f"{prefix}stacked", self.stacked
        yield from self.stacked._walk(prefix, (self, *above))

    def forward(self, *args: Any, **options: Any) -> Any:
        return self.for_each(lambda args, options: self.stacked(*args, **options), args, options)

    def for_each(self, function: Callable[..., Any], *args: Any, in_axes: Any = None) -> Any:
        """`function(*args)` for each member, while `stacked` holds that member's numbers alone."""
        if id(self) in _AT_ONE_MEMBER.get():  # as when a member's loss calls the model again
            return function(*args)
        model, state = self.stacked, self._stacks()

        def member(rows: list[Tensor], args: Any) -> Any:
            token = _AT_ONE_MEMBER.set(_AT_ONE_MEMBER.get() | {id(self)})
            try:
                return _as_member(model, state, rows, lambda: function(*args))
            finally:
                _AT_ONE_MEMBER.reset(token)

        outputs, changed = vmap(member, (0, in_axes))(list(state), args)
        with no_grad():
            for position, numbers in changed.items():
                list(state)[position].assign(numbers)
        return outputs

    def _stacks(self) -> dict[Tensor, str]:
        """The parameters and buffers, or whatever `functional_call` has put in their places."""
        held = dict(self.stacked._walk())
        return {held[name]: name for name in self.names}

    def extra_repr(self) -> str:
        return f"{self.size} members"


def _like(tensor: Tensor, numbers: np.ndarray) -> Tensor:
    """A parameter or buffer of the same kind, with other numbers."""
    kind: Any = type(tensor)
    if kind in (Parameter, StackedParameter):
        kind = StackedParameter if np.ndim(numbers) > tensor.ndim else Parameter
    other = object.__new__(kind)
    attributes = getattr(tensor, "__dict__", {})
    other.__setstate__(
        (numbers, tensor.requires_grad, tensor.label, None, attributes, tensor._keeps_grad)
    )
    return other


def _as_member(
    model: Module, state: dict[Any, str], rows: list[Tensor], call: Callable[[], Any]
) -> tuple[Any, dict[int, Tensor]]:
    """One member's outputs, and those of its buffers that it has changed, by their positions."""
    pairs = zip(state, rows, strict=True)
    rows = [Buffer(row) if isinstance(x, Buffer) else row for x, row in pairs]
    arrays = [row._value for row in rows]
    with substituted(model, dict(zip(map(id, state), rows, strict=True))):
        places = {x: name for name, x in model._walk() if isinstance(x, Node)}
        before = _attributes(model)
        outputs = without(state, call)
        after, now = _attributes(model), dict(model._walk())
    if changed := [key[1] for key, x in after.items() if before.get(key, after) is not x]:
        raise UnsupportedError(
            f"A member changes its attribute {changed[0]!r}, which all members share. Keep what "
            "changes in a buffer: see register_buffer."
        )
    finals = [now[places[row]] for row in rows]
    return outputs, {i: x for i, x in enumerate(finals) if x._value is not arrays[i]}


def _attributes(model: Module) -> dict[tuple[int, str], Any]:
    members = ((i, *pair) for i, part in enumerate(model.modules()) for pair in vars(part).items())
    return {(i, name): x for i, name, x in members if not isinstance(x, Buffer)}


def _checked(models: Any) -> list[Module]:
    members = [] if isinstance(models, Module) or not np.iterable(models) else list(models)
    if not members or not all(isinstance(member, Module) for member in members):
        raise UnsupportedError(
            f"An Ensemble takes a list of one or more Modules, not {models!r:.60}."
        )
    state = members[0].named_state()
    if not state or not all(isinstance(x, Tensor) for x in state.values()):
        raise UnsupportedError("An Ensemble takes models whose parameters are Tensors.")
    first = _build_of(members[0])
    for position, other in enumerate(map(_build_of, members)):
        if other != first:
            name = next(key for key in first | other if first.get(key) != other.get(key))
            raise ArgumentError(
                f"Members may differ only in their parameters and buffers, but member {position} "
                f"differs from the first in {name!r}. Build them all alike."
            )
    return members


def _build_of(model: Module) -> dict[str, Any]:
    """All about a model but its state's numbers."""
    numbers: dict[int, Any] = {}
    for x in model.named_state().values():
        numbers.setdefault(id(x), (len(numbers), x.shape, x.dtype, x.requires_grad))
    modules = model.named_modules()
    numbers |= {id(module): (name, type(module)) for name, module in modules}
    build = {name or "its class": type(module) for name, module in modules}
    for prefix, module in modules:
        for name, value in vars(module).items():
            build[f"{prefix}.{name}".lstrip(".")] = _described(value, numbers)
    return build


def _described(value: Any, known: dict[int, Any], is_closure: bool = False) -> Any:
    if is_closure and isinstance(value, Module | Node) and id(value) in known:
        raise UnsupportedError(
            "A member reaches its own layers through a lambda or an inner function, which would "
            "go on using the first model's. Make that a method."
        )
    if id(value) in known or is_plain(value):
        return known.get(id(value)) or repr(value)
    if isinstance(value, Nest):
        return [(key, _described(item, known, is_closure)) for key, item in entries(value)]
    if isinstance(value, MethodType):
        return value.__func__, _described(value.__self__, known, is_closure)
    if isinstance(value, FunctionType):  # each model may have made its own of one lambda
        held = [cell.cell_contents for cell in value.__closure__ or ()], value.__defaults__
        return value.__code__, _described(held, known | {id(value): "itself"}, is_closure=True)
    try:
        return contents(value.numpy() if isinstance(value, Tensor) else value)
    except Exception:  # an object can refuse to be pickled in any way at all
        return id(value)
