"""From the user's graph to terms: what is an input, what a constant, and what is lost."""

import hashlib
from collections import Counter
from collections.abc import Hashable
from typing import Any

import numpy as np

from ..autograd import Node
from ..autograd.tensor import Data
from ..ops import Array, Op, arithmetic, linalg, losses, shapes
from .names import Names
from .rewrites import FORWARD, rewrite
from .terms import Term, cast, constant, is_uniform, leaf, let, make, number

_LOSSES = (
    losses.squared_error, losses.huber, losses.cross_entropy, losses.binary_cross_entropy,
    losses.logit_cross_entropy, losses.sigmoid_cross_entropy,
)  # fmt: skip
# What to call data that has no name, by the op that takes it.
_STEMS = {linalg.matmul: "x", linalg.linear: "x", losses.one_hot: "labels"} | dict.fromkeys(
    _LOSSES, "t"
)
_FLOAT = np.dtype(float)


class Namespace:
    """Hands out each name once."""

    def __init__(self, reserved: Any = ()) -> None:
        self.reserved, self.taken = set(reserved), set[str]()
        self._counts: Counter[str] = Counter()

    def claim(self, name: str) -> str:
        """The user's `name`, with a number after it if it has been used before."""
        if name in self.taken:
            self._counts[f"{name}_"] = self._counts[f"{name}_"] or 1
            return self.invent(f"{name}_", numbered=True)
        self.taken.add(name)
        return name

    def invent(self, stem: str, numbered: bool = False) -> str:
        name = None if numbered else stem
        while name is None or name in self.taken or name in self.reserved:
            self._counts[stem] += 1
            name = f"{stem}{self._counts[stem]}"
        self.taken.add(name)
        return name


class Reading:
    """The graph of `root` as one term, in which the nodes with names keep them."""

    def __init__(self, root: Node, names: Names) -> None:
        self._names = names
        self._labels = {node: name for node in names.nodes if (name := names.of(node))}
        self.namespace = Namespace([*self._labels.values(), *names.arrays])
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
        for node, value in self._input_values(root).items():
            self.terms[node] = self._owners[id(value)] = self._input(node, value)
        for node in names.nodes:
            if node.inputs and node not in self.terms:
                self.terms[node] = self._result(node)
                self._owners.setdefault(id(node.saved[0]), self.terms[node])
        self.root = self.terms[root]

    def _find_inputs(self) -> set[Node | None]:
        """The leaves with a name or a gradient, and the named results of constants alone."""
        inputs, varying = set[Node | None](), set[Node | None]()
        for node in self._names.nodes:
            is_known = node in self._labels or (node.op is None and node.requires_grad)
            if is_known and varying.isdisjoint(node.inputs):
                inputs.add(node)
            if is_known or _is_cut(node) or not varying.isdisjoint(node.inputs):
                varying.add(node)
        return inputs

    def _input_values(self, root: Node) -> dict[Node, Array]:
        """The numbers that each input had in the forward pass, which may have changed since."""
        inputs = self._find_inputs()
        values = {root: root._value} if root in inputs or not root.inputs else {}
        for node in self._names.nodes:
            for parent, value in zip(node.inputs, node.saved[1:], strict=False):
                if parent is None or parent not in inputs:
                    continue
                first = values.setdefault(parent, value)
                if first is not value and not np.array_equal(first, value, equal_nan=True):
                    self.changed.append(self._labels.get(parent, "A parameter"))
        return dict(sorted(values.items(), key=lambda item: item[0].order))

    def _input(self, node: Node, value: Array) -> Term:
        label, invent = self._labels.get(node), self.namespace.invent
        term = leaf(value, self.namespace.claim(label) if label else invent("w", numbered=True))
        self.inputs.append(term)
        self.trainable += [term] * (node.op is None and node.requires_grad)
        self.optional.update([term] * (label is None))
        return term

    def _result(self, node: Any) -> Term:
        args = [
            self._operand(node, *pair) for pair in zip(node.inputs, node.saved[1:], strict=True)
        ]
        if node.op is arithmetic.identity:
            term = args[0]
        else:
            term = make(node.op, *args, sample=node.saved[0], settings=node.settings)
            term = rewrite(term, FORWARD)
        has_gradient = any(parent is not None and parent.requires_grad for parent in node.inputs)
        if has_gradient and not node.requires_grad and node.op.rules and term.dtype.kind == "f":
            term = make(arithmetic.detach, term)  # its input was frozen at the time
        return let(self.namespace.claim(self._labels[node]), term) if node in self._labels else term

    def _operand(self, node: Any, parent: Node | None, value: Array) -> Term:
        if parent is None and not isinstance(value, np.ndarray):
            return number(float(str(value)) if isinstance(value, np.floating) else value)
        op = self._takers.get(node) or node.op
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
        return leaf(array, self.namespace.invent(_STEMS.get(op, "c")), is_constant=True)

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
