"""Lays a derivation out as lines: what is given, the forward pass, the deltas, the gradients."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..ops import Array, Op, activations, arithmetic, linalg, losses, reductions
from .chain import ACTIVATIONS, Backward, Delta, Forward, name_parts
from .notation import Text
from .terms import LET, Term, apply, in_order, make, rebuild, trace


def _binary_cross_entropy(y: Array, t: Array, *logits: Array) -> Array:
    return -(t * np.log(y) + (1 - t) * np.log(1 - y))


def _linear(x: Array, weight: Array, *bias: Array) -> Array:
    product = weight @ x if x.ndim == 1 else x @ weight.T
    return product + bias[0] if bias else product


# How a textbook writes the ops that are computed in one piece.
DEFINITIONS: dict[Op | None, Callable[..., Array]] = {
    linalg.linear: _linear,
    reductions.mean: lambda x, axis, keepdims: (
        x.sum(axis, keepdims=keepdims) / int(np.prod([x.shape[i] for i in axis]))
    ),
    reductions.spread: lambda x, axis, eps: np.sqrt(np.mean(x**2, axis, keepdims=True) + eps),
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
        if inner.op is reductions.total and not term.shape:  # and two Σs are one
            everything = tuple(range(len(inner.args[0].shape)))
            return make(term.op, *inner.args, settings={"axis": everything, "keepdims": False})
    return term


class Section(NamedTuple):
    title: str
    equations: list[tuple[str, str]]  # the two sides of each


class Formulas:
    def __init__(self, forward: Forward) -> None:
        backward = Backward(forward, trust_data=True)
        roots = [forward.root, *backward.deltas, *backward.gradients.values()]
        spelled = rebuild(roots, lambda old, new: spell_out(new))
        deltas = {spelled[g]: name for g, name in backward.inlined.items() if g in spelled}
        invent = copy.deepcopy(forward.reading.namespace).invent

        def name(term: Term) -> str:
            if term in deltas:
                return deltas[term]
            if term.op in ACTIVATIONS or term.op is losses.one_hot:
                return invent("t" if term.op is losses.one_hot else "p")
            return invent("v", numbered=True) if term.op else invent("c")

        named = name_parts([spelled[root] for root in roots], name)
        root, *rest = [named[spelled[root]] for root in roots]
        terms, ahead = in_order([root, *rest]), set(in_order([root]))
        self.loss, self.unit_sums = forward.loss, list(backward.unit_sums)
        self.seed = (forward.seed.name, root.name) if forward.seed.name else None
        leaves = dict.fromkeys(forward.reading.inputs + [x for x in terms if x.op is None])
        self.arrays = [x for x in leaves if x.name and x.shape and x is not forward.seed]
        self.forward = [x for x in terms if x.op is LET and x in ahead]
        self.backward = [x for x in terms if x.op is LET and x not in ahead]
        self.gradients = dict(zip(backward.gradients, rest[len(backward.deltas) :], strict=True))

    def sections(self, style: Text) -> list[Section]:
        def derivative(name: str) -> str:
            return style.derivative.format(style.name(self.loss), style.name(name))

        def equation(step: Any) -> tuple[str, str]:
            meaning = f"{derivative(step.name)} = " if isinstance(step.name, Delta) else ""
            return style.symbol(step.name), meaning + style.write(style.entry(step.args[0])).text

        seed = [(style.name(self.seed[0]), derivative(self.seed[1]))] if self.seed else []
        gradients = [
            (derivative(name), style.write(style.entry(g)).text)
            for name, g in self.gradients.items()
        ]
        sections = [
            Section("Forward", [equation(step) for step in self.forward]),
            Section("Backward", seed + [equation(step) for step in self.backward]),
            Section("Gradients", gradients),
            Section("Since in this data", [(style.write(x).text, "1") for x in self.unit_sums]),
        ]
        return [section for section in sections if section.equations]
