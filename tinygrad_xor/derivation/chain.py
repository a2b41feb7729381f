"""The chain rule on terms: name the steps of the forward pass, then run the ops' rules on them."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Hashable
from typing import Any

import numpy as np

from ..autograd.backward import conform
from ..autograd.tensor import as_tensor
from ..ops import Array, arithmetic, linalg, losses, reductions
from ..ops.op import Primitive
from ..ops.reductions import Axes
from ..staging.program import Program
from .algebra import ONE, add_up
from .normalising import NORMALISED
from .plain_rules import rules_of
from .rewrites import BACKWARD, Rewrite, rewrite, sum_rows, unshaped
from .terms import (
    LET,
    Namespace,
    Shortcut,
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
from .textbook import Textbook
from .translation import Translation
from .windows import Sliding

LONGEST = 28  # symbols in a line, beyond which a part of it gets a name
_WORTH_A_NAME = 5  # symbols in a part that is used again


def is_activation(term: Term) -> bool:
    return bool(term.op and term.op.letter)


class Delta(str):
    """The name of a step, where it stands for the loss's gradient at that step."""


def name_parts(
    roots: list[Term], name: Callable[[Term], str], wanted: Container[Term] = (), repeats: int = 2
) -> dict[Term, Term]:
    """Give `name(part)` to the parts that are `wanted`, repeated, or too long to stay in line.

    A short part counts as repeated once it is used `repeats` times.
    """
    terms = in_order(roots)
    uses = Counter(arg for term in terms for arg in term.args)
    uses.update(roots)
    named = {*roots, *(term.args[0] for term in terms if term.op is LET)}

    def change(old: Term, new: Term) -> Term:
        if old.op is None and not old.name and old.number is None:  # an array made by a rule
            return leaf(old.sample, name(old), is_constant=True)
        if old.op in (None, LET) or (old in named and uses[old] == 1):
            return new
        is_word = is_activation(old) or old.op is losses.one_hot
        least = _WORTH_A_NAME * (1 if uses[old] >= repeats else 2)
        is_repeated = uses[old] > 1 and (new.size >= least or is_word)
        return let(name(old), new) if old in wanted or is_repeated or new.size > LONGEST else new

    return rebuild(roots, change)


def _name_layers(root: Term, namespace: Namespace, repeats: int) -> Term:
    """Name each activation, what goes into it, and each product of matrices with its bias."""
    terms = in_order([root])
    layers, steps = set[Term](), set[Term]()
    products = [x for x in terms if x.op in (linalg.matmul, linalg.linear) or _slides(x)]
    bends = {x for x in terms if is_activation(x) or x.op is NORMALISED}
    layers.update(products if bends or len(products) > 1 else ())  # or it is no network
    for term in terms:
        if term.op is arithmetic.add and not layers.isdisjoint(term.args):
            layers.add(term)
        else:
            args = term.args[1:2] if isinstance(term.op, Shortcut) else term.args
            steps.update(x for x in args if x in layers or (term in bends and x.size > 3))

    def name(term: Term) -> str:
        if term.op is NORMALISED:
            return namespace.invent("x̂")
        stem = (term.op and term.op.letter) or ("u" if term in steps else "v")
        return namespace.invent(stem, numbered=stem != "p")

    return name_parts([root], name, steps | bends, repeats)[root]


def _slides(term: Term) -> bool:
    return isinstance(term.op, Sliding)


class Forward:
    """The forward pass in named steps, and the gradient that the backward pass starts from."""

    def __init__(self, translation: Translation) -> None:
        self.translation, root, invent = translation, translation.root, translation.namespace.invent
        is_loss = np.size(root.sample) == 1
        if root.op is not LET:
            root = let(invent("L" if is_loss else "y"), root)
        self.root = _name_layers(root, translation.namespace, 3 if translation.textbook else 2)
        if is_loss:
            self.loss, self.seed = root.name, filled(ONE, root.shape, root.dtype)
        else:  # some loss further on sends it a gradient
            self.loss, self.seed = invent("L"), leaf(np.ones_like(root.sample), invent("g"))


class Backward:
    """The delta of each named step, and the gradient of each trainable leaf.

    With a `textbook`, it takes that one's rules, and rows of data that sum to 1 in this run are
    taken always to do so.
    """

    def __init__(
        self, root: Term, seed: Term, trainable: list[Term], textbook: Textbook | None
    ) -> None:
        self.deltas: list[Term] = []
        self.inlined: dict[Term, str] = {}  # deltas with no line of their own, and their names
        self.unit_sums: dict[Term, None] = {}  # the sums that were taken for 1
        self._given = {*trainable, seed}
        trusting = functools.partial(sum_rows, sums_to_one=self._sums_to_one)
        self._rewrites: list[Rewrite] = [*BACKWARD]
        self._rewrites[:0] = [textbook.symbols.spell_mean, trusting] if textbook else []
        self._rules_of = rules_of if textbook else lambda term: term.op.rules
        self._programs: dict[Hashable, Program | None] = {}
        terms = in_order([root])
        self._symbols = {term.args[0]: term for term in terms[::-1] if term.op is LET}
        self._bypassed = {t.args[0] for t in terms if t.op is not None and t.op.bypassed_rule}
        for shortcut in (term for term in terms if isinstance(term.op, Shortcut)):
            self._bypassed.update(in_order(shortcut.args[:1], shortcut.args[1:2])[1:])
        flows = needing_gradients(terms, trainable)

        arriving: dict[Term, list[Term]] = defaultdict(list, {root: [seed]})
        for term in reversed(terms):
            if term.op is None or term not in arriving:
                continue
            g = self._total(arriving.pop(term))
            if term.op is LET:
                arriving[term.args[0]].append(g if term is root else self._delta(term, g))
                continue
            for position in with_rules(term):
                if term.args[position] in flows:
                    arriving[term.args[position]].append(self._pull(term, position, g))
        self.gradients = {
            x.name: self._total(arriving[x] or [filled(0 * ONE, x.shape, x.dtype)])
            for x in trainable
        }

    def _total(self, parts: list[Term]) -> Term:
        return parts[0] if len(parts) == 1 else self._improve(add_up(parts))

    def _delta(self, step: Term, g: Term) -> Term:
        if step in self._bypassed:  # `g` is only the part of its gradient that did not go round it
            return g
        if unshaped(bare(step)).op is None and step.name[0] in "γβ":  # only another name for a leaf
            return g
        # A person writes an activation's slope straight into the delta before it.
        if is_activation(bare(step)) and g.size <= LONGEST:
            self.inlined.setdefault(g, Delta(step.name))
            return g
        self.deltas.append(let(Delta(step.name), g))
        return g if g.number is not None else self.deltas[-1]

    def _pull(self, term: Term, position: int, g: Term) -> Term:
        """Run the op's own rule on Tensors, once for each kind of step, to get its formula."""
        op: Any = term.op
        arg, settings, own = term.args[position], term.settings, self._rules_of(term)[position]

        def rule(*values: Array) -> Array:
            part = own(*values, **settings)
            is_raw = isinstance(values[0], np.ndarray)
            return conform(part if is_raw else as_tensor(part), arg.sample, op.name, raw=is_raw)

        args: list[Any] = [g, self._symbols.get(term, term), *term.args]
        if op.elementwise or isinstance(op, Primitive):
            # Plain numbers reach the rule as they do in the engine.
            kind = term.dtype.type if op.elementwise else lambda x: x
            args = [kind(x.sample) if is_weak(x) else x for x in args]
        kinds = [(x.shape, x.dtype) if isinstance(x, Term) else repr(x) for x in args]
        if (key := (identify(op, settings), position, own, *kinds)) not in self._programs:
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
