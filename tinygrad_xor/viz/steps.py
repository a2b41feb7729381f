"""One web page that steps through the forward pass and then the backward pass."""

import heapq
import html
import itertools
import json
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from string import Template

from ..autograd import Node
from ..errors import ArgumentError
from . import dot
from .folding import Folding
from .narration import Narrator, text
from .parts import Part
from .render import render_all, write
from .sketch import Box, Sketch

MAX_BOXES = 2500  # in all of a page's pictures together. Those that hold weights come first.


class Steps:
    """A page that needs no other file and no network. `html` holds it, and `save` writes it."""

    def __init__(
        self, folding: Folding, depth: int | None, direction: str | None, timeout: float | None
    ) -> None:
        page = _Page(folding, depth)
        sources = [dot.to_digraph(view.sketch, direction, view.id).source for view in page.views]
        pictures = [
            f'<div class="view" id="{view.id}" data-title="{text(view.title)}" '
            f'data-box="{view.box}" hidden>{svg[svg.index(b"<svg") :].decode()}</div>'
            for view, svg in zip(page.views, render_all(sources, "svg", timeout), strict=True)
        ]
        files = resources.files(__package__)
        self.html = Template(files.joinpath("steps.html").read_text("utf-8")).substitute(
            style=files.joinpath("steps.css").read_text("utf-8"),
            script=files.joinpath("steps.js").read_text("utf-8"),
            pictures="\n".join(pictures),
            steps="\n".join([*page.forward(page.views[0]), *page.backward(page.views[0])]),
            names=page.names(),
            links=text(json.dumps(page.links())),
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


@dataclass(eq=False)
class _View:
    """One picture: the whole graph, or the inside of a box in another picture."""

    id: str
    title: str
    box: str
    sketch: Sketch
    ids: dict[Box, str]
    inner: dict[Box, "_View"] = field(default_factory=dict)


class _Page:
    """Every step of every picture. The page's script only shows and hides them."""

    def __init__(self, folding: Folding, depth: int | None) -> None:
        self.folding, self.reading = folding, folding.reading.replaying()
        self.narrator, self.views = Narrator(self.reading), list[_View]()
        self._homes: dict[Node, tuple[_View, Box]] = {}  # where each has a box of its own
        self._open_all(self._add_view(folding.tree, "whole graph", "", depth))

    def _add_view(self, part: Part, title: str, box: str, depth: int | None = None) -> _View:
        sketch, name = Sketch(self.reading, self.folding.view(part, depth)), f"v{len(self.views)}"
        view = _View(name, title, box, sketch, dot.box_ids(sketch.boxes, name))
        self.views.append(view)
        self._homes |= {x.node: (view, x) for x in sketch.boxes if x.node is not None and x.part}
        return view

    def _open_all(self, view: _View) -> None:
        waiting: list[tuple[bool, int, _View, Box, Part]] = []
        turn, boxes = itertools.count(), 0
        while True:
            boxes += len(view.ids)
            for box in view.ids:
                if box.part and box.node is None:
                    has_weights = any(self.reading.kind(x) == "parameter" for x in box.part.nodes)
                    heapq.heappush(waiting, (not has_weights, next(turn), view, box, box.part))
            if not waiting or boxes > MAX_BOXES:
                return
            *_, outer, box, part = heapq.heappop(waiting)
            view = outer.inner[box] = self._add_view(part, part.title, outer.ids[box])

    def forward(self, view: _View) -> Iterator[str]:
        for box, name in view.ids.items():
            is_worked_out = box.part and (box.part.nodes[-1].op is not None)
            if is_worked_out or box.node in self.reading.roots:
                edges = [f"{name}e{index}" for index in range(len(box.arrows))]
                yield self._section("forward", view, box, edges, *self.narrator.forward(box))
            if box in view.inner:
                yield from self.forward(view.inner[box])

    def backward(self, view: _View) -> Iterator[str]:
        edges = defaultdict(list)
        for box, name in view.ids.items():
            for index, arrow in enumerate(box.arrows):
                if arrow.size is not None and box.has_gradient:
                    edges[arrow.source].append(f"{name}e{index}")
        for box in reversed(view.ids):
            if box.has_gradient:
                yield self._section("backward", view, box, edges[box], *self.narrator.backward(box))
            if box in view.inner:
                yield from self.backward(view.inner[box])

    def _section(
        self, phase: str, view: _View, box: Box, edges: list[str], title: str, body: str
    ) -> str:
        opens = button = ""
        if box in view.inner:
            opens, button = view.inner[box].id, ' <button class="open">Open this box</button>'
        elif box.node is None:
            body += "<p>This page has no room for its inside. Draw fewer samples to open it.</p>"
        return (
            f'<section data-pass="{phase}" data-view="{view.id}" data-node="{view.ids[box]}" '
            f'data-edges="{" ".join(edges)}" data-opens="{opens}">'
            f"<header><h2>{text(title)}</h2>{button}</header>{body}</section>"
        )

    def names(self) -> str:
        """The options of the list from which to pick a weight or a result."""
        groups: dict[str, list[str]] = {"Weights": [], "Results": []}
        for node in self.reading.steps:
            view, box = self._homes.get(node, (None, None))
            if (
                view
                and box
                and (box.kind == "parameter" or (node.op and node in self.reading.named))
            ):
                places = [view.title] * bool(view.box) + [frame.title for frame in box.frames]
                role = (
                    [f"{box.part.title}, {box.part.remark}"] if box.part and box.part.remark else []
                )
                label = box.name + "".join(f" ({place})" for place in (places + role)[-1:])
                option = f'<option value="{view.ids[box]}">{text(label)}</option>'
                groups["Weights" if box.kind == "parameter" else "Results"].append(option)
        return "".join(
            f'<optgroup label="{k}">{"".join(x)}</optgroup>' for k, x in groups.items() if x
        )

    def links(self) -> dict[str, str]:
        """From what shows a node that has its steps elsewhere, to the box that has them."""
        shown = {}
        for view in self.views:
            for box, name in view.ids.items():
                shown[name] = None if box.part else box.node
                shown |= {f"a_{name}row{i}": row.node for i, row in enumerate(box.rows)}
        homes = {name: self._homes.get(node) for name, node in shown.items() if node is not None}
        return {name: home[0].ids[home[1]] for name, home in homes.items() if home}
