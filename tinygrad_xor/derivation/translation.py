"""From the user's graph to terms: what is an input, what a constant, and what is lost."""

import hashlib
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from ..autograd import Node
from ..autograd.tensor import Data
from ..inspection.graph import Graph
from ..ops import Array, Op, arithmetic, indexing, linalg, losses, shapes
from .by_hand import FORWARD
from .definitions import defined_step
from .rewrites import Rewrite, rewrite
from .terms import (
    Namespace,
    Term,
    apply,
    cast,
    constant,
    is_uniform,
    leaf,
    let,
    make,
    number,
    trace,
)
from .textbook import Textbook

_LOSSES = (
    losses.squared_error, losses.huber, losses.cross_entropy, losses.binary_cross_entropy,
    losses.logit_cross_entropy, losses.sigmoid_cross_entropy, losses.mean_squared_error,
)  # fmt: skip
# What to call data that has no name, by the op that takes it.
_STEMS = {
    linalg.matmul: "x",
    linalg.linear: "x",
    losses.one_hot: "labels",
    losses.label_cross_entropy: "labels",
} | dict.fromkeys(_LOSSES, "t")
_FLOAT = np.dtype(float)


class Translation:
    """A graph as one term, in which the nodes with names keep them.

    `for_reading` gives it the forms of textbook.py.
    """

    def __init__(self, graph: Graph, for_reading: bool = False) -> None:
        self._names = names = graph.names
        self._labels = {node: name for node in names.nodes if (name := names.of(node))}
        self.namespace = Namespace([*self._labels.values(), *names.arrays])
        self.textbook = Textbook(self.namespace, names.numbers) if for_reading else None
        self.inputs: list[Term] = []
        self.optional: set[Term] = set()  # inputs that default to the numbers of this run
        self.trainable: list[Term] = []
        self.lost: dict[Term, str] = {}  # results that no longer know their inputs, and their ops
        self.changed: list[str] = []  # inputs that the graph saw with two different values
        self.terms: dict[Node, Term] = {}
        self._constants: dict[Hashable, Term] = {}
        self._variables: dict[str, Term] = {}
        self._owners: dict[int, Term] = {}  # by the id of the array that each stands for
        # Integer data is cast first, so its name comes from the op that takes the cast.
        self._takers = {
            parent: node.op
            for node in names.nodes
            if node.op in _STEMS
            for parent in node.inputs
            if parent is not None and parent.op is arithmetic.astype
        }
        # Inputs claim their names first, since those are the keywords of `gradients`.
        for node in self._find_inputs(graph):
            value = graph.value(node)
            self.terms[node] = self._owners[id(value)] = self._input(node, value)
            if not graph.was_always(node, value):
                self.changed.append(self._labels.get(node, "A parameter"))
        steps = filter(None, map(defined_step, names.nodes if for_reading else ()))
        self._defined = {step.node: step for step in steps}
        inner = {node for step in self._defined.values() for node in step.inner[1:]}
        for node in names.nodes:
            if node.inputs and node not in self.terms and node not in inner:
                self.terms[node] = self._result(node)
                self._owners.setdefault(id(node.saved[0]), self.terms[node])
        self.root = self.terms[graph.root]

    def _find_inputs(self, graph: Graph) -> Iterator[Node]:
        """The leaves with a name or a gradient, and the named results of constants alone."""
        varying = set[Node | None]()
        for node in graph.nodes:
            is_known = node in self._labels or (node.op is None and node.requires_grad)
            is_alone = node is graph.root and not node.inputs
            if is_alone or (is_known and varying.isdisjoint(node.inputs)):
                yield node
            if is_known or _is_cut(node) or not varying.isdisjoint(node.inputs):
                varying.add(node)

    def _input(self, node: Node, value: Array) -> Term:
        label, invent = self._labels.get(node), self.namespace.invent
        term = leaf(value, self.namespace.claim(label) if label else invent("w", numbered=True))
        self.inputs.append(term)
        self.trainable += [term] * (node.op is None and node.requires_grad)
        self.optional.update([term] * (label is None))
        return term

    def _result(self, node: Any) -> Term:
        if self.textbook and (step := self._defined.get(node)):
            pairs = zip(step.operands, step.values, strict=True)
            term = self.textbook.define(step, [self._operand(linalg.linear, *x) for x in pairs])
        else:
            taker = self._takers.get(node) or node.op
            args = [self._operand(taker, *x) for x in zip(node.inputs, node.saved[1:], strict=True)]
            term = term_of(node, args, self.textbook.rewrites if self.textbook else FORWARD)
        has_gradient = any(parent is not None and parent.requires_grad for parent in node.inputs)
        if has_gradient and not node.requires_grad and node.op.rules and term.dtype.kind == "f":
            term = make(arithmetic.detach, term)  # its input was frozen at the time
        return let(self.namespace.claim(self._labels[node]), term) if node in self._labels else term

    def _operand(self, op: Op, parent: Node | None, value: Array) -> Term:
        if parent is None and not isinstance(value, np.ndarray):
            return number(float(str(value)) if isinstance(value, np.floating) else value)
        if parent is None:
            return self._constant(value, op)
        if parent in self.terms:
            return self.terms[parent]
        if id(value) in self._owners:  # `detach` keeps no input, but shares its array
            return make(arithmetic.detach, self._owners[id(value)])
        if not _is_cut(parent):
            return self._constant(value, op)
        self.terms[parent] = term = leaf(value, self.namespace.invent("c"))
        self.lost[term] = parent.op.name if parent.op else ".data"
        return term

    def _constant(self, array: np.ndarray, op: Op) -> Term:
        """Raw data. Ops copy it, so its numbers are all there is to know it by."""
        if op is shapes.concatenate and is_uniform(array):
            return constant(array)
        key = _fingerprint(array, op)
        if key not in self._constants:
            self._constants[key] = term = self._variable(array, op) or self._data(array, op)
            if op is arithmetic.multiply and term.name:
                self._constants.setdefault(_fingerprint(1.0 - array, op), _complement(term))
        return cast(self._constants[key], array.dtype)

    def _data(self, array: np.ndarray, op: Op) -> Term:
        if array.size == 1 and op.elementwise:
            return constant(array)
        stem = _STEMS.get(op, "c")
        if op is indexing.getitem and array.dtype.kind in "iu":
            stem = "rows" if array.ravel().tolist() == list(range(array.size)) else "index"
        return leaf(array, self.namespace.invent(stem), is_constant=True)

    def _variable(self, array: np.ndarray, op: Op) -> Term | None:
        """A raw array from `names`, or the `1 - T`, `-T` or `[1, x]` that NumPy made of one."""
        forms: list[tuple[Array, Any]] = [(array, lambda x: x)]
        if op is arithmetic.multiply:
            forms += [(1.0 - array, _complement), (0.0 - array, _negative)]
        if op is linalg.matmul and array.ndim == 1 and array[:1].tolist() == [1]:
            forms += [(array[1:], _after_one)]
        for source, form in forms:
            if (name := self._names.of_array(source)) is not None:
                if name not in self._variables:
                    term = leaf(self._names.arrays[name].copy(), self.namespace.claim(name))
                    self._variables[name] = term
                    self.inputs.append(term)
                    self.optional.add(term)
                return form(self._variables[name])
        return None


def term_of(node: Any, args: list[Term], rewrites: Sequence[Rewrite]) -> Term:
    """The op that made `node`, on other terms."""
    if node.op is arithmetic.identity:
        return args[0]
    if node.op.steps and (program := trace(node.op.steps, args)):
        return apply(program, args, lambda step: rewrite(step, rewrites))
    return rewrite(make(node.op, *args, sample=node.saved[0], settings=node.settings), rewrites)


def _is_cut(node: Node) -> bool:
    """Whether it was made from other nodes, and no longer knows from which."""
    return not node.inputs and (node.op is not None or isinstance(node, Data))


def _complement(term: Term) -> Term:
    return make(arithmetic.subtract, 1, term if term.dtype.kind in "fi" else cast(term, _FLOAT))


def _negative(term: Term) -> Term:
    return make(arithmetic.negative, term if term.dtype.kind in "fi" else cast(term, _FLOAT))


def _after_one(term: Term) -> Term:
    return make(shapes.concatenate, constant(np.ones(1)), term, settings={"axis": 0})


def _fingerprint(array: np.ndarray, op: Op) -> Hashable:
    numbers = np.add(array, 0.0, dtype=np.float64).tobytes()  # so that -0.0, 0 and False are one
    return _STEMS.get(op), array.shape, hashlib.blake2b(numbers).digest()
