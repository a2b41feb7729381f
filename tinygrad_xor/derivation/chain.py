"""The chain rule on terms: name the steps of the forward pass, then run the ops' rules on them."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Hashable
from typing import Any

import numpy as np

from ..autograd.backward import conform
from ..autograd.tensor import as_tensor
from ..compiler.program import Program
from ..ops import Array, Op, activations, arithmetic, linalg, losses, reductions, transcendental
from ..ops.op import Primitive
from ..ops.reductions import Axes
from .algebra import ONE, add_up
from .reading import Namespace, Reading
from .rewrites import BACKWARD, Rewrite, rewrite, sum_rows
from .terms import (
    LET,
    Term,
    apply,
    bare,
    filled,
    identify,
    in_order,
    is_weak,
    leaf,
    let,
    make,
    needing_gradients,
    rebuild,
    trace,
    with_rules,
)

# What to call each activation's result. Its delta is not a step of its own: a person writes the
# slope straight into the delta before it.
ACTIVATIONS: dict[Op | None, str] = {
    activations.sigmoid: "h", transcendental.tanh: "h", activations.relu: "h",
    activations.leaky_relu: "h", activations.gelu: "h", activations.softplus: "h",
    activations.softmax: "p",
}  # fmt: skip
LONGEST = 28  # symbols in a line, beyond which a part of it gets a name
_WORTH_A_NAME = 5  # symbols in a part that is used twice


class Delta(str):
    """The name of a step, where it stands for the loss's gradient at that step."""


def name_parts(
    roots: list[Term], name: Callable[[Term], str], wanted: Container[Term] = ()
) -> dict[Term, Term]:
    """Give `name(part)` to the parts that are `wanted`, repeated, or too long to stay in line."""
    terms = in_order(roots)
    uses = Counter(arg for term in terms for arg in term.args)
    uses.update(roots)
    named = {*roots, *(term.args[0] for term in terms if term.op is LET)}

    def change(old: Term, new: Term) -> Term:
        if old.op is None and not old.name and old.number is None:  # an array made by a rule
            return leaf(old.sample, name(old), is_constant=True)
        if old.op in (None, LET) or (old in named and uses[old] == 1):
            return new
        is_word = old.op in ACTIVATIONS or old.op is losses.one_hot
        is_repeated = uses[old] > 1 and (new.size >= _WORTH_A_NAME or is_word)
        return let(name(old), new) if old in wanted or is_repeated or new.size > LONGEST else new

    return rebuild(roots, change)


def _name_layers(root: Term, namespace: Namespace) -> Term:
    """Name each activation, what goes into it, and each product of matrices with its bias."""
    terms = in_order([root])
    layers, steps = set[Term](), set[Term]()
    for term in terms:
        is_biased = term.op is arithmetic.add and not layers.isdisjoint(term.args)
        if is_biased or term.op in (linalg.matmul, linalg.linear):
            layers.add(term)
        if not is_biased:
            steps.update(
                x for x in term.args if x in layers or (term.op in ACTIVATIONS and x.size > 3)
            )

    def name(term: Term) -> str:
        stem = ACTIVATIONS.get(term.op, "u" if term in steps else "v")
        return namespace.invent(stem, numbered=stem != "p")

    return name_parts([root], name, steps | {x for x in terms if x.op in ACTIVATIONS})[root]


class Forward:
    """The forward pass in named steps, and the gradient that the backward pass starts from."""

    def __init__(self, reading: Reading) -> None:
        self.reading, root, invent = reading, reading.root, reading.namespace.invent
        is_loss = np.size(root.sample) == 1
        if root.op is not LET:
            root = let(invent("L" if is_loss else "y"), root)
        self.root = _name_layers(root, reading.namespace)
        if is_loss:
            self.loss, self.seed = root.name, filled(ONE, root.shape, root.dtype)
        else:  # some loss further on sends it a gradient
            self.loss, self.seed = invent("L"), leaf(np.ones_like(root.sample), invent("g"))


class Backward:
    """The delta of each named step, and the gradient of each trainable leaf.

    With `trust_data`, rows of data that sum to 1 in this run are taken always to do so.
    """

    def __init__(self, forward: Forward, trust_data: bool) -> None:
        self.deltas: list[Term] = []
        self.inlined: dict[Term, str] = {}  # deltas with no line of their own, and their names
        self.unit_sums: dict[Term, None] = {}  # the sums that were taken for 1
        self._given = {*forward.reading.trainable, forward.seed}
        trusting = functools.partial(sum_rows, sums_to_one=self._sums_to_one)
        self._rewrites: list[Rewrite] = [trusting, *BACKWARD] if trust_data else [*BACKWARD]
        self._programs: dict[Hashable, Program | None] = {}
        terms = in_order([forward.root])
        self._symbols = {term.args[0]: term for term in terms[::-1] if term.op is LET}
        self._bypassed = {t.args[0] for t in terms if t.op is not None and t.op.bypassed_rule}
        flows = needing_gradients(terms, forward.reading.trainable)

        arriving: dict[Term, list[Term]] = defaultdict(list, {forward.root: [forward.seed]})
        for term in reversed(terms):
            if term.op is None or term not in arriving:
                continue
            g = self._total(arriving.pop(term))
            if term.op is LET:
                arriving[term.args[0]].append(g if term is forward.root else self._delta(term, g))
                continue
            for position in with_rules(term):
                if term.args[position] in flows:
                    arriving[term.args[position]].append(self._pull(term, position, g))
        self.gradients = {
            x.name: self._total(arriving[x] or [filled(0 * ONE, x.shape, x.dtype)])
            for x in forward.reading.trainable
        }

    def _total(self, parts: list[Term]) -> Term:
        return parts[0] if len(parts) == 1 else self._improve(add_up(parts))

    def _delta(self, step: Term, g: Term) -> Term:
        if step in self._bypassed:  # `g` is only the part of its gradient that did not go round it
            return g
        if bare(step).op in ACTIVATIONS and g.size <= LONGEST:
            self.inlined.setdefault(g, Delta(step.name))
            return g
        self.deltas.append(let(Delta(step.name), g))
        return g if g.number is not None else self.deltas[-1]

    def _pull(self, term: Term, position: int, g: Term) -> Term:
        """Run the op's own rule on Tensors, once for each kind of step, to get its formula."""
        op: Any = term.op
        arg, settings = term.args[position], term.settings

        def rule(*values: Array) -> Array:
            part = op.rules[position](*values, **settings)
            is_raw = isinstance(values[0], np.ndarray)
            return conform(part if is_raw else as_tensor(part), arg.sample, op.name, raw=is_raw)

        args: list[Any] = [g, self._symbols.get(term, term), *term.args]
        if op.elementwise or isinstance(op, Primitive):
            # Plain numbers reach the rule as they do in the engine.
            kind = term.dtype.type if op.elementwise else lambda x: x
            args = [kind(x.sample) if is_weak(x) else x for x in args]
        kinds = [(x.shape, x.dtype) if isinstance(x, Term) else repr(x) for x in args]
        if (key := (identify(op, settings), position, *kinds)) not in self._programs:
            self._programs[key] = trace(rule, args)
        if program := self._programs[key]:
            return apply(program, args, self._improve)
        return make(Primitive(f"{op.name}_rule", rule, (), composite=True), *args)

    def _improve(self, term: Term) -> Term:
        term = rewrite(term, self._rewrites)
        return self._symbols.get(term, term) if term.size > 1 else term

    def _sums_to_one(self, rows: Term, axes: Axes) -> bool:
        data = rows.args[0] if rows.op is arithmetic.astype else rows
        if data.op or data in self._given or not np.allclose(data.sample.sum(axes), 1, 0, 1e-6):
            return False
        total = make(reductions.total, data, settings={"axis": axes, "keepdims": False})
        self.unit_sums[total] = None
        return True
