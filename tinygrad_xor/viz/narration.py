"""What the stepping page says at each step, in words, formulas and numbers."""

import html

import numpy as np

from ..autograd import Node
from ..derivation.slopes import slope_formula
from ..inspection.steps import Step
from ..ops import Array
from ..ops.op import quiet
from ..text import printable
from . import style
from .chain_rule import Factor, Multiplication, chain_rule
from .reading import Reading
from .sketch import Box
from .wording import formula, operand_names

_MAX_USES = 6  # of a node, that are worked through
_MAX_TERMS = 12


class Narrator:
    """Gives a box's step as a title, which is plain text, and a body of HTML."""

    def __init__(self, reading: Reading) -> None:
        self.reading = reading

    def forward(self, box: Box) -> tuple[str, str]:
        reading = self.reading
        if box.node is not None:
            step = reading.steps[box.node]
            names = operand_names(reading, step)
            given = [
                _term(name if np.ndim(value) or name != style.number(value) else "", value)
                for name, value in list(zip(names, step.values, strict=True))[:_MAX_TERMS]
            ]
            results = [box.node]
        else:
            assert box.part is not None
            read = list(reading.read_by(box.part.nodes))
            given = [_term(reading.name(x), reading.value(x)) for x in read] * (
                len(read) <= _MAX_TERMS
            )
            results = reading.results_of(box.part.nodes)[-_MAX_TERMS:]
        made = [_term(reading.name(x), reading.value(x)) for x in results]
        return box.title, _row([*given, *[_sign("→")] * bool(given), *made]) + _remark(*box.notes)

    def backward(self, box: Box) -> tuple[str, str]:
        reading = self.reading
        if box.node is not None:
            return reading.slope(box.name), self._gathering(box.node)
        assert box.part is not None
        results = reading.results_of(box.part.nodes)[-_MAX_TERMS:]
        weights = [row.node for row in box.rows if row.node is not None and row.node.op is None]
        parts = []
        for words, nodes in (("Arriving from later steps:", results), ("At its weights:", weights)):
            if terms := [self._gradient(x) for x in nodes if x in reading.gradients]:
                parts.append(_remark(words) + _row(terms))
        largest = _remark(f"The largest gradient inside is {style.number(box.size or 0)}.")
        return box.part.title, _parts(parts or [largest])

    def _gradient(self, node: Node) -> str:
        return _term(self.reading.slope(self.reading.name(node)), self.reading.gradients[node])

    def _gathering(self, node: Node) -> str:
        """How a node's gradient comes from those of its uses."""
        reading, total = self.reading, self._gradient(node)
        found = ((step, i, reading.share(step.node, i)) for step, i in reading.users[node])
        uses = [use for use in found if use[2] is not None]
        if not uses:
            return _parts([_remark("The backward pass starts here:") + _row([total])])
        if len(uses) == 1:
            return _parts([self._through(*uses[0], total)])
        largest = sorted(range(len(uses)), key=lambda i: -style.magnitude(uses[i][2]))
        shown = [uses[i] for i in sorted(largest[:_MAX_USES])]
        shares = [_term(f"through {reading.name(step.node)}", share) for step, _, share in shown]
        rest = [uses[i][2] for i in largest[_MAX_USES:]]
        others = [_term(f"through {len(rest):,} more", quiet(sum)(rest))] if rest else []
        added = _row([total, _sign("="), _sign("+").join(shares + others)])
        parts = [_remark(f"It was used {len(uses):,} times, so its shares add up:") + added]
        return _parts(
            parts + [self._through(*use, x) for use, x in zip(shown, shares, strict=True)]
        )

    def _through(self, step: Step, position: int, share: Array, result: str) -> str:
        """The chain rule along one use."""
        reading = self.reading
        names = [reading.name(step.node), *operand_names(reading, step)]
        g = Factor(reading.slope(names[0]), reading.gradients[step.node])
        product = chain_rule(step, position, g, names)
        left, right = product.left, product.right
        words = [f"Through {names[0]} = {formula(step, names[1:])}:"]
        if product.sign in "×⊙" and (slope := slope_formula(step, position, names)):
            words.append(f"{right.name} = {_signed(slope)}")
        elif product.sign == "·" and (whole := _passed_on(step, position, names)):
            words.append(f"With δ = {g.name}, it passes on {whole}")
        factors = [_term(*left), _sign(product.sign), _term(*right), _sign("=")]
        factors = [_term(*left), _sign("→")] if right.value is None else factors
        row = _row([_sign("Σ")] * product.is_summed + factors + [result])
        remarks = [product.remark, _one_entry(product), _oddity(product, share)]
        return _remark(*words) + row + _remark(*filter(None, remarks))


def _passed_on(step: Step, position: int, names: list[str]) -> str:
    if step.name == "reshape":
        return f"δ, in the shape of {names[1]}"
    return _signed(slope_formula(step, position, names, "δ"))


def _signed(formula: str) -> str:
    return formula.replace(" - ", " − ")


@quiet
def _one_entry(product: Multiplication) -> str:
    """Arrays that are too large to show are multiplied out where the product is largest."""
    if product.sign != "⊙" or style.as_grid(product.left.value) is not None:
        return ""
    a, b = np.broadcast_arrays(product.left.value, product.right.value)
    if not a.size:
        return ""
    at = np.unravel_index(np.argmax(np.nan_to_num(np.abs(a * b))), a.shape)
    digits = [_digits(x) for x in (a[at], b[at], a[at] * b[at])]
    return f"At entry {[int(i) for i in at]}, for example: {digits[0]} × {digits[1]} = {digits[2]}."


@quiet
def _oddity(product: Multiplication, share: Array) -> str:
    """Why the result is finite, though a factor is not."""
    a, b = product.left.value, product.right.value
    if b is None or (np.isfinite(a).all() and np.isfinite(b).all()) or np.isnan(share).any():
        return ""
    if product.sign in "×⊙" and np.shape(share) == np.shape(a):
        is_lost = np.isnan(np.multiply(a, b))
        if np.any(is_lost & (share != 0)):
            return (
                "One factor has overflowed and the other has rounded to 0. Their product is "
                "worked out in one piece, which does neither."
            )
        if not is_lost.any():
            return ""
    return (
        "Here 0 × inf counts as 0, not NaN: if one link of the chain passes on no change, the "
        "whole chain passes on none, however steep the other links are."
    )


def text(words: str) -> str:
    """This is the only way into the page for a user's text."""
    return html.escape(printable(words))


def _parts(parts: list[str]) -> str:
    return "".join(f'<div class="part">{part}</div>' for part in parts)


def _remark(*sentences: str) -> str:
    return "".join(f"<p>{text(sentence)}</p>" for sentence in sentences)


def _row(terms: list[str]) -> str:
    return f'<div class="row">{"".join(terms)}</div>'


def _sign(sign: str) -> str:
    return f'<span class="sign">{text(sign)}</span>'


def _digits(x: Array) -> str:
    """Four digits of each number, however small beside the others, so that they multiply out."""
    return f"{float(x) + 0.0:.4g}".replace("e-0", "e-").replace("e+0", "e").replace("nan", "NaN")


def _term(name: str, x: Array) -> str:
    if (grid := style.as_grid(x)) is None:
        rows = [[line] for line in (style.shape_text(x.shape), *style.summary(x))]
    else:
        rows = [
            [_digits(entry) if grid.dtype.kind == "f" else str(entry) for entry in row]
            for row in grid
        ]
    body = "".join(f"<tr>{''.join(f'<td>{entry}</td>' for entry in row)}</tr>" for row in rows)
    kind = "number" if not np.ndim(x) else "matrix" + " wide" * (len(rows[0]) > 4)
    caption = f"<figcaption>{text(name)}</figcaption>"
    return f'<figure><table class="{kind}">{body}</table>{caption}</figure>'
