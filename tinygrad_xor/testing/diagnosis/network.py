"""A graph as the checks see it: as terms, in which a sigmoid written by hand is still a sigmoid."""

from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...autograd import Node
from ...derivation.algebra import MULTIPLIES
from ...derivation.probabilities import spot_log_probability
from ...derivation.terms import LET, Term, in_order, make, needing_gradients, rebuild
from ...derivation.translation import Translation
from ...inspection.gradients import gradients
from ...inspection.graph import Graph
from ...inspection.neurons import find_layers
from ...inspection.steps import op_name as name_of
from ...ops import (
    Array,
    activations,
    arithmetic,
    indexing,
    linalg,
    logic,
    losses,
    reductions,
    shapes,
    transcendental,
)
from ...text import printable

_GOOD_FIT = 0.4  # the share of the targets' variance that is still unexplained
_DIRECT = (
    losses.squared_error,
    losses.huber,
    losses.binary_cross_entropy,
    losses.sigmoid_cross_entropy,
)
# The ops that take logits, and what each does to them before anything else.
BEGINS_WITH = {
    activations.sigmoid: "sigmoid", losses.logit_cross_entropy: "sigmoid",
    activations.softmax: "softmax", activations.log_softmax: "softmax",
    losses.cross_entropy: "softmax",
}  # fmt: skip
_SIZES = (arithmetic.power, arithmetic.square, arithmetic.absolute)
_LOGS = (transcendental.log, transcendental.log2, transcendental.log10)


@dataclass
class Comparison:
    """A place where a prediction `y` meets a target `t`."""

    term: Term
    output: Term  # what the network gave it
    y: Array
    t: Array
    is_direct: bool = False  # `y` is the output itself
    log_p: Array = None  # if `y` is a softmax,
    classes: int = 0  # and over how many
    sign: int = 0  # 1 if `term` is the right answer's log-probability, and -1 if it is minus that


class Network:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.loss, self.names = graph, graph.root, graph.names
        self.gradients = gradients(graph.root)
        translation = Translation(graph)
        plain = rebuild([translation.root], lambda old, new: _plainly(new))
        self.terms = in_order([plain[translation.root]])
        self.terms_of = {node: plain[t] for node, t in translation.terms.items() if t in plain}
        self.nodes = {term: node for node, term in reversed(self.terms_of.items())}
        self.trainable, self.lost = set(translation.trainable), set(translation.lost)
        self.learning = needing_gradients(self.terms, self.trainable)
        self.users: dict[Term, list[Term]] = defaultdict(list)
        for term in self.terms:
            for arg in dict.fromkeys(term.args):
                self.users[arg].append(term)
        self.scalar_layers = find_layers(graph)

    @cached_property
    def hidden(self) -> set[Term]:
        """The terms that have a product of matrices, or a neuron, further on."""
        sums = {self.terms_of.get(x.total) for layer in self.scalar_layers for x in layer}
        return self.before(sums | {x for x in self.terms if x.op in (linalg.matmul, linalg.linear)})

    def before(self, steps: Container[Term | None]) -> set[Term]:
        """The terms that have one of `steps` further on."""
        found: set[Term] = set()
        for term in reversed(self.terms):
            if term in found or term in steps:
                found.update(term.args)
        return found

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

    @cached_property
    def comparisons(self) -> list[Comparison]:
        return [
            x
            for term in self.terms
            if term in self.learning and term.sample.size
            for x in self._compared(term)
        ]

    def _compared(self, term: Term) -> Iterator[Comparison]:
        # A reward may weight each pick, and then they are no targets.
        picked = spot_log_probability(_without_epsilon(term))
        if picked and not np.ptp(self.delta(term)):
            _, u, _, rows = picked.args
            found = _over_classes(term, u, rows.sample, picked.settings["axis"])
            yield replace(found, sign=picked.settings["sign"])
        mine = [x for x in term.args[:2] if x in self.learning]
        data = [x for x in term.args[:2] if x not in self.learning]
        if len(mine) != 1 or len(data) != 1 or mine[0].op is None:
            return
        y, t = mine[0], data[0].sample
        if term.op is losses.cross_entropy:
            yield replace(_over_classes(term, y, t, term.settings["axis"]), sign=-1)
        elif term.op is losses.logit_cross_entropy:
            yield Comparison(term, y, activations.sigmoid(y.sample), t)
        elif term.op in _DIRECT or (term.op is arithmetic.subtract and self._is_error(term)):
            yield Comparison(term, y, y.sample, t, is_direct=True)
        elif term.op in MULTIPLIES and y.op in (*_LOGS, activations.log_softmax):
            p = y if y.op is activations.log_softmax else _without_epsilon(y).args[0]
            if p.op in (activations.softmax, activations.log_softmax) and np.shape(t) == y.shape:
                yield _over_classes(term, p.args[0], np.abs(t), p.settings["axis"])
            else:
                shares = np.exp(y.sample) if p is y else p.sample
                yield Comparison(term, y, shares, np.abs(t))

    def _is_error(self, difference: Term) -> bool:
        users = self.users[difference]
        return any(
            x.op in (*_SIZES, reductions.norm) or x.args == (difference, difference) for x in users
        )

    @cached_property
    def hinges(self) -> list[Term]:
        """The ReLUs that belong to the loss: after the last layer, and only summed from there."""
        adding = (
            reductions.total,
            reductions.mean,
            arithmetic.add,
            arithmetic.divide,
            *MULTIPLIES,
            *_SIZES,
        )
        summed = set(self.terms[-1:])
        for term in reversed(self.terms):
            if term in summed and (
                term.op in adding or is_moved(term) or term.op is shapes.concatenate
            ):
                summed.update(term.args)
        return [
            x
            for x in self.terms
            if x in summed and x in self.learning and is_relu(x) and x not in self.hidden
        ]

    def fits(self) -> bool:
        """Whether the network has already learnt these targets fairly well."""
        pairs = [np.broadcast_arrays(x.y, x.t) for x in self.comparisons]
        if not pairs:  # a network that says 0 for everything misses each margin by 1
            misses = [np.ravel(x.sample) for x in self.hinges]
            return bool(misses) and bool(np.mean(np.concatenate(misses)) < _GOOD_FIT)
        y, t = (
            np.concatenate([np.ravel(x) for x in side], dtype=float)
            for side in zip(*pairs, strict=True)
        )
        variance = np.var(t) if t.size > 2 else 0.25  # one sample has none: take a fair coin's
        return bool(t.size and np.mean((y - t) ** 2) < _GOOD_FIT * variance)


def _plainly(term: Term) -> Term:
    """With no name, and a ReLU as one even if it is spelled `z * (z > 0)` or with `where`."""
    if term.op is LET:
        return term.args[0]
    is_chosen = term.op is logic.where and term.args[2].number == 0
    for mask, z in (term.args[:2], term.args[1::-1]) if is_chosen or term.op in MULTIPLIES else ():
        test = unmoved(mask)
        is_sign = test.op in (logic.greater, logic.greater_equal) and test.args[1].number == 0
        if is_sign and test.args[0] is z and mask.shape == z.shape:
            return make(activations.relu, z)
    return term


def _without_epsilon(term: Term) -> Term:
    """`log(p)` for `log(p + 1e-8)`, `log2(clip(p, 1e-8, 1))` and the like."""
    return make(transcendental.log, _unguarded(term.args[0])) if term.op in _LOGS else term


def _unguarded(p: Term) -> Term:
    if p.op is indexing.getitem:
        return make(p.op, _unguarded(p.args[0]), *p.args[1:], settings=p.settings)
    bound = p.args[1].number if len(p.args) == 2 else None
    is_floor = p.op in (arithmetic.add, logic.maximum) and 0 < (bound or 0) < 1e-3
    is_ceiling = p.op is logic.minimum and (bound or 0) > 1 - 1e-3
    return _unguarded(p.args[0]) if is_floor or is_ceiling else p


def _over_classes(term: Term, logits: Term, t: Array, axis: tuple[int, ...]) -> Comparison:
    log_p = activations.log_softmax(logits.sample, axis=axis)
    classes = int(np.prod([logits.shape[i] for i in axis]))
    return Comparison(term, logits, np.exp(log_p), t, log_p=log_p, classes=classes)


def op_name(step: Term | Node) -> str:
    return printable(name_of(step)) if step.op else "input"


def is_relu(term: Term) -> bool:
    is_floor = term.op is logic.maximum and any(x.number == 0 for x in term.args)
    return is_floor or term.op is activations.relu


def is_moved(term: Term) -> bool:
    """Whether it holds its first argument's entries, rearranged or cast."""
    return term.op is arithmetic.astype or bool(term.op and term.op.is_view)


def unmoved(term: Term) -> Term:
    while is_moved(term):
        term = term.args[0]
    return term


def sources(term: Term) -> list[Term]:
    """The terms whose entries it holds, however they were moved or joined."""
    found, pending = [], [term]
    for part in pending:
        part = unmoved(part)
        pending += part.args if part.op is shapes.concatenate else []
        found += [part] * (part.op is not shapes.concatenate)
    return found
