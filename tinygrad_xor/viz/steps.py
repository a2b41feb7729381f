"""One web page that steps through the forward pass and then the backward pass."""

import html
import os
from importlib import resources
from pathlib import Path
from string import Template

import numpy as np

from ..errors import ArgumentError
from ..ops import Array
from . import dot, style
from .chain_rule import Product
from .render import render, write
from .sketch import Arrow, Box, Sketch


class Steps:
    """A page that needs no other file and no network. `html` holds it, and `save` writes it."""

    def __init__(self, sketch: Sketch, direction: str | None, timeout: float | None) -> None:
        svg = render(dot.to_digraph(sketch, direction).source, "svg", timeout)
        page = Template(resources.files(__package__).joinpath("steps.html").read_text("utf-8"))
        self.html = page.substitute(
            picture=svg[svg.index(b"<svg") :].decode(), steps="\n".join(_Story(sketch).steps())
        )

    def save(self, path: str | os.PathLike[str]) -> Path:
        if Path(path).suffix.lower() not in (".html", ".htm"):
            raise ArgumentError(f"Steps are a web page, so name the file .html, not {path!r}.")
        return write(path, self.html.encode())

    def __str__(self) -> str:
        return self.html

    def _repr_html_(self) -> str:
        return (
            f'<iframe srcdoc="{html.escape(self.html)}" sandbox="allow-scripts" '
            'style="width: 100%; height: 720px; border: 0"></iframe>'
        )


class _Story:
    """The words and numbers of each step. The page's script only shows and hides them."""

    def __init__(self, sketch: Sketch) -> None:
        self.sketch, self.reading = sketch, sketch.reading
        self.ids = dot.box_ids(sketch.boxes)
        self.uses: dict[Box, list[tuple[Box, Arrow]]] = {box: [] for box in sketch.boxes}
        for box in sketch.boxes:
            for arrow in box.arrows:
                if arrow.size is not None and box.has_gradient:
                    self.uses[arrow.source].append((box, arrow))

    def steps(self) -> list[str]:
        boxes = list(self.ids)
        forward = [self._forward(box) for box in boxes if box.arrows or box is boxes[-1]]
        return forward + [self._backward(box) for box in reversed(boxes) if box.has_gradient]

    def _section(self, phase: str, box: Box, edges: list[str], title: str, body: str) -> str:
        return (
            f'<section data-pass="{phase}" data-node="{self.ids[box]}" '
            f'data-edges="{" ".join(edges)}"><h2>{_text(title)}</h2>{body}</section>'
        )

    def _forward(self, box: Box) -> str:
        sources = [source for source in (a.source for a in box.arrows) if source.value is not None]
        terms = [_term(s.name * (s.kind != "constant"), s.value) for s in sources]
        if box.value is not None:
            terms += [_sign("→")] * bool(terms) + [_term(box.name, box.value)]
        edges = [f"{self.ids[box]}e{index}" for index in range(len(box.arrows))]
        return self._section("forward", box, edges, box.title, _row(terms) + _remark(*box.notes))

    def _backward(self, box: Box) -> str:
        uses = self.uses[box]
        edges = [f"{self.ids[user]}e{user.arrows.index(arrow)}" for user, arrow in uses]
        if box.gradient is None:
            body = _remark(f"Folded. The largest gradient inside is {style.number(box.size)}.")
            return self._section("backward", box, edges, box.name, body)
        parts, shares = [], []
        total = _term(self.sketch.slope(box), box.gradient)
        for user, arrow in uses:
            product = self.sketch.product(user, arrow)
            if product is None or user.node is None or arrow.position is None:
                parts.append(_remark(f"Through {user.title}, where the details are folded."))
                continue
            share = self.reading.share(user.node, arrow.position)
            shares.append(_term(f"through {user.name}", share))
            equation = _equation(product, total if len(uses) == 1 else shares[-1])
            parts.append(_remark(f"Through {user.title}:") + equation)
            if not np.isfinite(user.gradient).all() and np.isfinite(box.gradient).all():
                parts[-1] += _remark("The product is worked out in a form that does not overflow.")
        if len(shares) == len(uses) > 1:
            added = _row([_sign("+").join(shares), _sign("="), total])
            parts.append(_remark("It was used more than once, so its shares add up:") + added)
        elif len(shares) < len(uses) or not uses:
            parts.append(
                _remark("In all:" if uses else "The backward pass starts here:") + _row([total])
            )
        body = "".join(f'<div class="part">{part}</div>' for part in parts)
        return self._section("backward", box, edges, self.sketch.slope(box), body)


def _equation(product: Product, result: str) -> str:
    factors = [_term(*product.left), _sign(product.sign), _term(*product.right)]
    row = _row([_sign("Σ")] * product.is_summed + factors + [_sign("="), result])
    return row + _remark(product.remark) * bool(product.remark)


def _text(text: str) -> str:
    return html.escape(style.printable(text))


def _remark(*sentences: str) -> str:
    return "".join(f"<p>{_text(sentence)}</p>" for sentence in sentences)


def _row(terms: list[str]) -> str:
    return f'<div class="row">{"".join(terms)}</div>'


def _sign(sign: str) -> str:
    return f'<span class="sign">{_text(sign)}</span>'


def _term(name: str, x: Array) -> str:
    if x is None:
        rows = [["a large Jacobian"]]
    elif (grid := style.as_grid(x)) is None:
        rows = [[line] for line in (style.shape_text(x.shape), *style.summary(x))]
    else:
        rows = style.entries(grid)
    body = "".join(f"<tr>{''.join(f'<td>{entry}</td>' for entry in row)}</tr>" for row in rows)
    kind = "matrix" if np.ndim(x) else "number"
    caption = f"<figcaption>{_text(name)}</figcaption>"
    return f'<figure><table class="{kind}">{body}</table>{caption}</figure>'
