"""Writes a term for people to read, as plain text."""

import re
from enum import IntEnum
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from ..ops import Op, activations, indexing, logic, reductions, shapes
from ..ops import arithmetic as ops
from ..ops.op import Primitive
from ..staging.printer import subscript
from ..text import printable
from .algebra import DIVIDES, MULTIPLIES, SUMS
from .chain import Delta
from .rewrites import MATMULS, is_transposed, stray_sum
from .sizes import Sized, as_ratio
from .terms import OUTER, Number, Shortcut, Term, filled, number
from .windows import Sliding

# How tightly a formula holds together. One that is looser than its place needs gets brackets.
# A SCALED one is a MATRIX product with a factor or a sign in front.
Hold = IntEnum("Hold", "COMPARISON SUM QUOTIENT SCALED PRODUCT MATRIX POWER ATOM")
_WITH_MATRICES = (Hold.SCALED, Hold.MATRIX)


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


class Text:
    """Plain text. The methods above `write` are the spelling, which `LaTeX` does its own way."""

    entrywise, dot, space = " ⊙ ", " · ", " "
    brackets, bars, root, transpose, half = "({})", "|{}|", "√({})", "{}ᵀ", "½"
    derivative, delta, norm = "∂{}/∂{}", "δ_{}", "‖{}‖"

    def __init__(self) -> None:
        self.notation: dict[str, str] = {}  # what the letters and signs used so far stand for

    def name(self, name: str) -> str:
        is_word = re.fullmatch(r"[\w\u0302.\[\]']+", name) and not re.fullmatch(r"[\d.]+", name)
        return name if is_word else f'"{printable(name)}"'

    def words(self, text: str) -> str:
        return printable(text)

    def prose(self, text: str) -> str:
        return text

    def sign(self, sign: str) -> str:
        return sign

    def fraction(self, top: Term, bottom: Term) -> Written:
        least = Hold.QUOTIENT if bottom.number is not None else Hold.SCALED
        least = Hold.POWER if bottom.shape and self.write(top).hold in _WITH_MATRICES else least
        return Written(
            f"{self.within(top, least)} / {self.later(bottom, Hold.POWER)}", Hold.QUOTIENT
        )

    def raised(self, base: str, exponent: Term) -> str:
        return f"{base}²" if exponent.number == 2 else f"{base}^{self.later(exponent, Hold.ATOM)}"

    def sigma(self, axes: str) -> str:
        return f"Σ{axes.translate(_SUBSCRIPTS)}"

    def scientific(self, text: str, hold: Hold) -> Written:
        return Written(text, hold)

    def sum_over(self, letters: str) -> str:
        return f"Σ_{{{','.join(letters)}}}"

    def rooted(self, name: str) -> str:
        return f"√{name}"

    def symbol(self, name: str) -> str:
        return self.delta.format(self.name(name)) if isinstance(name, Delta) else self.name(name)

    def within(self, term: Term, least: int) -> str:
        text, hold = self.write(term)
        return text if hold >= least else self.brackets.format(text)

    def side(self, term: Term) -> str:
        """The right side of an equation."""
        return self.within(self.entry(term), Hold.SUM)

    def later(self, term: Term, least: int) -> str:
        """An operand that follows a sign, where a minus of its own would be misread."""
        text = self.within(term, least)
        return self.brackets.format(text) if text.startswith("-") else text

    def entry(self, term: Term) -> Term:
        """An operand that is broadcast anyway, so that an array of one number is that number."""
        return term if term.number is None else Term((), term.dtype, number=term.number)

    def number(self, value: Number) -> Written:
        if isinstance(value, Sized):
            return self._sized(value)
        if value == 0.5:
            return Written(self.half, Hold.POWER)
        is_ratio = isinstance(value, Fraction) and value.denominator != 1
        text = str(value) if isinstance(value, Fraction) else f"{value:.6g}"
        hold = Hold.QUOTIENT if is_ratio else Hold.PRODUCT if value < 0 else Hold.ATOM
        return self.scientific(text, hold) if re.search("[a-z]", text) else Written(text, hold)

    def _sized(self, value: Sized) -> Written:
        top, bottom = (filled(x, (), np.dtype(float)) for x in as_ratio(value))
        if bottom.number != 1:
            return self.fraction(top, bottom)
        factors = [self.number(value.coefficient).text] * (value.coefficient != 1)
        for size, n in value.powers.items():
            name = self.name(size.name)
            self.notation[name] = str(size.length)
            whole, is_odd = divmod(n, 2) if size.is_root else (n, 0)
            factors += [self.raised(name, number(whole)) if whole > 1 else name] * bool(whole)
            factors += [self.rooted(name)] * is_odd
        return Written(self.space.join(factors), Hold.PRODUCT if factors[1:] else Hold.POWER)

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
        args = [_lined_up(arg, term) if op.elementwise else arg for arg in args]
        if (
            op is ops.astype
            or isinstance(op, Shortcut)
            or (op is shapes.reshape and term.sample.size == 1)
        ):
            return self.write(args[0])
        return self._arithmetic(op, args) or self._arrays(term) or self._function(term, args)

    def _arithmetic(self, op: Op, args: list[Term]) -> Written | None:
        left, right = args[0], args[-1]
        if op in SUMS:
            sign, least = ("+", Hold.SUM) if op is ops.add else ("-", Hold.QUOTIENT)
            return Written(
                f"{self.within(left, Hold.SUM)} {sign} {self.later(right, least)}", Hold.SUM
            )
        if op is ops.negative:
            text, hold = self.write(left)
            if hold < Hold.QUOTIENT or text.startswith("-"):
                text, hold = self.brackets.format(text), Hold.ATOM
            return Written(f"-{text}", _as_product(hold))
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
        texts, holds = [], []
        for position, (term, other) in enumerate([(left, right), (right, left)]):
            text, hold = self.write(term)
            is_mixed = hold in _WITH_MATRICES and other.shape  # as in (A B) ⊙ C and (a · b) · c
            if hold < Hold.SCALED or is_mixed or (position and text.startswith("-")):
                text, hold = self.brackets.format(text), Hold.ATOM
            texts.append(text)
            holds.append(_as_product(hold))
        sign = self.entrywise if left.shape and right.shape else self.dot
        if left.number is not None and right.number is None:
            sign = self._beside(texts[1])
        return Written(sign.join(texts), min(holds))

    def _beside(self, text: str) -> str:
        return self.dot if re.match(r"[\d\[½]", text) else self.space

    def _arrays(self, term: Term) -> Written | None:
        op, args, settings = term.op, term.args, term.settings
        if op in MATMULS or op is OUTER:
            right = self._transposed(args[1]) if op is OUTER else self.later(args[1], Hold.POWER)
            is_dot = not term.shape or any(map(_is_word, args))
            sign = self.dot if is_dot else self._beside(right)
            left = self.within(args[0], Hold.MATRIX)
            sign = "" if left.endswith("ᵀ") and right.startswith("(") and not is_dot else sign
            return Written(left + sign + right, Hold.MATRIX)
        if isinstance(op, Sliding):
            return self._sliding(op, args)
        if op is reductions.norm and not term.shape:
            return Written(self.norm.format(self.write(args[0]).text))
        if op is shapes.reshape and (key := _new_axes(term)):
            return Written(self.within(args[0], Hold.ATOM) + self._key(key, ()))
        if is_transposed(term):
            return Written(self._transposed(args[0]), Hold.POWER)
        if op is reductions.total:
            is_all = len(settings["axis"]) == len(args[0].shape)
            sigma = self.sigma("" if is_all else ",".join(map(str, settings["axis"])))
            return Written(sigma + self.brackets.format(self.write(args[0]).text))
        if op is indexing.getitem:
            return Written(self.within(args[0], Hold.ATOM) + self._index(term))
        if op is indexing.scatter_add:
            return self.call("scatter", [self.write(args[0]).text, self._index(term)])
        if op is indexing.setitem:
            x, values = self.write(args[0]).text, self.write(args[1]).text
            return self.call("put", [x, self._index(term, first=2), values])
        if op is shapes.concatenate:
            sign = ";" if settings["axis"] == 0 and len(term.shape) > 1 else ","
            if len(term.shape) <= 2:
                pieces = [self.write(self.entry(arg)).text for arg in args]
                return Written(f"[{f'{sign}{self.space}'.join(pieces)}]")
        return None

    def _sliding(self, op: Sliding, args: tuple[Term, ...]) -> Written:
        operands = [self.within(arg, Hold.ATOM) for arg in args]
        self.notation.setdefault(*op.meaning(self, operands))
        if op.sign:
            return Written(f" {self.sign(op.sign)} ".join(operands), Hold.MATRIX)
        return self.call(op.name, [self.write(arg).text for arg in args])

    def _transposed(self, term: Term) -> str:
        return self.transpose.format(self.within(term, Hold.ATOM))

    def _index(self, term: Term, first: int = 1) -> str:
        return self._key(term.settings["key"], term.args[first:])

    def _key(self, key: tuple[Any, ...], indices: tuple[Term, ...]) -> str:
        arrays = iter(indices)
        parts = [
            self.write(next(arrays)).text
            if part == indexing.OPERAND
            else self.words(subscript((part,), []))
            for part in key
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


def _as_product(hold: Hold) -> Hold:
    return Hold.SCALED if hold == Hold.MATRIX else min(hold, Hold.PRODUCT)


def _lined_up(arg: Term, result: Term) -> Term:
    """A sum is read as lining up with the axes that it kept. One that does not must say so."""
    key: tuple[Any, ...] = ()
    if stray_sum(arg, result):
        key = (None,) * (len(result.shape) - len(arg.shape)) + (slice(None),) * len(arg.shape)
    elif _is_kept_among_fewer(arg, result):
        key = tuple(
            None if i in arg.settings["axis"] else slice(None) for i in range(len(arg.shape))
        )
    if not key:
        return arg
    return Term(arg.shape, arg.dtype, None, arg.sample, indexing.getitem, (arg,), {"key": key})


def _is_kept_among_fewer(arg: Term, result: Term) -> bool:
    """Whether it keeps axes that the other operand lacks, and so would read as dropping them."""
    if not arg.settings.get("keepdims") or arg.shape == result.shape:
        return False
    return any(0 < len(other.shape) < len(arg.shape) for other in result.args)


def _new_axes(term: Term) -> tuple[Any, ...] | None:
    """A reshape as an index such as `[:, None]`, if it only adds axes."""
    if tuple(n for n in term.shape if n != 1) != term.args[0].shape:
        return None
    return tuple(None if n == 1 else slice(None) for n in term.shape)


def _is_word(term: Term) -> bool:
    """Whether it goes by a name too long to stand beside another with no sign between."""
    name = (term.args[0] if term.op is shapes.transpose else term).name
    return len(name) > 4 and not isinstance(name, Delta)


def _shown(key: str, value: Any) -> str:
    return repr(value[0] if key == "axis" and type(value) is tuple and len(value) == 1 else value)


def _goes_without_saying(term: Term, key: str, value: Any) -> bool:
    is_softmax = term.op in (activations.softmax, activations.log_softmax)
    if key == "axis" and not isinstance(term.op, Primitive):
        every = tuple(range(len(term.args[0].shape)))
        return value == (every[-1:] if is_softmax else every)
    return key in ("keepdims", "dtype", "classes")
