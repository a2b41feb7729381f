"""The neurons and layers in a graph of single numbers, known by their structure alone."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import numpy as np

from ..ops.arithmetic import add, multiply
from .graph import Graph

_LONGEST = 12  # ops in an activation


@dataclass(eq=False)
class Neuron:
    """A sum of weighted inputs, and its activation."""

    total: Any
    sums: list[Any]  # the nodes that add up to `total`, which is one of them
    products: list[Any]
    biases: list[Any]
    activation: list[Any] = field(default_factory=list)  # its nodes, oldest first
    weights: list[Any] = field(default_factory=list)
    inputs: list[Any] = field(default_factory=list)  # nodes, or plain numbers
    depth: int = 0  # the most neurons on any way to it

    @property
    def output(self) -> Any:
        return self.activation[-1] if self.activation else self.total

    @property
    def nodes(self) -> list[Any]:
        return [*self.products, *self.sums, *self.activation]


def find_layers(graph: Graph, data: Iterable[Any] = ()) -> list[list[Neuron]]:
    """Each run of neurons that take the same inputs. A layer comes once for each sample.

    `data` are leaves that are known to be no weights.
    """
    known = set(data)
    neurons = [x for node in graph.nodes if (x := _neuron_at(graph, node))]
    for i, neuron in enumerate(neurons):
        _tell_weights_from_inputs(graph, neuron, neurons[max(i - 1, 0) : i + 2], known)
    _add_activations(graph, neurons)
    _add_depths(graph, neurons)
    layers: list[list[Neuron]] = []
    for neuron in neurons:
        if layers and _are_peers(layers[-1][0], neuron):
            layers[-1].append(neuron)
        else:
            layers.append([neuron])
    return layers


def _is_leaf(node: Any) -> bool:
    return node is not None and node.op is None and node.requires_grad


def _is_addend(graph: Graph, node: Any) -> bool:
    """Whether all that becomes of it is to be added, once."""
    uses = graph.uses[node]
    return len(uses) == 1 and uses[0][0].op is add and node not in graph.roots


def _neuron_at(graph: Graph, total: Any) -> Neuron | None:
    if total.op is not add or not total.inputs or np.ndim(total._value) or _is_addend(graph, total):
        return None
    neuron = Neuron(total, [total], [], [])
    for part in (x for node in neuron.sums for x in node.inputs if x is not None):
        if _is_leaf(part):
            neuron.biases.append(part)
        elif part.op is add and _is_addend(graph, part):
            neuron.sums.append(part)
        elif part.op is multiply and _is_addend(graph, part) and any(map(_is_leaf, part.inputs)):
            neuron.products += [part] * (part.inputs[0] is not part.inputs[1])
        else:
            return None
    neuron.products.sort(key=attrgetter("order"))
    is_bent = any(user.op.letter for user, _ in graph.uses[total])
    return neuron if len(neuron.products) > (not (neuron.biases and is_bent)) else None


def _tell_weights_from_inputs(
    graph: Graph, neuron: Neuron, near: list[Neuron], data: set[Any]
) -> None:
    """Data may be leaves too. A neuron shares those with the next one, and not its weights."""
    others = [
        x for x in near if x is not neuron and (not x.biases or not _same(x.biases, neuron.biases))
    ]
    pairs = [product.inputs for x in others for product in x.products]
    shared = {leaf for pair in pairs if all(map(_is_leaf, pair)) for leaf in pair}

    def likeness_to_a_weight(x: Any) -> tuple[Any, ...]:
        if not _is_leaf(x) or x in data:
            return ()
        return bool(graph.names.path(x)), x not in shared, len(graph.uses[x])

    for product in neuron.products:
        side = int(
            likeness_to_a_weight(product.inputs[1]) > likeness_to_a_weight(product.inputs[0])
        )
        source = product.inputs[1 - side]
        neuron.weights.append(product.inputs[side])
        neuron.inputs.append(float(product.saved[2 - side]) if source is None else source)


def _add_activations(graph: Graph, neurons: list[Neuron]) -> None:
    """All that follows from a sum alone is its activation, except that a loss may follow too."""
    read = {id(x) for neuron in neurons for x in neuron.inputs}
    spelled = set()  # by hand, in the hidden layers
    for neuron in neurons:
        for chain in _chains(graph, neuron.total):
            ops = tuple(node.op for node in chain)
            if id(chain[-1]) in read:
                spelled.add(ops)
            if ops in spelled or (len(ops) == 1 and ops[0].letter):
                neuron.activation = chain


def _chains(graph: Graph, start: Any) -> Iterator[list[Any]]:
    """Each function of `start` alone whose steps nothing else uses, from the shortest."""
    chain: list[Any] = []
    waiting = {user for user, _ in graph.uses[start]}
    while waiting and len(chain) < _LONGEST:
        node = min(waiting, key=attrgetter("order"))
        if not node.op.elementwise or not {*node.inputs} <= {None, start, *chain}:
            return
        waiting.remove(node)
        chain.append(node)
        if not waiting:
            yield list(chain)
        waiting |= {user for user, _ in graph.uses[node]}


def _add_depths(graph: Graph, neurons: list[Neuron]) -> None:
    by_total, depths = {x.total: x for x in neurons}, dict[Any, int]()
    for node in graph.nodes if neurons else ():
        depths[node] = max((depths[x] for x in node.inputs if x is not None), default=0)
        if node in by_total:
            by_total[node].depth = depths[node]
            depths[node] += 1


def _are_peers(a: Neuron, b: Neuron) -> bool:
    return _same(a.inputs, b.inputs) and not _same(a.weights, b.weights)


def _same(a: list[Any], b: list[Any]) -> bool:
    """The same nodes, or equal numbers. A Tensor's `==` would compare what it holds."""
    pairs = zip(a, b, strict=False)
    return len(a) == len(b) and all(
        x is y or (type(x) is type(y) is float and x == y) for x, y in pairs
    )
