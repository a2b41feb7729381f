"""Finds the layers of a network, whether they are matrix products or sums of Values."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...autograd import Node
from ...derivation.chain import ACTIVATIONS
from ...derivation.notation import printable
from ...derivation.terms import Term
from ...ops import Op, arithmetic, indexing, linalg, logic, shapes
from .network import MOVES, Network, unmoved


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
    merges_with: "Layer | None" = None  # the layer before it, if nothing bends between them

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
    hidden: set[Term] = set()
    for term in reversed(network.terms):
        if term in steps or term in hidden:
            hidden.update(term.args)
    return depths, hidden


def _weight_position(network: Network, term: Term) -> int | None:
    """Which argument is the weight, if `term` multiplies data by one."""
    if term.op not in (linalg.linear, linalg.matmul):
        return None
    positions = [i for i in (0, 1) if _is_weight(network, term.args[i])]
    if term.op is linalg.linear:
        return 1 if 1 in positions else None
    return positions[0] if len(positions) == 1 else None


def _is_weight(network: Network, term: Term) -> bool:
    """A trainable leaf or a slice of one. Rows that are looked up, as embeddings are, are data."""
    while term.op in MOVES and len(term.args) == 1:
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
        if before in layers and not _follows_attention(before, positions):
            layer.merges_with = layers[before]
    return list(layers.values())


def _matrix_layer(
    network: Network, product: Term, position: int, depth: int, is_hidden: bool
) -> Layer | None:
    """None where the units cannot be told apart, as in a grouped convolution."""
    weight, (sums, activation) = product.args[position], _follow(network, product)
    is_by_rows = position == 0 or product.op is linalg.linear
    weights = np.atleast_2d(weight.sample if is_by_rows else weight.sample.T)
    is_convolution = len(sums.shape) == 4 != len(product.shape)
    is_by_columns = position == 0 and len(product.args[1].shape) > 1
    axis = 1 if is_convolution else len(sums.shape) - 1 - is_by_columns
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
    bends = [x for x in users if x.op in ACTIVATIONS or is_relu(x)]
    is_gate = any(x.op is arithmetic.multiply and bends and bends[0] in x.args for x in users)
    return (term, bends[0]) if bends and not is_gate else (start, None)


def is_relu(term: Term) -> bool:
    is_floor = term.op is logic.maximum and any(x.number == 0 for x in term.args)
    return is_floor or (term.op is not None and term.op.name == "relu")


_AFFINE = (
    *MOVES, arithmetic.add, arithmetic.subtract, arithmetic.multiply, arithmetic.negative,
    shapes.concatenate, shapes.windows, indexing.scatter_add, logic.where,
)  # fmt: skip


def _affine_source(network: Network, term: Term) -> Term | None:
    """What `term` is a linear function of, plus a bias. None if anything else uses the steps."""
    while len(network.users[term]) == 1:
        sources = [x for x in term.args if x in network.learning and not _is_weight(network, x)]
        if term.op not in _AFFINE or len(sources) != 1:
            return term
        term = sources[0]
    return None


def _follows_attention(product: Term, positions: dict[Term, int]) -> bool:
    """Attention ends with a projection that mixes its heads, whatever comes next."""
    source = unmoved(product.args[1 - positions[product]])
    return source.op is linalg.matmul and source not in positions


def _neurons(network: Network) -> dict[Term, list[Term]]:
    """Each sum of two or more weighted numbers, and all that it adds up."""
    sums = [x for x in network.terms if x.op is arithmetic.add and not x.shape]
    partial = {x for x in sums if {user.op for user in network.users[x]} == {arithmetic.add}}
    neurons = {}
    for term in (x for x in sums if x not in partial):
        parts, seen = list(term.args), set(term.args)
        for part in parts:
            parts += [x for x in part.args if x not in seen] if part in partial else []
            seen.update(part.args if part in partial else ())
        products = [x for x in parts if x.op is arithmetic.multiply]
        if sum(not network.trainable.isdisjoint(x.args) for x in products) >= 2:
            neurons[term] = [x for x in parts if x not in partial]
    return neurons


def _scalar_layers(network: Network) -> list[Layer]:
    """A neuron is a sum of weighted inputs. It is known from sample to sample by its parameters."""
    neurons = _neurons(network)
    depths, hidden = _depths(network, neurons)
    levels: dict[int, dict[frozenset[Term], list[Term]]] = defaultdict(lambda: defaultdict(list))
    for term, addends in neurons.items():
        leaves = [[x for x in part.args or [part] if x in network.trainable] for part in addends]
        own = frozenset(xs[0] for xs in leaves if len(xs) == 1)  # of two leaves, either may be data
        levels[depths[term]][own or frozenset([term])].append(term)

    layers: dict[int, Layer] = {}
    for depth, units in sorted(levels.items()):
        samples = min(map(len, units.values()))
        grid = [terms[:samples] for terms in units.values()]
        sums = [x for row in grid for x in row]
        bends = [y for x in sums for y in network.users[x] if y.op in ACTIVATIONS or is_relu(y)]
        weights = [[sum(float(x.sample) for x in own if x.op is None)] for own in units]
        layers[depth] = Layer(
            f"layer {depth + 1}", network.nodes.get(sums[0]), depth, np.array(weights),
            np.array([[x.sample for x in row] for row in grid]),
            np.array([[network.delta(x) for x in row] for row in grid]),
            bends, sums[0] in hidden,
        )  # fmt: skip
        inputs = {x for part in neurons[sums[0]] for x in part.args if x in neurons}
        if len(inputs) >= 2:
            layers[depth].merges_with = layers.get(depth - 1)
    return list(layers.values())
