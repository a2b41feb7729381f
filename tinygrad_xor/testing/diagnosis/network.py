"""A graph as the checks see it: as terms, in which a sigmoid written by hand is still a sigmoid."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ...autograd import Node
from ...autograd.backward import gradients
from ...derivation.names import Names
from ...derivation.notation import printable
from ...derivation.reading import Reading
from ...derivation.terms import LET, Term, in_order, needing_gradients, rebuild
from ...ops import Array, activations, arithmetic, indexing, losses, shapes, transcendental

# Ops that move their first argument's entries about, and change none.
MOVES = (shapes.reshape, shapes.transpose, indexing.getitem, arithmetic.astype)
_GOOD_FIT = 0.4  # the share of the targets' variance that is still unexplained


class Network:
    def __init__(self, loss: Node, names: Names) -> None:
        self.loss, self.names = loss, names
        self.gradients = gradients(loss)
        reading = Reading(loss, names)
        plain = rebuild([reading.root], lambda old, new: new.args[0] if new.op is LET else new)
        self.terms = in_order([plain[reading.root]])
        self.nodes = {plain[t]: node for node, t in reversed(reading.terms.items()) if t in plain}
        self.trainable = set(reading.trainable)
        self.learning = needing_gradients(self.terms, self.trainable)
        self.users: dict[Term, list[Term]] = defaultdict(list)
        for term in self.terms:
            for arg in dict.fromkeys(term.args):
                self.users[arg].append(term)

    def delta(self, term: Term) -> Array:
        return self.gradients.get(self.nodes.get(term), np.zeros(term.shape))

    def place(self, node: Node | None) -> str:
        """Where a node is, to follow the name of its op: ` (H, in module 2, a Tanh)`."""
        if node is None:
            return ""
        name, path = self.names.of(node), self.names.path(node)
        parts = [name] if name else []
        if path:
            kind = type(self.names.modules[path[-1]]).__name__
            parts.append(f"in {kind}" + f" {path[-1]!r}" * (path[-1] != kind))
        return printable(f" ({', '.join(parts)})") if parts else ""

    def describe(self, term: Term) -> str:
        return op_name(term) + self.place(self.nodes.get(term))

    def comparisons(self) -> Iterator[tuple[Term, Array, Array]]:
        """Each place where a prediction meets a target: the term, and the two sets of numbers."""
        for term in self.terms:
            mine = [x for x in term.args[:2] if x in self.learning]
            data = [x for x in term.args[:2] if x not in self.learning]
            if len(mine) != 1 or len(data) != 1 or mine[0].op is None:
                continue
            y, t = mine[0], data[0].sample
            if term.op is losses.cross_entropy:
                yield term, activations.softmax(y.sample, **term.settings), t
            elif term.op is losses.logit_cross_entropy:
                yield term, activations.sigmoid(y.sample), t
            elif term.op in _DIRECT or (term.op is arithmetic.subtract and self._is_error(term)):
                yield term, y.sample, t
            elif term.op in _PRODUCTS and y.op in (transcendental.log, activations.log_softmax):
                yield term, np.exp(y.sample), np.abs(t)

    def _is_error(self, difference: Term) -> bool:
        users = self.users[difference]
        return any(x.op in _SIZES or x.args == (difference, difference) for x in users)

    def fits(self) -> bool:
        """Whether the network has already learnt these targets fairly well."""
        pairs = [np.broadcast_arrays(y, t) for _, y, t in self.comparisons()]
        if not pairs:
            return False
        y, t = (
            np.concatenate([np.ravel(x) for x in side], dtype=float)
            for side in zip(*pairs, strict=True)
        )
        variance = np.var(t) if t.size > 2 else 0.25  # one sample has none: take a fair coin's
        return bool(t.size and np.mean((y - t) ** 2) < _GOOD_FIT * variance)


_DIRECT = (
    losses.squared_error,
    losses.huber,
    losses.binary_cross_entropy,
    losses.sigmoid_cross_entropy,
)
_PRODUCTS = (arithmetic.multiply, arithmetic.absorbing_multiply)
_SIZES = (arithmetic.power, arithmetic.square, arithmetic.absolute)
_PUBLIC_NAMES = {
    "logit_cross_entropy": "binary_cross_entropy_with_logits",
    "sigmoid_cross_entropy": "binary_cross_entropy",
    "squared_error": "mse_loss",
    "times": "multiply",
}


def op_name(step: Term | Node) -> str:
    name = step.op.name if step.op else "input"
    return printable(_PUBLIC_NAMES.get(name, name))


def unmoved(term: Term) -> Term:
    while term.op in MOVES:
        term = term.args[0]
    return term
