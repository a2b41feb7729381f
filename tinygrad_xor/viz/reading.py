"""All that a picture says about a graph: names, numbers, gradients, modules and faults."""

import copy
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, cast

import numpy as np

from ..autograd import Node, Value
from ..autograd.backward import conform, gradients
from ..autograd.state import has_grad
from ..derivation.names import Names
from ..errors import ArgumentError, UnsupportedError
from ..nn import Parameter
from ..ops import Array
from ..ops.activations import sigmoid
from ..ops.losses import sigmoid_cross_entropy
from ..ops.op import quiet
from .style import magnitude, number

_STEMS = {"input": "in", "parameter": "p", "intermediate": "t"}  # of made-up names
_BAD = ("", "infinity", "NaN")


class Call(NamedTuple):
    """One run of a module. A module that ran twice is drawn twice, so no arrow points back."""

    name: str
    run: int


class Reading:
    """The graph of `root`, read without changing it.

    With `replay`, the gradients are those of a fresh backward pass, whatever `.grad` holds.
    """

    def __init__(self, root: Node, names: Mapping[str, Any] | None, replay: bool | None) -> None:
        self.root, self.names = root, Names(root, names)
        self.nodes = self.names.nodes
        self.uses: dict[Node, list[tuple[Node, int]]] = defaultdict(list)
        for node in self.nodes:
            for position, parent in enumerate(operands(node)):
                if parent is not None:
                    self.uses[parent].append((node, position))
        self._names = self._name_all()
        self._calls: dict[int, tuple[Call, ...]] = {}

        kept = {} if replay is not None else {n: _grad(n) for n in self.nodes if has_grad(n)}
        has_run = root in kept if isinstance(root, Value) else kept and np.size(root._value) == 1
        seed = kept.get(root) if root.inputs else None
        self.replayed = gradients(root, seed) if replay or has_run else {}
        self.gradients, self.hides_gradients = self.replayed | kept, replay is False
        self.alarms: dict[Node, list[str]] = defaultdict(list)
        for node, alarm in itertools.chain(self._bad_values(), self._bad_gradients()):
            self.alarms[node].append(alarm)

    def mark(self, reasons: Mapping[Node, str]) -> None:
        if not isinstance(reasons, Mapping):
            raise UnsupportedError(
                f"highlight takes a dict such as {{node: 'why'}}, not a {type(reasons).__name__}."
            )
        for node, why in reasons.items():
            if node not in self._names:
                raise ArgumentError(
                    f"The node to highlight with {why!r} is not in this graph. "
                    "Take it from the same forward pass as the root."
                )
            self.alarms[node].append(str(why))

    def replaying(self) -> "Reading":
        """The same reading, with the gradients of a fresh backward pass."""
        other = copy.copy(self)
        other.gradients = other.replayed = gradients(self.root)
        return other

    def _name_all(self) -> dict[Node, str]:
        names = {node: self.names.of(node) for node in self.nodes}
        self.named = {node for node, name in names.items() if name is not None}
        taken = set(names.values())
        counts = {kind: itertools.count(1) for kind in _STEMS}
        for node, name in names.items():
            if name is None and (kind := self.kind(node)) == "input":  # an op wrapped an array
                name = self.names.of_array(self.value(node))
            elif name is None and kind == "constant":
                name = number(self.value(node))
            while name is None:
                spare = f"{_STEMS[kind]}{next(counts[kind])}"
                name = None if spare in taken else spare
            names[node] = name
        return cast(dict[Node, str], names)

    def name(self, node: Node) -> str:
        return self._names[node]

    def kind(self, node: Node) -> str:
        if node.op is not None:
            return "intermediate"
        if node.requires_grad or isinstance(node, Parameter):
            return "parameter"
        return "input" if node in self.named or np.ndim(node._value) else "constant"

    def value(self, node: Node) -> Array:
        """The numbers that the forward pass saw, even if an optimizer has changed them since."""
        if node.saved:
            return node.saved[0]
        for user, position in self.uses[node][:1]:
            return user.saved[position + 1]
        return node._value

    def notes(self, node: Node) -> list[str]:
        notes = []
        seen = [self.value(node), *(user.saved[i + 1] for user, i in self.uses[node])]
        now = node._value
        if not all(x is now or np.array_equal(x, now, equal_nan=True) for x in seen):
            notes.append("changed since this pass")
        if node in self.replayed and not _close(self.replayed[node], self.gradients[node]):
            notes.append("grad is not from this pass alone")
        if node.op is not None and not node.inputs:
            notes.append("no graph before this")
        return notes

    def calls(self, node: Node) -> tuple[Call, ...]:
        """The modules to draw round `node`, outermost first."""
        path = self.names.path(node)
        if node.op is not None:
            if id(node.scope) not in self._calls:
                runs, scope = [], node.scope
                while scope is not None:
                    runs.append(id(scope))
                    scope = scope[1]
                self._calls[id(node.scope)] = tuple(map(Call, path, reversed(runs)))
            return self._calls[id(node.scope)]
        if not path and self.kind(node) != "constant":
            return ()
        # A parameter goes where its module used it, or outside if several runs share it.
        places = {self.calls(user) for user, _ in self.uses[node]}
        if path:
            places = {place for place in places if path[-1] in dict(place)} or places
        return shared_start([place[: len(path) or None] for place in places])

    @quiet
    def share(self, node: Node, position: int) -> Array | None:
        """The part of an operand's gradient that arrives through `node`, if any does."""
        parent = node.inputs[position]
        if node not in self.replayed or parent not in self.replayed:
            return None
        if not rule_of(node, position):
            return None
        shortcuts = [user for user, i in self.uses[node] if i == 0 and _is_shortcut(user)]
        if not shortcuts:
            return pull(node, position, self.replayed[node])
        # A saturated sigmoid's own gradient may be infinite, so follow the engine round it.
        others = [self.share(user, i) for user, i in self.uses[node] if i or not _is_shortcut(user)]
        parts = [pull(node, 0, g) for g in others if g is not None]
        parts += [pull(user, 2, self.replayed[user]) for user in shortcuts if user in self.replayed]
        return sum(parts)

    def _bad_values(self) -> Iterator[tuple[Node, str]]:
        for node in self.nodes:
            badness = _badness(self.value(node))
            if node.op is None and badness < 2:  # a mask may hold -inf on purpose
                continue
            if badness and badness > max(map(_badness, node.saved[1:]), default=0):
                yield node, f"{_BAD[badness]} starts here"

    def _bad_gradients(self) -> Iterator[tuple[Node, str]]:
        spoilt = {node for node, gradient in self.replayed.items() if _badness(gradient)}
        for node in self.replayed if spoilt else ():
            # Nothing flows on from the first operand of the stable cross-entropy.
            first = int(node.op is sigmoid_cross_entropy)
            suspects = [i for i, x in enumerate(operands(node)) if x in spoilt and i >= first]
            if suspects and (given := max(map(_badness, (self.replayed[node], *node.saved)))) < 2:
                shares = (self.share(node, position) for position in suspects)
                made = max((_badness(share) for share in shares if share is not None), default=0)
                if made > given:
                    yield node, f"{_BAD[made]} in the gradient starts here"


def operands(node: Node) -> tuple[Node | None, ...]:
    """The inputs that the user wrote, without the logits that a loss fetched for itself."""
    return node.inputs[:2] if _is_shortcut(node) else node.inputs


def op_name(node: Node) -> str:
    assert node.op is not None
    return "binary_cross_entropy" if node.op is sigmoid_cross_entropy else node.op.name


def _is_shortcut(node: Node) -> bool:
    if node.op is not sigmoid_cross_entropy or not node.inputs:
        return False
    y, _, logits = node.inputs
    return y is not None and y.op is sigmoid and any(x is logits for x in y.inputs)


def rule_of(node: Node, position: int) -> Any:
    assert node.op is not None
    if position >= len(node.op.rules):
        return None
    return node.op.rules[position] or node.op.bypassed_rule


@quiet
def pull(node: Node, position: int, g: Array) -> Array:
    """What one of the rules of `node` makes of `g`."""
    part = rule_of(node, position)(g, *node.saved, **node.settings)
    return conform(part, node.saved[position + 1], op_name(node))


def shared_start(paths: list[tuple[Call, ...]]) -> tuple[Call, ...]:
    agreed = itertools.takewhile(lambda calls: len(set(calls)) == 1, zip(*paths, strict=False))
    return tuple(calls[0] for calls in agreed)


def _badness(x: Array) -> int:
    size = magnitude(x)
    return 2 if math.isnan(size) else math.isinf(size)


def _grad(node: Any) -> Array:
    return float(node.grad) if isinstance(node, Value) else node.grad._value


@quiet
def _close(a: Array, b: Array) -> bool:
    slack = 1e-4 * np.nan_to_num(magnitude(a), posinf=0)
    return np.shape(a) == np.shape(b) and np.allclose(a, b, rtol=0, atol=slack, equal_nan=True)
