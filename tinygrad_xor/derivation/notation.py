"""Writes a term for people to read, as plain text."""

import re
from enum import IntEnum
from fractions import Fraction
from typing import Any, NamedTuple

from ..compiler.printer import subscript
from ..ops import Op, activations, indexing, logic, reductions, shapes
from ..ops import arithmetic as ops
from .algebra import DIVIDES, MULTIPLIES, SUMS
from .chain import Delta
from .rewrites import MATMULS, is_transposed
from .terms import OUTER, Number, Term, number

# How tightly a formula holds together. One that is looser than its place needs gets brackets.
Hold = IntEnum("Hold", "COMPARISON SUM SIGMA QUOTIENT PRODUCT MATRIX POWER ATOM")


class Written(NamedTuple):
    text: str
    hold: Hold = Hold.ATOM


_COMPARISONS = {
    logic.less: "<", logic.less_equal: "≤", logic.greater: ">", logic.greater_equal: "≥",
    logic.equal: "=", logic.not_equal: "≠",
}  # fmt: skip
_FUNCTIONS: dict[Op | None, str] = {
    activations.sigmoid: "σ", activations.normal_cdf: "Φ", shapes.broadcast_to: "broadcast",
}  # fmt: skip
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


class Text:
    """Plain text. The methods above `write` are the spelling, which `LaTeX` does its own way."""

    entrywise, dot, space = " ⊙ ", " · ", " "
    brackets, bars, root, transpose, half = "({})", "|{}|", "√({})", "{}ᵀ", "½"
    derivative, delta = "∂{}/∂{}", "δ_{}"

    def name(self, name: str) -> str:
        is_word = re.fullmatch(r"[\w.\[\]']+", name) and not re.fullmatch(r"[\d.]+", name)
        return name if is_word else f'"{printable(name)}"'

    def words(self, text: str) -> str:
        return printable(text)

    def sign(self, sign: str) -> str:
        return sign

    def fraction(self, top: Term, bottom: Term) -> Written:
        least = Hold.SIGMA if bottom.number is not None else Hold.PRODUCT
        return Written(
            f"{self.within(top, least)} / {self.later(bottom, Hold.POWER)}", Hold.QUOTIENT
        )

    def raised(self, base: str, exponent: Term) -> str:
        return f"{base}²" if exponent.number == 2 else f"{base}^{self.later(exponent, Hold.ATOM)}"

    def sigma(self, axes: str) -> str:
        return f"Σ{axes.translate(_SUBSCRIPTS)}"

    def symbol(self, name: str) -> str:
        return self.delta.format(self.name(name)) if isinstance(name, Delta) else self.name(name)

    def within(self, term: Term, least: int) -> str:
        text, hold = self.write(term)
        return text if hold >= least else self.brackets.format(text)

    def later(self, term: Term, least: int) -> str:
        """An operand that follows a sign, where a minus of its own would be misread."""
        text = self.within(term, least)
        return self.brackets.format(text) if text.startswith("-") else text

    def entry(self, term: Term) -> Term:
        """An operand that is broadcast anyway, so that an array of one number is that number."""
        return term if term.number is None else Term((), term.dtype, number=term.number)

    def number(self, value: Number) -> Written:
        if value == 0.5:
            return Written(self.half, Hold.POWER)
        is_ratio = isinstance(value, Fraction) and value.denominator != 1
        text = str(value) if isinstance(value, Fraction) else f"{value:.6g}"
        hold = Hold.QUOTIENT if is_ratio else Hold.PRODUCT if value < 0 else Hold.ATOM
        return Written(self.words(text) if re.search("[a-z]", text) else text, hold)

    def call(self, name: str, arguments: list[str]) -> Written:
        return Written(self.words(name) + self.brackets.format(f",{self.space}".join(arguments)))

    def write(self, term: Term) -> Written:
        op = term.op
        if term.name:
            return Written(self.symbol(term.name))
        if term.number is not None and term.shape not in ((), (1,)):
            ones = self.call("ones", [str(n) for n in term.shape])
            scaled = self.number(term.number).text + self.dot + ones.text
            return ones if term.number == 1 else Written(scaled, Hold.QUOTIENT)
        if term.number is not None:
            return self.number(term.number)
        assert op is not None
        args = [self.entry(arg) if op.elementwise else arg for arg in term.args]
        if op is ops.astype or (op is shapes.reshape and term.sample.size == 1):
            return self.write(args[0])
        return self._arithmetic(op, args) or self._arrays(term) or self._function(term, args)

    def _arithmetic(self, op: Op, args: list[Term]) -> Written | None:
        left, right = args[0], args[-1]
        if op in SUMS:
            sign, least = ("+", Hold.SUM) if op is ops.add else ("-", Hold.SIGMA)
            return Written(
                f"{self.within(left, Hold.SUM)} {sign} {self.later(right, least)}", Hold.SUM
            )
        if op is ops.negative:
            text, hold = self.write(left)
            if hold < Hold.SIGMA or text.startswith("-"):
                text, hold = self.brackets.format(text), Hold.ATOM
            return Written(f"-{text}", min(hold, Hold.PRODUCT))
        if op in MULTIPLIES:
            is_scaled = right.number is not None and left.number is None
            return self._product(right, left) if is_scaled else self._product(left, right)
        if op in DIVIDES:
            return self.fraction(left, right)
        if op is ops.power:
            return Written(self.raised(self.within(left, Hold.ATOM), right), Hold.POWER)
        if op is ops.square:
            return self._arithmetic(ops.power, [left, number(2)])
        if op is ops.sqrt or op is ops.absolute:
            return Written(
                (self.root if op is ops.sqrt else self.bars).format(self.write(left).text)
            )
        if op in _COMPARISONS:
            sides = [self.within(arg, Hold.SUM) for arg in args]
            return Written(f" {self.sign(_COMPARISONS[op])} ".join(sides), Hold.COMPARISON)
        return None

    def _product(self, left: Term, right: Term) -> Written:
        is_entrywise = bool(left.shape and right.shape)
        sides = [self.write(left), self.write(right)]
        texts = []
        for position, (text, hold) in enumerate(sides):
            is_loose = hold < Hold.PRODUCT and not (position and hold == Hold.SIGMA)
            is_mixed = is_entrywise and hold == Hold.MATRIX
            is_signed = position and text.startswith("-")
            texts.append(self.brackets.format(text) if is_loose or is_mixed or is_signed else text)
        sign = self.entrywise if is_entrywise else self.dot
        if left.number is not None and right.number is None:
            sign = self._beside(texts[1])
        return Written(
            sign.join(texts), Hold.SIGMA if sides[1].hold == Hold.SIGMA else Hold.PRODUCT
        )

    def _beside(self, text: str) -> str:
        return self.dot if re.match(r"[\d\[½]", text) else self.space

    def _arrays(self, term: Term) -> Written | None:
        op, args, settings = term.op, term.args, term.settings
        if op in MATMULS or op is OUTER:
            right = self._transposed(args[1]) if op is OUTER else self.later(args[1], Hold.POWER)
            is_dot = not term.shape or any(map(_is_word, args))
            sign = self.dot if is_dot else self._beside(right)
            return Written(self.within(args[0], Hold.MATRIX) + sign + right, Hold.MATRIX)
        if is_transposed(term):
            return Written(self._transposed(args[0]), Hold.POWER)
        if op is reductions.total:
            is_all = len(settings["axis"]) == len(args[0].shape)
            sigma = self.sigma("" if is_all else ",".join(map(str, settings["axis"])))
            return Written(f"{sigma} {self.later(args[0], Hold.PRODUCT)}", Hold.SIGMA)
        if op is indexing.getitem:
            return Written(self.within(args[0], Hold.ATOM) + self._index(term))
        if op is indexing.scatter_add:
            return self.call("scatter", [self.write(args[0]).text, self._index(term)])
        if op is shapes.concatenate:
            sign = ";" if settings["axis"] == 0 and len(term.shape) > 1 else ","
            if len(term.shape) <= 2:
                pieces = [self.write(self.entry(arg)).text for arg in args]
                return Written(f"[{f'{sign}{self.space}'.join(pieces)}]")
        return None

    def _transposed(self, term: Term) -> str:
        return self.transpose.format(self.within(term, Hold.ATOM))

    def _index(self, term: Term) -> str:
        arrays = iter(term.args[1:])
        parts = [
            self.write(next(arrays)).text
            if part == indexing.OPERAND
            else self.words(subscript((part,), []))
            for part in term.settings["key"]
        ]
        return f"[{f',{self.space}'.join(parts)}]"

    def _function(self, term: Term, args: list[Term]) -> Written:
        settings = [
            self.words(f"{key}={_shown(key, value):.40}")
            for key, value in term.settings.items()
            if not _goes_without_saying(term, key, value)
        ]
        name = _FUNCTIONS.get(term.op, getattr(term.op, "name", ""))
        return self.call(name, [self.write(arg).text for arg in args] + settings)


def _is_word(term: Term) -> bool:
    """Whether it goes by a name too long to stand beside another with no sign between."""
    name = (term.args[0] if term.op is shapes.transpose else term).name
    return len(name) > 4 and not isinstance(name, Delta)


def _shown(key: str, value: Any) -> str:
    return repr(value[0] if key == "axis" and type(value) is tuple and len(value) == 1 else value)


def _goes_without_saying(term: Term, key: str, value: Any) -> bool:
    is_softmax = term.op in (activations.softmax, activations.log_softmax)
    return key in ("keepdims", "dtype", "classes") or (
        is_softmax and value == (len(term.shape) - 1,)
    )
