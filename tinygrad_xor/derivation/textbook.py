"""What only the text shows: a textbook's forms and rules, without the care for NaNs and overflow.

Each holds at the numbers of this run. The generated source, which must hold for any, uses none.
"""

from collections.abc import Mapping

from ..inspection.steps import Operand, Step
from ..ops import Array, reductions
from ..ops import arithmetic as ops
from .algebra import from_product
from .by_hand import FORWARD
from .definitions import DEFINED
from .normalising import NORMALISED, centring, find_normalised
from .plain_rules import spot_clip
from .probabilities import spot_log_probability
from .rewrites import Rewrite, is_reshape, rewrite, unshaped
from .symbols import Symbols
from .terms import LET, Namespace, Term, apply, let, make, rebuild, trace


def drop_idle_reshape(term: Term) -> Term | None:
    is_idle = is_reshape(term) and term.args[0].shape == term.shape
    is_copy = term.op is ops.astype and term.args[0].dtype == term.dtype
    return term.args[0] if is_idle or is_copy else None


class Textbook:
    """The rewrites of the forward pass, some of which hand out names."""

    def __init__(self, namespace: Namespace, variables: Mapping[str, float]) -> None:
        self.namespace, self.symbols = namespace, Symbols(namespace, variables)
        self._named: dict[Term, Term] = {}
        symbols = self.symbols.spell_mean, self.symbols.name_divisor, self.symbols.name_epsilon
        self.rewrites: list[Rewrite] = [*FORWARD, drop_idle_reshape, *symbols, self.spell_spread]
        self.rewrites += [self.symbols.name_early_scale, spot_clip, spot_log_probability]
        self.rewrites += [self.spot_normalised, self.name_affine]

    def improve(self, term: Term) -> Term:
        return rewrite(term, self.rewrites)

    def define(self, step: Step, operands: list[Term]) -> Term:
        """A step from `defined_step`, by its definition."""
        assert step.call is not None
        definition, given = DEFINED[step.call.function], step.parameters()

        def run(*arrays: Array) -> Array:
            pairs = given.items()
            return definition(
                **{k: arrays[x.position] if type(x) is Operand else x for k, x in pairs}
            )

        program = trace(run, operands)
        assert program is not None
        return apply(program, operands, self.improve)

    def _name(self, stem: str, term: Term) -> Term:
        if term.op is not LET and term not in self._named:
            self._named[term] = let(self.namespace.invent(stem), term)
        return self._named.get(term, term)

    def spell_spread(self, term: Term) -> Term | None:
        if term.op is not reductions.spread:
            return None
        settings, eps = {"axis": term.settings["axis"], "keepdims": True}, term.settings["eps"]
        squares = make(ops.power, term.args[0], 2)
        inside = self.improve(make(reductions.mean, squares, settings=settings))
        inside = make(ops.add, inside, self.symbols.epsilon(eps, term)) if eps else inside
        return make(ops.sqrt, inside)

    def spot_normalised(self, term: Term) -> Term | None:
        """`(x - μ) / σ`, as in batch norm and layer norm."""
        if not (found := find_normalised(term)) or not (centre := centring(found.centred)):
            return None
        (top, bottom, (coefficient, others)), (x, axes) = found, centre
        if top.op is not LET and top.args[1].op is not LET:
            top = make(ops.subtract, x, self._name("μ", top.args[1]))
            bottom = rebuild(
                [bottom], lambda old, new: top if centring(old) == centre else new, [x]
            )[bottom]
        bottom = self._name("σ", bottom)
        unit = make(NORMALISED, make(ops.divide, top, bottom), x, bottom, settings={"axis": axes})
        return from_product((coefficient, others | {unit: 1}), term)

    def name_affine(self, term: Term) -> Term | None:
        """A built-in layer's `weight` and `bias` after that are `γ` and `β`."""
        if term.op not in (ops.multiply, ops.add) or len(term.args) != 2:
            return None
        (left, right), is_scale = term.args, term.op is ops.multiply
        unit = left if is_scale else left.args[0] if left.op is ops.multiply else None
        source, (own, letter) = unshaped(right), ("weight", "γ") if is_scale else ("bias", "β")
        if unit and unit.op is NORMALISED and source.op is None and source.name.endswith(own):
            return make(term.op, left, self._name(letter, right))
        return None
