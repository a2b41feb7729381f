"""Finds the layers of a network, whether they are matrix products or sums of Values."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...autograd import Node
from ...derivation.chain import is_activation
from ...derivation.terms import Term
from ...inspection.layers import by_units, weight_position
from ...inspection.neurons import Neuron
from ...ops import Op, arithmetic, indexing, linalg, logic, shapes
from ...text import printable
from .network import Network, is_moved, is_relu, unmoved


@dataclass(eq=False)
class Layer:
    """Each array has a row for each unit."""

    name: str
    node: Node | None
    depth: int  # how many layers lie before it
    weights: np.ndarray
    sums: np.ndarray  # what goes into the activation, with a column for each sample
    deltas: np.ndarray  # the gradient there
    outputs: list[Term]  # of the activation
    is_hidden: bool
    merges_with: Layer | None = None  # the layer before it, if nothing bends between them

    @property
    def activation(self) -> Op | None:
        return self.outputs[0].op if self.outputs else None


def find_layers(network: Network) -> list[Layer]:
    return _matrix_layers(network) or _scalar_layers(network)


def _depths(network: Network, steps: Any) -> tuple[dict[Term, int], set[Term]]:
    """The most `steps` on any way to each term, and the terms that have one of them further on."""
    depths: dict[Term, int] = {}
    for term in network.terms:
        depths[term] = max((depths[x] + (x in steps) for x in term.args), default=0)
    return depths, network.before(steps)


def _weight_position(network: Network, term: Term) -> int | None:
    return weight_position(term.op, [_is_weight(network, arg) for arg in term.args])


def _is_weight(network: Network, term: Term) -> bool:
    """A trainable leaf or a slice of one. Rows that are looked up, as embeddings are, are data."""
    while is_moved(term) and len(term.args) == 1:
        term = term.args[0]
    return term in network.trainable


def _matrix_layers(network: Network) -> list[Layer]:
    positions = {x: i for x in network.terms if (i := _weight_position(network, x)) is not None}
    depths, hidden = _depths(network, positions)
    layers: dict[Term, Layer] = {}
    for product, position in positions.items():
        layer = _matrix_layer(network, product, position, depths[product], product in hidden)
        if layer is None:
            continue
        layers[product] = layer
        before = _affine_source(network, product.args[1 - position])
        if before in layers and not (
            _follows_attention(before, positions) or _looks_up(before, positions)
        ):
            layer.merges_with = layers[before]
    return list(layers.values())


def _matrix_layer(
    network: Network, product: Term, position: int, depth: int, is_hidden: bool
) -> Layer | None:
    """None where the units cannot be told apart, as in a grouped convolution."""
    weight, (sums, activation) = product.args[position], _follow(network, product)
    weights = by_units(product.op, position, weight.sample)
    is_convolution = len(sums.shape) == 4 != len(product.shape)
    axis = 1 if is_convolution else len(sums.shape) - _from_the_end(product, position)
    units = len(weights)
    if weights.ndim > 2 or not product.sample.size or units not in (1, *sums.shape[axis:][:1]):
        return None
    values, deltas = (
        np.reshape(np.moveaxis(x, axis, 0) if units > 1 else x, (units, -1))
        for x in (sums.sample, network.delta(sums))
    )
    node = network.nodes.get(unmoved(weight))
    name = printable((None if node is None else network.names.of(node)) or f"layer {depth + 1}")
    outputs = [activation] if activation else []
    return Layer(name, node, depth, weights, values, deltas, outputs, is_hidden)


def _follow(network: Network, term: Term) -> tuple[Term, Term | None]:
    """From a product through its bias to the activation: the whole sum, and the activation."""
    start = term
    while len(users := network.users[term]) == 1:
        is_reordered = users[0].op in (shapes.reshape, shapes.transpose)
        is_biased = (
            users[0].op in (arithmetic.add, arithmetic.subtract) and users[0].shape == term.shape
        )
        if not (is_biased or is_reordered):
            break
        term = users[0]
        start = term if is_biased else start
    # A ReLU may be spelled np.maximum(x, 0). A gate, as in x σ(x), is no activation of its own.
    bends = [x for x in users if is_activation(x) or is_relu(x)]
    is_gate = any(x.op is arithmetic.multiply and bends and bends[0] in x.args for x in users)
    return (term, bends[0]) if bends and not is_gate else (start, None)


def units_axis(network: Network, term: Term) -> int | None:
    """Where a layer's units lie in `term`, if that is just its product, with a bias or a scale."""
    while term.op in (arithmetic.add, arithmetic.subtract, arithmetic.divide):
        term = next((x for x in term.args if x.shape == term.shape), term.args[0])
    position = _weight_position(network, term)
    if position is None or not term.shape or len(term.args[position].shape) != 2:
        return None
    return len(term.shape) - _from_the_end(term, position)


def _from_the_end(product: Term, position: int) -> int:
    """The units' axis is the last, unless the samples are columns, as in `W @ X`."""
    return 1 + (position == 0 and len(product.args[1].shape) > 1)


_AFFINE = (
    arithmetic.add, arithmetic.subtract, arithmetic.multiply, arithmetic.negative,
    shapes.concatenate, shapes.windows, indexing.scatter_add, logic.where,
)  # fmt: skip


def _affine_source(network: Network, term: Term) -> Term | None:
    """What `term` is a linear function of, plus a bias. None if anything else uses the steps."""
    while len(network.users[term]) == 1:
        sources = [x for x in term.args if x in network.learning and not _is_weight(network, x)]
        # What is detached may bend it, as in a straight-through `u + (round(u) - u).detach()`.
        may_bend = term.op is arithmetic.add and not network.lost.isdisjoint(term.args)
        if not (term.op in _AFFINE or is_moved(term)) or len(sources) != 1 or may_bend:
            return term
        term = sources[0]
    return None


def _follows_attention(product: Term, positions: dict[Term, int]) -> bool:
    """Attention ends with a projection that mixes its heads, whatever comes next."""
    source = unmoved(product.args[1 - positions[product]])
    return source.op is linalg.matmul and source not in positions


def _looks_up(product: Term, positions: dict[Term, int]) -> bool:
    """One-hot rows, or their means, times a matrix are an embedding, which needs no activation."""
    rows = product.args[1 - positions[product]].sample
    axis = -1 if positions[product] or rows.ndim == 1 else -2
    is_sparse = rows.shape[axis] > 2 and np.all(rows >= 0) and np.mean(rows == 0) >= 0.5
    return bool(is_sparse and np.allclose(rows.sum(axis), 1))


def _scalar_layers(network: Network) -> list[Layer]:
    """A neuron is known from sample to sample by its weights."""
    levels: dict[int, dict[tuple[int, ...], list[Neuron]]] = defaultdict(lambda: defaultdict(list))
    for neuron in (
        x for layer in network.scalar_layers for x in layer if x.total in network.terms_of
    ):
        levels[neuron.depth][tuple(map(id, neuron.weights))].append(neuron)
    layers: dict[int, Layer] = {}
    for depth, units in sorted(levels.items()):
        samples, firsts = min(map(len, units.values())), [runs[0] for runs in units.values()]
        grid = [[network.terms_of[x.total] for x in runs[:samples]] for runs in units.values()]
        sums = [x for row in grid for x in row]
        bends = [y for x in sums for y in network.users[x] if is_activation(y) or is_relu(y)]
        weights = [[sum(float(w._value) for w in (*x.weights, *x.biases))] for x in firsts]
        layers[depth] = Layer(
            f"layer {depth + 1}", firsts[0].weights[0], depth, np.array(weights),
            np.array([[x.sample for x in row] for row in grid]),
            np.array([[network.delta(x) for x in row] for row in grid]),
            bends, sums[0] in network.hidden,
        )  # fmt: skip
        before = {id(x.total) for runs in levels.get(depth - 1, {}).values() for x in runs}
        if sum(id(x) in before for x in firsts[0].inputs) >= 2:
            layers[depth].merges_with = layers[depth - 1]
    return list(layers.values())
