"""A graph as a tree of parts: its modules, and in a large graph its neurons, layers and loops."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ..inspection.neurons import Neuron, find_layers
from ..inspection.repeats import Repeat, repeats
from ..inspection.steps import op_name
from ..text import counted, listed
from ..trees import post_order
from .reading import Reading

_LEAST_LOOP = 12  # nodes
_SIDE_BY_SIDE = 8  # neurons


@dataclass(eq=False)
class Part:
    """One node, or several parts, each after those that it reads."""

    kind: str  # node, graph, module, layer, neuron, loop, step, stretch, run or leaves
    title: str = ""
    parts: list["Part"] = field(default_factory=list)
    node: Any = None
    module: str = ""  # its key in `Names.modules`
    remark: str = ""
    is_one_step: bool = False  # a built-in layer with several results

    @cached_property
    def nodes(self) -> list[Any]:
        return [self.node] if self.kind == "node" else [x for p in self.parts for x in p.nodes]

    def everything(self) -> Iterator["Part"]:
        yield self
        for part in self.parts:
            yield from part.everything()


def as_tree(reading: Reading, room: int | None) -> Part:
    """With `room`, the graph is too large to show whole, and is searched for more structure."""
    results = [Part("node", node=node) for node in reading.steps if node.op is not None]
    builder = _Builder(reading, room)
    tree = Part("graph", parts=builder.nest(results, 0))
    builder.place_leaves(tree)
    for part in tree.everything():
        vars(part).pop("nodes", None)  # they have gained leaves
    return tree


class _Builder:
    def __init__(self, reading: Reading, room: int | None) -> None:
        self.reading, self.room = reading, room
        self.layers = find_layers(reading) if room else []
        self._layer_at = {layer[-1].output: layer for layer in self.layers}
        self._neuron_of = {x: n for layer in self.layers for n in layer for x in n.nodes}

    def nest(self, parts: list[Part], depth: int) -> list[Part]:
        """Group the nodes that are `depth` modules deep by the modules below that."""
        groups: dict[Hashable, list[Part]] = {}
        for part in parts:
            runs = self.reading.runs(part.node)
            key = runs[depth] if depth < len(runs) else part
            groups[key] = groups.pop(key, [])  # so that a module comes after all that it reads
            groups[key].append(part)
        nested = [
            key if isinstance(key, Part) else self._module(key[0], self.nest(inner, depth + 1))  # type: ignore[index]
            for key, inner in groups.items()
        ]
        neurons = {self._neuron_of.get(part.node) for part in nested}
        if not self.room or (len(neurons) == 1 and None not in neurons):  # its sum is no loop
            return nested
        return self._loops(self._neurons(nested))

    def _module(self, name: str, parts: list[Part]) -> Part:
        module = self.reading.names.modules[name]
        kind, settings = type(module).__name__, module.extra_repr()
        title = kind + f"({settings})" * (0 < len(settings) < 24)
        parts = parts[0].parts if [x.kind for x in parts] == ["layer"] else parts
        part = Part("module", title if name == kind else f"{name}: {title}", parts, module=name)
        if all(x.node is not None and self.reading.steps[x.node].layer for x in parts):
            part.is_one_step, part.remark = len(parts) > 1, settings * (len(settings) >= 24)
        return part

    def _neurons(self, parts: list[Part]) -> list[Part]:
        own = {node: part for part in parts for node in part.nodes}
        homes: dict[Part, Part] = {}
        for layer in (self._layer_at[node] for node in own if node in self._layer_at):
            groups = [_covering(neuron.nodes, own) for neuron in layer]
            if all(groups) and (len(layer) > 1 or 1 < len(groups[0]) < len(parts)):
                homes |= dict.fromkeys(itertools.chain(*groups), self._layer(layer, groups))
        return self._sorted([homes.get(part, part) for part in parts]) if homes else parts

    def _layer(self, layer: list[Neuron], groups: list[list[Part]]) -> Part:
        name, neurons = f"layer {layer[0].depth + 1}", []
        for i, (neuron, inner) in enumerate(zip(layer, groups, strict=True), start=1):
            bend = [op_name(x) for x in neuron.activation if len(neuron.activation) == 1]
            remark = ", ".join([counted(len(neuron.inputs), "input"), *bend])
            whole = Part("neuron", f"{name}, neuron {i}", inner, remark=remark)
            neurons.append(whole if len(inner) > 1 else inner[0])  # which is the user's module
        shown = neurons if len(neurons) <= _SIDE_BY_SIDE else self._abridged(neurons, "neurons")
        return Part("layer", name, shown, remark=counted(len(layer), "neuron"))

    def _sorted(self, parts: list[Part]) -> list[Part]:
        """Each part once, as early as it can come."""
        homes = {node: part for part in dict.fromkeys(parts) for node in part.nodes}

        def sources(part: Part) -> list[Part]:
            return [homes[x] for x in self.reading.read_by(part.nodes) if x in homes]

        return post_order(parts, sources)

    def _loops(self, parts: list[Part]) -> list[Part]:
        found, done = list[Part](), 0
        for repeat in repeats([self._likeness(part) for part in parts]):
            if repeat.start >= done and self._is_a_loop(
                parts[repeat.start : repeat.start + repeat.length]
            ):
                start = self._best_start(parts, repeat)
                turns = [
                    parts[start + i * repeat.period : start + (i + 1) * repeat.period]
                    for i in range(repeat.turns)
                ]
                if self._wiring(turns[-1]) != self._wiring(turns[-2]) and len(turns) > 3:
                    turns.pop()  # what follows the loop only happens to take the same ops
                found += [*parts[done:start], self._loop(turns)]
                done = start + len(turns) * repeat.period
        return found + parts[done:]

    def _likeness(self, part: Part) -> Hashable:
        if part.kind == "node":
            return self.reading.steps[part.node].name, np.shape(part.node._value)
        kind = type(self.reading.names.modules[part.module]).__name__ if part.module else part.kind
        return kind, len(part.nodes), np.shape(part.nodes[-1]._value)

    def _wiring(self, turn: list[Part]) -> list[bool]:
        return [x is None for node in _nodes_of(turn) for x in self.reading.steps[node].operands]

    def _is_a_loop(self, parts: list[Part]) -> bool:
        """A model's own layers, one after another, are left as they are if there is room."""
        names = [part.module for part in parts]
        are_layers = all(names) and len(set(names)) == len(names) <= (self.room or 0)
        return not are_layers and sum(len(part.nodes) for part in parts) >= _LEAST_LOOP

    def _best_start(self, parts: list[Part], repeat: Repeat) -> int:
        """Where a leftover gives a choice, a turn starts where the least is carried over."""

        def carried(start: int) -> int:
            first, second = (
                parts[start + i * repeat.period : start + (i + 1) * repeat.period] for i in (0, 1)
            )
            read = self.reading.read_by(_nodes_of(second))
            return len(read.keys() & set(_nodes_of(first)))

        return min(
            range(repeat.start, repeat.start + min(repeat.length % repeat.period, 32) + 1),
            key=carried,
        )

    def _loop(self, turns: list[list[Part]]) -> Part:
        steps = [
            turn[0] if len(turn) == 1 else Part("step", f"step {i}", self._loops(turn))
            for i, turn in enumerate(turns, start=1)
        ]
        before, last = (self.reading.read_by(step.nodes) for step in steps[-2:])
        # Only the last turn's results can still have the names of the loop's variables.
        later = dict(zip(steps[-2].nodes, steps[-1].nodes, strict=False))
        carried, shared = [later[x] for x in last if x in later], [x for x in last if x in before]
        words = [
            f"{verb} {self._list(nodes)}"
            for verb, nodes in (("each passes on", carried), ("all share", shared))
            if nodes
        ]
        title = f"loop of {counted(len(steps), 'step')}"
        return Part("loop", title, self._abridged(steps, "steps"), remark="; ".join(words))

    def _list(self, nodes: list[Any]) -> str:
        names = [self.reading.name(x) for x in nodes if x in self.reading.named]
        if names and len(nodes) <= 5:
            return listed(names + [f"{len(nodes) - len(names)} more"] * (len(names) < len(nodes)))
        are_weights = all(x.op is None and x.requires_grad for x in nodes)
        return counted(len(nodes), "weight" if are_weights else "value")

    def _abridged(self, parts: list[Part], plural: str) -> list[Part]:
        """The first two, the last, and a few that hold something marked. The rest are stretches."""
        marked = [i for i, part in enumerate(parts) if self.reading.has_alarm(part.nodes)]
        named = [i for i, part in enumerate(parts) if part.nodes[-1] in self.reading.chosen]
        kept = {0, 1, len(parts) - 1, *marked[:2], *(named if len(named) <= 2 else ())}
        shown = []
        for is_kept, run in itertools.groupby(range(len(parts)), kept.__contains__):
            places = list(run)
            shown += [parts[i] for i in places] if is_kept else [_stretch(parts, places, plural)]
        return shown

    def place_leaves(self, tree: Part) -> None:
        """Each leaf goes first in the innermost part that has all of its uses, and may hold it."""
        paths = dict(_paths(tree, ()))
        weights = dict(_roles(self.layers))
        arrivals: dict[Part, list[Part]] = defaultdict(list)
        for node in (x for x in self.reading.steps if x.op is None):
            places = [paths[step.node] for step, _ in self.reading.users[node]]
            owners = self.reading.names.path(node)
            inside = [p for p in places if owners and any(x.module == owners[-1] for x in p)]
            path = _shared_start(inside or places) if node not in self.reading.roots else (tree,)
            holds = [self._may_hold(part, node, node in weights) for part in path]
            home = path[[*holds, False].index(False) - 1]
            layer, role = weights.get(node, ("", ""))
            arrivals[home].append(Part("node", layer, node=node, remark=role))
        for home, leaves in arrivals.items():
            home.parts[:0] = leaves

    def _may_hold(self, part: Part, leaf: Any, is_weight: bool) -> bool:
        kind = self.reading.kind(leaf)
        if part.kind == "graph" or kind == "constant":
            return True
        if part.kind == "module":
            return part.module in self.reading.names.path(leaf)
        if part.kind in ("layer", "neuron"):
            return is_weight
        return part.kind == "loop" or not (kind == "input" and leaf in self.reading.chosen)


def _roles(layers: list[list[Neuron]]) -> Iterator[tuple[Any, tuple[str, str]]]:
    """Each weight, with its layer and its place there."""
    for layer in layers:
        for i, neuron in enumerate(layer, start=1):
            name = f"layer {neuron.depth + 1}"
            yield from (
                (x, (name, f"neuron {i}, weight {k}")) for k, x in enumerate(neuron.weights, 1)
            )
            yield from ((x, (name, f"neuron {i}, bias")) for x in neuron.biases)


def _covering(nodes: list[Any], own: dict[Any, Part]) -> list[Part]:
    """The parts that hold just these nodes, if any do."""
    if not all(node in own for node in nodes):
        return []
    parts = list(dict.fromkeys(own[node] for node in sorted(nodes, key=lambda x: x.order)))
    return parts if sum(len(part.nodes) for part in parts) == len(nodes) else []


def _stretch(parts: list[Part], places: list[int], plural: str) -> Part:
    if len(places) == 1:
        return parts[places[0]]
    inner = [_stretch(parts, piece, plural) for piece in pieces(places, _SIDE_BY_SIDE)]
    return Part("stretch", f"{plural} {places[0] + 1:,} to {places[-1] + 1:,}", inner)


def pieces(items: list[Any], most: int) -> list[list[Any]]:
    """At most `most` runs of `items`, as even as can be."""
    count = min(most, len(items))
    cuts = [len(items) * i // count for i in range(count + 1)]
    return [items[start:stop] for start, stop in itertools.pairwise(cuts)]


def _nodes_of(parts: Iterable[Part]) -> list[Any]:
    return [node for part in parts for node in part.nodes]


def _paths(part: Part, above: tuple[Part, ...]) -> Iterator[tuple[Any, tuple[Part, ...]]]:
    path = (*above, part)
    for inner in part.parts:
        yield from [(inner.node, path)] if inner.kind == "node" else _paths(inner, path)


def _shared_start(paths: list[tuple[Part, ...]]) -> tuple[Part, ...]:
    levels = zip(*dict.fromkeys(paths), strict=False)
    return tuple(level[0] for level in itertools.takewhile(lambda x: len(set(x)) == 1, levels))
