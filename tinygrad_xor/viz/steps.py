"""One web page that steps through the forward pass and then the backward pass."""

import html
import os
from importlib import resources
from pathlib import Path
from string import Template

import numpy as np

from ..errors import ArgumentError
from ..ops import Array
from ..ops.linalg import linear, matmul
from . import dot, style
from .reading import Reading, op_name, pull, rule_of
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
        self.reading: Reading = sketch.reading
        self.ids = dot.box_ids(sketch.boxes)
        self.root = self.reading.name(self.reading.root)
        self.uses: dict[Box, list[tuple[Box, Arrow]]] = {box: [] for box in sketch.boxes}
        for box in sketch.boxes:
            for arrow in box.arrows:
                if arrow.size is not None:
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
        title = f"{box.name} = {box.formula}" if box.formula else box.name
        edges = [f"{self.ids[box]}e{index}" for index in range(len(box.arrows))]
        return self._section("forward", box, edges, title, _row(terms) + _remark(*box.notes))

    def _backward(self, box: Box) -> str:
        uses = self.uses[box]
        edges = [f"{self.ids[user]}e{user.arrows.index(arrow)}" for user, arrow in uses]
        if box.gradient is None:
            body = _remark(f"Folded. The largest gradient inside is {style.number(box.size)}.")
            return self._section("backward", box, edges, box.name, body)
        body, shares = "", []
        for user, arrow in uses:
            share = None
            if user.node is not None and arrow.position is not None:
                share = self.reading.share(user.node, arrow.position)
            if share is None or np.shape(share) != np.shape(box.gradient):
                body += _remark(f"Through {user.name}, which is folded.")
                continue
            shares.append(share)
            name = self._slope(box.name) if len(uses) == 1 else f"through {user.name}"
            body += self._chain_rule(box, user, arrow, _term(name, share))
        if len(shares) == len(uses) > 1:
            terms = [part for share in shares for part in (_term("", share), _sign("+"))][:-1]
            body += _remark("It was used more than once, so its shares add up.")
            body += _row([*terms, _sign("="), _term(self._slope(box.name), box.gradient)])
        elif len(shares) < len(uses) or not uses:
            body += _remark("The backward pass starts here.") * (not uses)
            body += _row([_term(self._slope(box.name), box.gradient)])
        return self._section("backward", box, edges, self._slope(box.name), body)

    def _slope(self, name: str, of: str | None = None) -> str:
        return f"∂{self.root if of is None else of}/∂{name}"

    def _chain_rule(self, box: Box, user: Box, arrow: Arrow, result: str) -> str:
        """The user's gradient times the local slope, in the plainest form that is true."""
        node, position, g = user.node, arrow.position, user.gradient
        assert node is not None and node.op is not None and position is not None
        upstream, local = self._slope(user.name), self._slope(box.name, user.name)
        out, *args = node.saved
        remarks = []
        if node.op.elementwise or np.size(out) == 1:
            one = np.ones_like(out)[()]
            with np.errstate(all="ignore"):
                slope = rule_of(node, position)(one, *node.saved, **node.settings)
            slope = slope if node.op.elementwise else pull(node, position, np.asarray(one))
            sign = "⊙" if np.size(g) > 1 else "×"
            terms = [_term(upstream, g), _sign(sign), _term(local, slope)]
            if np.size(out) > np.size(box.value):
                remarks.append(f"{box.name} was broadcast, so the products are added up.")
            if not np.isfinite(g).all() and np.isfinite(box.gradient).all():
                remarks.append("The product is worked out in a form that does not overflow.")
        elif node.op in (matmul, linear) and position < 2 and args[0].ndim == args[1].ndim == 2:
            other, value = user.operands[1 - position], args[1 - position]
            plain, turned = _term(upstream, g), _term(f"({upstream})ᵀ", g.T)
            if node.op is linear:
                terms = [turned if position else plain, _sign("@"), _term(other, value)]
            else:
                terms = [plain, _sign("@"), _term(f"{other}ᵀ", value.T)][:: -1 if position else 1]
        elif node.op is linear and position == 2:
            terms = [_sign("Σ"), _term(upstream, g)]
            remarks.append("The bias was added to every row, so the rows are added up.")
        elif style.fits(np.size(out), np.size(box.value)):
            units = np.eye(out.size, dtype=out.dtype).reshape(-1, *out.shape)
            jacobian = np.stack([np.ravel(pull(node, position, unit)) for unit in units])
            terms = [_term(upstream, g.ravel()), _sign("@"), _term(f"Jacobian {local}", jacobian)]
        else:
            terms = [_sign(f"{op_name(node)}′"), _term(upstream, g)]
        source = _remark(f"Through {user.name} = {user.formula}:")
        return source + _row([*terms, _sign("="), result]) + _remark(*remarks)


def _text(text: str) -> str:
    return html.escape(style.printable(text))


def _remark(*sentences: str) -> str:
    return "".join(f"<p>{_text(sentence)}</p>" for sentence in sentences)


def _row(terms: list[str]) -> str:
    return f'<div class="row">{"".join(terms)}</div>'


def _sign(sign: str) -> str:
    return f'<span class="sign">{_text(sign)}</span>'


def _term(name: str, x: Array) -> str:
    grid = style.as_grid(x)
    rows = [[line] for line in style.summary(x)] if grid is None else style.entries(grid)
    body = "".join(f"<tr>{''.join(f'<td>{entry}</td>' for entry in row)}</tr>" for row in rows)
    kind = "matrix" if np.ndim(x) else "number"
    return f'<figure><table class="{kind}">{body}</table><figcaption>{_text(name)}</figcaption></figure>'
