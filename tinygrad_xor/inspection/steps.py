"""The steps that the user wrote. A call of a built-in function is one, however many ops it took."""

import inspect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from ..autograd import Node
from ..calls import Call, Given, glimpse
from ..nn import Module
from ..numpy_api.table import FUNCTIONS
from ..ops import Array, arithmetic
from ..ops.op import quiet
from ..places import signature
from .gradients import rule_of, true_share


class Operand(NamedTuple):
    """Stands, among a call's arguments, for the operand at this position."""

    position: int


@dataclass(eq=False, slots=True)
class Step:
    node: Any  # its result
    operands: list[Any]  # nodes, and None for a plain number or array
    values: list[Array]  # of the operands, when it ran
    call: Call | None = None
    inner: list[Any] = field(default_factory=list)  # a call's nodes, newest first
    args: list[Any] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        if self.call is None:
            return op_name(self.node)
        return type(self.layer).__name__ if self.layer else self.call.function.__name__

    @property
    def layer(self) -> Any:
        """The built-in layer that it is a call of, if any."""
        return next((x for x in self.args[:1] if isinstance(x, Module)), None)

    @property
    def is_entrywise(self) -> bool:
        return all(
            x.op.elementwise for x in self.inner or [self.node] if x.inputs and x.requires_grad
        )

    @property
    def is_compound(self) -> bool:
        """Whether it took an op of our own, or more than one besides converting its arguments."""
        return self.node.op.is_internal or any(
            x.op not in (None, arithmetic.astype) for x in self.inner[1:]
        )

    def parameters(self) -> dict[str, Any]:
        """A call's arguments by name, with the defaults."""
        assert self.call is not None
        bound = _signature(self.call.function).bind(*self.args, **self.options)
        bound.apply_defaults()
        return bound.arguments

    def written(self) -> list[tuple[str, Any]]:
        """A call's operands, and then by name those of its settings that are not the default."""
        assert self.call is not None
        found = []
        for name, parameter in _signature(self.call.function).parameters.items():
            value = self.parameters()[name]
            if parameter.kind is parameter.VAR_KEYWORD:
                found += value.items()
            elif parameter.kind is parameter.VAR_POSITIONAL:
                found += [("", x) for x in value]
            elif not (isinstance(value, Module) or _is_default(value, parameter.default)):
                is_bare = len(name) <= 2 or _is_data(value) or value is ...
                found.append(("" if is_bare else name, value))
        return found

    @quiet
    def shares(self, g: Array) -> list[Array]:
        """What the gradient `g` of its result sends to each operand, or None."""
        if self.call is None:
            return [_share(self.node, i, g) for i in range(len(self.operands))]
        flowing = {self.node: g}
        for node in (x for x in self.inner if x in flowing):
            for i, parent in enumerate(written_inputs(node)):
                if (part := _share(node, i, flowing[node])) is not None:
                    flowing[parent] = flowing[parent] + part if parent in flowing else part
        return [flowing.get(x) for x in self.operands]


def _share(node: Any, position: int, g: Array) -> Array:
    parent = node.inputs[position]
    flows = parent is not None and parent.requires_grad and rule_of(node, position)
    return true_share(node, position, g) if flows else None


def _signature(function: Any) -> inspect.Signature:
    return signature(FUNCTIONS.get(function, function))


def _is_data(value: Any) -> bool:
    return type(value) is Operand or (type(value) in (list, tuple) and any(map(_is_data, value)))


def _is_default(value: Any, default: Any) -> bool:
    items = value if type(value) is tuple and value else [value]  # a stride of (1, 1) is one of 1
    return all(type(x) is type(default) and x == default for x in items)


def op_name(node: Any) -> str:
    return node.op.known_as or node.op.name


def written_inputs(node: Any) -> tuple[Any, ...]:
    """Its inputs, without the logits that a loss fetched for itself."""
    return node.inputs[:2] if node.inputs and node.op.bypassed_rule else node.inputs


def calls_of(node: Node) -> list[Call]:
    """The calls of built-in functions that `node` is a result of, outermost first."""
    calls, scope = [], node.scope
    while scope and type(scope[0]) is Call:
        calls.append(scope[0])
        scope = scope[1]
    return calls


def steps_to(roots: Iterable[Node]) -> dict[Node, Step]:
    """The step of each node that the user can see, oldest first."""
    steps: dict[Node, Step] = {}
    pending = list(roots)
    while pending:
        if (node := pending.pop()) not in steps:
            steps[node] = step_of(node)
            pending += [x for x in steps[node].operands if x is not None]
    return {node: steps[node] for node in sorted(steps, key=attrgetter("order"))}


def step_of(node: Node) -> Step:
    for call in calls_of(node)[:1]:
        if (step := call_step(node, call)).is_compound:
            return step
    inputs = written_inputs(node)
    return Step(node, list(inputs), list(node.saved[1 : len(inputs) + 1]))


def call_step(node: Node, call: Call) -> Step:
    inner, seen, outer = [node], {node}, {}
    given = {x.order for x in _arguments(call.args)} if call.function is np.stack else set()
    for each in inner:
        for parent, value in zip(written_inputs(each), each.saved[1:], strict=False):
            if parent is None or parent in seen:
                continue
            seen.add(parent)
            if (parent.order < call.since and not _is_cut_for(parent, given)) or call in calls_of(
                parent
            ):
                outer[parent.order] = parent, value
            else:
                inner.append(parent)
    step = Step(node, [], [], call, sorted(inner, key=attrgetter("order"), reverse=True))
    binder = _Binder(step, outer)
    step.args = [binder.bound(x) for x in call.args]
    step.options = {name: binder.bound(x) for name, x in call.options.items()}
    for order, (parent, _) in sorted(outer.items()):  # a layer's weights, but not our own state
        if parent.requires_grad or parent.inputs or step.layer:
            binder.bound(Given(order))
    return step


def _arguments(args: Any) -> Iterator[Given]:
    for arg in args:
        yield from [arg] if type(arg) is Given else _arguments(arg) if type(arg) is list else ()


def _is_cut_for(node: Any, given: set[int | None]) -> bool:
    """Whether it is a view of an argument, which was cut ahead of the call, as `scan` does."""
    source = node.inputs[0] if node.inputs and node.op.is_view and node.order not in given else None
    return source is not None and source.order in given


def _looks_like(array: Array, seen: tuple[Any, ...]) -> bool:
    own = glimpse(np.asarray(array))
    if own[0] != seen[0] or not all(isinstance(x, int | float) for x in seen):
        return False
    return np.allclose(own, seen, 1e-3, 0, equal_nan=True)


class _Binder:
    """Finds a call's arguments in the graph, and makes each an operand of its step."""

    def __init__(self, step: Step, outer: dict[int, tuple[Node, Array]]) -> None:
        self.step, self.outer, self.known = step, outer, dict[int, Operand]()
        self.arrays = [
            value
            for node in reversed(step.inner)
            for parent, value in zip(node.inputs, node.saved[1:], strict=False)
            if np.ndim(value)
            and (parent is None or (parent.op is None and parent.order not in outer))
        ]

    def bound(self, arg: Any) -> Any:
        if type(arg) is not Given:
            return type(arg)(map(self.bound, arg)) if type(arg) in (list, tuple) else arg
        if arg.order is None:  # ops copy raw data, so take the first copy that looks the same
            found = next((x for x in self.arrays if _looks_like(x, arg.glimpse)), None)
            return ... if found is None else self._add(None, found)
        if arg.order in self.outer and arg.order not in self.known:
            self.known[arg.order] = self._add(*self.outer[arg.order])
        return self.known.get(arg.order, ...)

    def _add(self, node: Node | None, value: Array) -> Operand:
        self.step.operands.append(node)
        self.step.values.append(value)
        return Operand(len(self.step.operands) - 1)
