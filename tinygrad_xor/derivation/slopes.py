"""One step's derivative as a formula, such as `1 - o²`."""

from typing import Any

import numpy as np

from ..inspection.steps import Step
from ..ops import Array
from ..ops.losses import binary_cross_entropy
from .algebra import ONE
from .chain import Backward
from .definitions import defined_step
from .formulas import spell_out
from .notation import Text, Written
from .terms import LET, Namespace, Term, constant, filled, leaf, let, make, number, rebuild
from .textbook import Textbook
from .translation import term_of

_MAX_OPS, _MAX_SYMBOLS = 24, 30  # beyond these, a formula is no help at a glance


def slope_formula(step: Step, position: int, names: list[str], g: str | None = None) -> str:
    """The slope of `step` by an operand, or with a name `g` for its gradient, that operand's share.

    `names` are the result's and then the operands'. It is empty if there is no short formula.
    """
    if len(step.inner) > _MAX_OPS:
        return ""
    out = np.asarray(step.node.saved[0])
    is_spread = g is None and step.call is None and step.is_entrywise  # so that nothing is summed
    args = [
        _operand(
            np.broadcast_to(value, out.shape) if is_spread and node is not None else value,
            node,
            name,
        )
        for node, value, name in zip(step.operands, step.values, names[1:], strict=True)
    ]
    textbook = Textbook(Namespace(names), {})
    root = let(names[0], _term(step, args, textbook))
    seed = leaf(np.ones_like(out), g) if g else filled(ONE, out.shape, out.dtype)
    (slope,) = Backward(root, seed, [args[position]], textbook).gradients.values()
    slope = rebuild([slope], lambda old, new: _opened(new, root))[slope]
    style = _Plain()
    text = style.side(slope) if slope.size <= _MAX_SYMBOLS else ""
    if not text or style.is_incomplete or "_rule(" in text:
        return ""
    return ", where ".join([text, *(f"{left} = {right}" for left, right in style.notation.items())])


class _Plain(Text):
    is_incomplete = False  # it met an array of our own, which has no name

    def write(self, term: Term) -> Written:
        if term.op is None and term.number is None and not term.name:
            self.is_incomplete = True
            return Written("")
        return super().write(term)


def _operand(value: Array, node: object, name: str) -> Term:
    return (
        number(np.asarray(value).item())
        if node is None and not np.ndim(value)
        else leaf(value, name)
    )


def _term(step: Step, args: list[Term], textbook: Textbook) -> Term:
    if step.call is None:
        return _plainly(step.node, args, textbook)
    terms = {id(value): arg for value, arg in zip(step.values, args, strict=True)}
    terms |= {
        id(node): arg for node, arg in zip(step.operands, args, strict=True) if node is not None
    }

    def known(node: object, value: Array) -> Term:
        if found := terms.get(id(node), terms.get(id(value))):
            return found
        if not np.ndim(value):
            return number(np.asarray(value).item())
        return constant(value)

    if defined := defined_step(step.node):
        return textbook.define(
            defined, [*map(known, defined.operands, defined.values, strict=True)]
        )
    for node in (x for x in reversed(step.inner) if x.inputs):
        terms[id(node)] = _plainly(
            node, [*map(known, node.inputs, node.saved[1:], strict=True)], textbook
        )
    return terms[id(step.node)]


def _plainly(node: Any, args: list[Term], textbook: Textbook) -> Term:
    """A loss that goes round a sigmoid is still a function of its probabilities."""
    if node.op.bypassed_rule:
        return make(binary_cross_entropy, *args[:2])
    return term_of(node, args, textbook.rewrites)


def _opened(term: Term, root: Term) -> Term:
    """There are no other lines to look a name up in."""
    return term.args[0] if term.op is LET and term.name != root.name else spell_out(term)
