"""Lays a derivation out as lines: what is given, the forward pass, the deltas, the gradients."""

import copy
from typing import Any, NamedTuple

import numpy as np

from ..ops import Array, Op, activations, arithmetic, linalg, losses, reductions
from .chain import Backward, Delta, Forward, is_activation, name_parts
from .notation import Text
from .rewrites import join_sums
from .terms import LET, Term, apply, in_order, make, rebuild, trace


def _binary_cross_entropy(y: Array, t: Array, *logits: Array) -> Array:
    return -(t * np.log(y) + (1 - t) * np.log(1 - y))


def _linear(x: Array, weight: Array, *bias: Array) -> Array:
    product = weight @ x if x.ndim == 1 else x @ weight.T
    return product + bias[0] if bias else product


# How a textbook writes the ops that are computed in one piece.
DEFINITIONS: dict[Op | None, Any] = {
    linalg.linear: _linear,
    losses.squared_error: losses.squared_error.forward,
    losses.binary_cross_entropy: _binary_cross_entropy,
    losses.sigmoid_cross_entropy: _binary_cross_entropy,
    losses.logit_cross_entropy: lambda z, t: _binary_cross_entropy(activations.sigmoid(z), t),
    losses.cross_entropy: lambda u, t, axis: (
        -(t * np.log(activations.softmax(u, axis=axis))).sum(axis)
    ),
}


def spell_out(term: Term) -> Term:
    if term.op in DEFINITIONS:
        args, definition = list(term.args), DEFINITIONS[term.op]
        program = trace(lambda *values: definition(*values, **term.settings), args)
        return apply(program, args, spell_out) if program else term
    if term.op is reductions.total:
        inner = term.args[0]
        if inner.op is arithmetic.negative:  # the minus goes in front of the Σ
            return make(inner.op, spell_out(make(term.op, *inner.args, settings=term.settings)))
        return join_sums(term) or term
    return term


class Section(NamedTuple):
    title: str
    equations: list[tuple[str, str]]  # the two sides of each


class Formulas:
    def __init__(self, forward: Forward) -> None:
        translation = forward.translation
        backward = Backward(forward.root, forward.seed, translation.trainable, translation.textbook)
        assert translation.textbook is not None
        self.epsilons = translation.textbook.symbols.epsilons
        roots = [forward.root, *backward.deltas, *backward.gradients.values()]
        spelled = rebuild(roots, lambda old, new: spell_out(new))
        deltas = {spelled[g]: name for g, name in backward.inlined.items() if g in spelled}
        invent = copy.deepcopy(forward.translation.namespace).invent

        def name(term: Term) -> str:
            if term in deltas:
                return deltas[term]
            if is_activation(term) or term.op is losses.one_hot:
                return invent("t" if term.op is losses.one_hot else "p")
            return invent("v", numbered=True) if term.op else invent("c")

        targets = {x for x in spelled.values() if x.op is losses.one_hot}
        named = name_parts([spelled[root] for root in roots], name, targets, repeats=3)
        root, *rest = [named[spelled[root]] for root in roots]
        terms, ahead = in_order([root, *rest]), set(in_order([root]))
        self.loss, self.unit_sums = forward.loss, list(backward.unit_sums)
        self.seed = (forward.seed.name, root.name) if forward.seed.name else None
        leaves = dict.fromkeys(forward.translation.inputs + [x for x in terms if x.op is None])
        self.arrays = [x for x in leaves if x.name and x.shape and x is not forward.seed]
        self.forward = [x for x in terms if x.op is LET and x in ahead]
        self.backward = [x for x in terms if x.op is LET and x not in ahead]
        self.gradients = dict(zip(backward.gradients, rest[len(backward.deltas) :], strict=True))

    def sections(self, style: Text) -> list[Section]:
        def derivative(name: str) -> str:
            return style.derivative.format(style.name(self.loss), style.name(name))

        def equation(step: Any) -> tuple[str, str]:
            meaning = f"{derivative(step.name)} = " if isinstance(step.name, Delta) else ""
            return style.symbol(step.name), meaning + style.side(step.args[0])

        seed = [(style.name(self.seed[0]), derivative(self.seed[1]))] if self.seed else []
        ahead, back = ([equation(step) for step in x] for x in (self.forward, self.backward))
        gradients = [(derivative(name), style.side(g)) for name, g in self.gradients.items()]
        small = [(style.name(x.name), style.number(float(x.sample)).text) for x in self.epsilons]
        sections = [
            Section("Notation", [*style.notation.items(), *small]),
            Section("Forward", ahead),
            Section("Backward", seed + back),
            Section("Gradients", gradients),
            Section("Since in this data", [(style.write(x).text, "1") for x in self.unit_sums]),
        ]
        return [section for section in sections if section.equations]
