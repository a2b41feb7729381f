"""All that a picture says about a graph: steps, names, numbers, gradients, modules and faults."""

import copy
import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, cast

import numpy as np

from ..autograd import Node, Value
from ..autograd.node import ancestors
from ..errors import ArgumentError, UnsupportedError
from ..functional.state import has_grad
from ..inspection.gradients import gradients
from ..inspection.graph import Graph
from ..inspection.names import running
from ..inspection.non_finite import NAMES, NAN, badness
from ..inspection.steps import Step, steps_to
from ..nn import Parameter
from ..ops import Array
from ..ops.op import quiet
from .style import magnitude, number

_STEMS = {"input": "in", "parameter": "p", "intermediate": "t"}  # of made-up names


class Reading(Graph):
    """The graph of `roots`, read without changing it.

    With `replay`, the gradients are those of a fresh backward pass, whatever `.grad` holds.
    """

    replayed: dict[Any, Array]

    def __init__(
        self, roots: list[Node], names: Mapping[str, Any] | None, replay: bool | None
    ) -> None:
        super().__init__(roots, names)
        self.steps = steps_to(roots)
        self.users: dict[Node, list[tuple[Step, int]]] = defaultdict(list)
        for step in self.steps.values():
            for position, parent in enumerate(step.operands):
                self.users[parent].append((step, position))
        self._names = self._name_all()
        self._runs: dict[int, tuple[tuple[str, int], ...]] = {}
        self.ends = [x for x in self.roots if x.requires_grad and not self._feeds_a_root(x)]

        kept = {} if replay is not None else {n: _grad(n) for n in self.nodes if has_grad(n)}
        # A Value keeps its own gradient. A Tensor's is replayed, if backward() has run from here.
        seeds = {
            root: kept.get(root) if isinstance(root, Value) else getattr(root, "_seed", None)
            for root in self.roots
            if kept and not (isinstance(root, Value) and root not in self.ends)
        }
        seeds = {
            root: seed if root.inputs else None for root, seed in seeds.items() if seed is not None
        }
        self._replay(dict.fromkeys(self.ends) if replay else seeds)
        holds = {n: g for n, g in self.replayed.items() if replay or not n._keeps_grad}
        self.gradients, self.hides_gradients = holds | kept, replay is False
        self.replayed = {n: g for n, g in self.replayed.items() if n in self.gradients}
        self.alarms: dict[Node, list[str]] = defaultdict(list)
        for node, alarm in itertools.chain(self._bad_values(), self._bad_gradients()):
            self.alarms[node].append(alarm)

    def _feeds_a_root(self, node: Node) -> bool:
        others = (x for x in self.roots if x.order > node.order and x.requires_grad)
        return any(node in set(ancestors(x, differentiable=True)) for x in others)

    @quiet
    def _replay(self, seeds: dict[Node, Array]) -> None:
        self.replayed = {}
        self._shares: dict[Node, list[Array]] = {}
        for root, seed in seeds.items():
            for node, g in gradients(root, seed).items():
                self.replayed[node] = self.replayed[node] + g if node in self.replayed else g

    def replaying(self) -> "Reading":
        """The same reading, with the gradients of a fresh backward pass."""
        other = copy.copy(self)
        other._replay(dict.fromkeys(self.ends))
        other.gradients, other.hides_gradients = other.replayed, False
        return other

    def mark(self, reasons: Mapping[Node, str]) -> None:
        if not isinstance(reasons, Mapping):
            raise UnsupportedError(
                f"highlight takes a dict such as {{node: 'why'}}, not a {type(reasons).__name__}."
            )
        owners = {node: step.node for step in self.steps.values() for node in step.inner}
        for node, why in reasons.items():
            if node not in self.steps and node not in owners:
                raise ArgumentError(
                    f"The node to highlight with {why!r} is not in this graph. "
                    "Take it from the same forward pass as the root."
                )
            self.alarms[node if node in self.steps else owners[node]].append(str(why))

    def has_alarm(self, nodes: Iterable[Node]) -> bool:
        return bool(self.alarms) and not self.alarms.keys().isdisjoint(nodes)

    def _name_all(self) -> dict[Node, str]:
        names = {node: self.names.of(node) for node in self.steps}
        self.named = {node for node, name in names.items() if name is not None}
        self.chosen = {node for node in self.named if self.names.is_chosen(node)}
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

    def slope(self, name: str) -> str:
        """What the gradient of the node with this name is called."""
        ends = [self.name(x) for x in self.ends or [self.root]]
        total = (
            ends[0]
            if len(ends) == 1
            else f"({' + '.join(ends if len(ends) < 4 else [ends[0], '…'])})"
        )
        return f"∂{total}/∂{name}"

    def kind(self, node: Node) -> str:
        if node.op is not None:
            return "intermediate"
        if node.requires_grad or isinstance(node, Parameter):
            return "parameter"
        return "input" if node in self.named or np.ndim(node._value) else "constant"

    def notes(self, node: Node) -> list[str]:
        notes = []
        if not self.was_always(node, node._value):
            notes.append("changed since this pass")
        if node in self.replayed and not self._is_as_replayed(node):
            notes.append("grad is not from this pass alone")
        if node.op is not None and not node.inputs:
            notes.append("no graph before this")
        return notes

    @quiet
    def _is_as_replayed(self, node: Node) -> bool:
        """Where terms cancel, as at a bias before a batch norm, both are only rounding."""
        a, b = self.replayed[node], self.gradients[node]
        rounding = 100 * np.finfo(np.result_type(a, 1.0)).eps * self._largest_gradient
        slack = max(1e-4 * np.nan_to_num(magnitude(a), posinf=0), rounding)
        return np.shape(a) == np.shape(b) and np.allclose(a, b, 0, slack, equal_nan=True)

    @functools.cached_property
    def _largest_gradient(self) -> float:
        sizes = (magnitude(g) for node, g in self.replayed.items() if node.op is None)
        return max((size for size in sizes if size < np.inf), default=0)

    def runs(self, node: Node) -> tuple[tuple[str, int], ...]:
        """The runs of modules that made `node`. One that ran twice is drawn twice."""
        if id(node.scope) not in self._runs:
            runs, layer = running(node.scope), self.steps[node].layer
            own = [i for i, (module, _) in enumerate(runs) if module is layer]
            numbers = [run for _, run in runs[: own[0] + 1 if own else None]]  # none inside a layer
            self._runs[id(node.scope)] = tuple(zip(self.names.path(node), numbers, strict=False))
        return self._runs[id(node.scope)]

    def read_by(self, nodes: list[Node]) -> dict[Node, None]:
        """The operands that `nodes` take from elsewhere."""
        inside = {None, *nodes}
        return {x: None for node in nodes for x in self.steps[node].operands if x not in inside}

    def results_of(self, nodes: list[Node]) -> list[Node]:
        """Those of `nodes` that are worked out for use elsewhere."""
        inside = set(nodes)
        return [
            x
            for x in nodes
            if x.op is not None
            and (x in self.roots or any(step.node not in inside for step, _ in self.users[x]))
        ]

    def share(self, node: Node, position: int) -> Array | None:
        """The part of an operand's gradient that arrives through `node`, if any does."""
        if node not in self.replayed or self.steps[node].operands[position] not in self.replayed:
            return None
        if node not in self._shares:
            self._shares[node] = self._round_sigmoid(node) or self.steps[node].shares(
                self.replayed[node]
            )
        return self._shares[node][position]

    @quiet
    def _round_sigmoid(self, node: Any) -> list[Array]:
        """A loss sends its gradient round a sigmoid that has rounded to 0 or 1. So that one's
        share is what its operand got, less what came by other ways."""
        step, out = self.steps[node], self.value(node)
        if step.call or not node.op.saturates or np.all((out > 0) & (out < 1)):
            return []
        uses = [(x, i) for x, i in self.users[step.operands[0]] if x.node in self.replayed]
        others = [x.shares(self.replayed[x.node])[i] for x, i in uses if x is not step]
        return [self.replayed[step.operands[0]] - sum(x for x in others if x is not None)]

    def _bad_values(self) -> Iterator[tuple[Node, str]]:
        for node, step in self.steps.items():
            worst = badness(self.value(node))
            # A mask may hold -inf on purpose.
            if worst == NAN if node.op is None else worst and worst > badness(*step.values):
                yield node, f"{NAMES[worst]} starts here"

    def _bad_gradients(self) -> Iterator[tuple[Node, str]]:
        spoilt = {node for node, gradient in self.replayed.items() if badness(gradient)}
        for node, step in self.steps.items() if spoilt else ():
            # Nothing flows on from the first operand of the stable cross-entropy.
            first = int(any(x.inputs and x.op.bypassed_rule for x in step.inner or [node]))
            suspects = [i for i, x in enumerate(step.operands) if x in spoilt and i >= first]
            if suspects and node in self.replayed:
                given = badness(self.replayed[node], self.value(node), *step.values)
                shares = (self.share(node, position) for position in suspects)
                if (made := badness(*(x for x in shares if x is not None))) > given:
                    yield node, f"{NAMES[made]} in the gradient starts here"


def _grad(node: Any) -> Array:
    return float(node.grad) if isinstance(node, Value) else node.grad._value
