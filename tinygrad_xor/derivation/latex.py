"""Writes a term as LaTeX in which any label stays text."""

import re
import unicodedata

from ..ops import reductions
from ..text import printable
from .notation import Hold, Text, Written
from .terms import Term

_GREEK = [
    "alpha", "beta", "gamma", "delta", "epsilon", "zeta", "eta", "theta", "iota", "kappa", "lambda",
    "mu", "nu", "xi", "pi", "rho", "sigma", "tau", "upsilon", "phi", "chi", "psi", "omega", "Gamma",
    "Delta", "Theta", "Lambda", "Xi", "Pi", "Sigma", "Phi", "Psi", "Omega",
]  # fmt: skip
_LETTERS = {
    unicodedata.lookup(
        f"greek {'capital' if name.istitle() else 'small'} letter {name.lower().replace('mb', 'm')}"
    ): rf"\{name} "
    for name in _GREEK
}
_ESCAPES = {c: "\\" + c for c in "_{}$%#& "} | {
    "\\": r"\backslash ", "^": r"{\wedge}", "~": r"{\sim}", "<": "{<}", ">": "{>}", ":": "{:}",
    "=": "{=}", "-": "{-}", ".": "{.}", "'": "{'}", '"': "{''}", "`": r"\grave{\ }",
}  # fmt: skip
_SIGNS = {"≤": r"\leq", "≥": r"\geq", "≠": r"\neq", "⋆": r"\star", "⋆ᵀ": r"\star^{\top}"}


class LaTeX(Text):
    entrywise, dot, space = r" \odot ", r" \cdot ", r"\,"
    brackets, bars, root = r"\left({}\right)", r"\left|{}\right|", r"\sqrt{{{}}}"
    transpose, half = r"{}^{{\top}}", r"\frac{1}{2}"
    derivative, delta = r"\frac{{\partial {}}}{{\partial {}}}", r"\delta_{{{}}}"
    norm = r"\left\|{}\right\|"

    def name(self, name: str) -> str:
        """`W1`, `W_1` and `W[1]` get a subscript, and `theta` its letter. The rest stays text."""
        if member := re.fullmatch(r"([\d.]*\d)\.([A-Za-z]+)", name):  # as in 0.weight
            return f"{self.words(member[2])}_{{{member[1]}}}"
        if hatted := re.fullmatch(r"x\u0302(\d*)", name):
            return r"\hat{x}" + f"_{{{hatted[1]}}}" * bool(hatted[1])
        parts = re.fullmatch(r"([^\W\d_]+)(?:_?(\d+)|_([^\W_]+)|\[(\d+)\])?", name)
        if not parts or not (len(parts[1]) == 1 or parts[1] in _GREEK):
            return self.words(name)
        letter = rf"\{parts[1]} " if parts[1] in _GREEK else self._letter(parts[1])
        index = parts[2] or parts[3] or parts[4]
        return f"{letter}_{{{index if index.isdigit() else self.name(index)}}}" if index else letter

    def _letter(self, letter: str) -> str:
        return _LETTERS.get(letter) or (letter if letter.isascii() else self.words(letter))

    def words(self, text: str) -> str:
        escaped = "".join(_ESCAPES.get(c) or _LETTERS.get(c, c) for c in printable(text))
        return escaped if text in _LETTERS else rf"\mathrm{{{escaped}}}"

    def prose(self, text: str) -> str:
        return rf"\text{{{text}}}"

    def sign(self, sign: str) -> str:
        return _SIGNS.get(sign, sign)

    def scientific(self, text: str, hold: Hold) -> Written:
        if not (parts := re.fullmatch(r"(.*)e(.*)", text)):  # inf or nan
            return Written(self.words(text), hold)
        power = f"10^{{{int(parts[2])}}}"
        return Written(power if parts[1] == "1" else parts[1] + self.dot + power, Hold.PRODUCT)

    def sum_over(self, letters: str) -> str:
        return rf"\sum_{{{','.join(letters)}}}"

    def rooted(self, name: str) -> str:
        return self.root.format(name)

    def fraction(self, top: Term, bottom: Term) -> Written:
        below = self.write(bottom).text
        if bottom.number is not None and (top.size > 3 or top.op is reductions.total):
            # 1/N in front reads better than a long bar.
            text, hold = self.write(top)
            sign, text = ("-", text[1:]) if hold >= Hold.QUOTIENT and text[0] == "-" else ("", text)
            text = text if hold >= Hold.QUOTIENT else self.brackets.format(text)
            return Written(
                rf"{sign}\frac{{1}}{{{below}}}{self._beside(text)}{text}",
                Hold.SCALED if hold == Hold.MATRIX else min(max(hold, Hold.QUOTIENT), Hold.PRODUCT),
            )
        return Written(rf"\frac{{{self.write(top).text}}}{{{below}}}", Hold.POWER)

    def raised(self, base: str, exponent: Term) -> str:
        return f"{base}^{{{self.write(exponent).text}}}"

    def sigma(self, axes: str) -> str:
        return rf"\sum_{{\mathrm{{axis}}\,{axes}}}" if axes else r"\sum"
