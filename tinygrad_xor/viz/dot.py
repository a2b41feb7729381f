"""A sketch in Graphviz's language. Ids are generated, and all text goes through `style.font`."""

import itertools
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ..ops import Array
from . import style
from .reading import Call
from .sketch import Box, Sketch
from .style import ALARM, FONT, INK, LINE, MUTED, cell, font, table

if TYPE_CHECKING:
    import graphviz

# Kinds differ in outline as well as in colour, so that they survive a grey print.
_LOOKS = {
    "input": {"fillcolor": "#e7f5ec", "color": "#3f9160", "style": "filled"},
    "parameter": {"fillcolor": "#e3effb", "color": "#2f6fb2", "style": "filled", "penwidth": "2"},
    "constant": {"fillcolor": "#ffffff", "color": LINE, "style": "filled,rounded,dashed"},
    "intermediate": {"fillcolor": "#f4f5f7", "color": "#7b8594", "style": "filled,rounded"},
    "folded": {"fillcolor": "#eceaf4", "color": "#7b8594", "style": "filled", "shape": "box3d"},
}
_MAX_WIDTH = 1250  # points; a wider picture would be too small to read on a page
_LONG_FORMULA = 18  # characters


def new_digraph(**attributes: str) -> "graphviz.Digraph":
    import graphviz

    return graphviz.Digraph(
        graph_attr={"fontname": FONT, "bgcolor": "white", "pad": "0.2", **attributes},
        node_attr={"fontname": FONT, "fontsize": "11"},
        edge_attr={"fontname": FONT, "fontsize": "10"},
    )


def to_digraph(sketch: Sketch, direction: str | None) -> "graphviz.Digraph":
    boxes, ids = sketch.boxes, box_ids(sketch.boxes)
    direction = direction or ("LR" if _width(boxes) <= _MAX_WIDTH else "TB")
    graph = new_digraph(rankdir=direction, nodesep="0.25", ranksep="0.38")
    graph.node_attr.update(shape="box", margin="0.08,0.05", width="0.3", height="0.25")
    graph.edge_attr.update(arrowsize="0.7", color=LINE, penwidth="1.2")
    _add_boxes(graph, sketch, ids, wide=direction == "TB")
    for box in boxes:
        for index, arrow in enumerate(box.arrows):
            ends = (box, arrow.source) if sketch.is_backward else (arrow.source, box)
            graph.edge(*map(ids.__getitem__, ends), id=f"{ids[box]}e{index}", **_flow(arrow.size))
    graph.graph_attr["label"] = f"<{_legend(boxes, sketch.caption)}>"
    return graph


def box_ids(boxes: list[Box]) -> dict[Box, str]:
    return {box: f"n{i}" for i, box in enumerate(boxes)}


def _add_boxes(graph: "graphviz.Digraph", sketch: Sketch, ids: dict[Box, str], wide: bool) -> None:
    """Add each box inside its modules' frames."""
    frames: dict[tuple[Call, ...], Any] = {(): graph}
    for box, name in ids.items():
        for depth in range(1, len(box.calls) + 1):
            if box.calls[:depth] not in frames:
                title = font(sketch.modules[box.calls[depth - 1].name], 11, MUTED, bold=True)
                frame = frames[box.calls[:depth]] = type(graph)(f"cluster{len(frames)}")
                frame.attr(label=f"<{title}>", labelloc="t", labeljust="l", margin="8")
                frame.attr(style="rounded,filled", color="#cfd5de")
                frame.attr(fillcolor="#fafbfc" if depth % 2 else "#ffffff")
        look = _LOOKS[box.kind] | ({"color": ALARM, "penwidth": "3"} if box.alarms else {})
        frames[box.calls].node(
            name, f"<{_card(box, name, wide)}>", id=name, tooltip=box.kind, **look
        )
    for calls in sorted(frames, key=len, reverse=True)[:-1]:  # a frame is copied in, once whole
        frames[calls[:-1]].subgraph(frames[calls])


def _card(box: Box, name: str, wide: bool) -> str:
    if box.kind == "constant" and not box.alarms:
        return font(box.name, 11, MUTED)
    lines = [font(box.name, 13, bold=True)]
    if len(box.formula) > _LONG_FORMULA and not wide:
        lines += [font(line, 11) for line in style.wrapped(box.formula)]
    elif box.formula:
        lines[0] += font(f" = {box.formula}", 12)
    lines += [font(" · ".join(box.details), 9, MUTED)] * bool(box.details)
    lines += [font(note, 9, MUTED) for note in box.notes]
    rows = [[cell(line)] for line in [*lines, _numbers(box, name, wide)] if line]
    for line in (line for alarm in box.alarms for line in style.wrapped(alarm)):
        rows.append([cell(font(line, 10, "#ffffff", bold=True), bgcolor=ALARM, cellpadding=2)])
    return table(rows, cellpadding=1)


def _numbers(box: Box, name: str, wide: bool) -> str:
    """The value and the gradient, under ids by which the stepping page hides them."""
    parts = {}
    if box.value is not None:
        parts["value"] = _array(box.value, shaded=False)
    if box.gradient is not None:
        parts["grad"] = _array(box.gradient, shaded=True)
    elif box.size is not None:
        parts["grad"] = table([[_entry(f"up to {style.number(box.size, 3)}", box.size)]])
    elif box.no_gradient:
        parts["grad"] = font(box.no_gradient, 9, MUTED)
    if not parts:
        return ""
    labels = [cell(font(part, 8, MUTED), align="right") for part in parts]
    cells = [cell(text, id=f"{name}{part}", tooltip=part) for part, text in parts.items()]
    if len(parts) == 1 and box.size is None:
        return table([cells])
    if (wide and np.ndim(box.value) > 1) or _is_column(box.value):
        return table([[cell(font(part, 8, MUTED)) for part in parts], cells], cellspacing=2)
    return table([list(row) for row in zip(labels, cells, strict=True)], cellspacing=2)


def _is_column(x: Array) -> bool:
    grid = style.as_grid(x)
    return grid is not None and len(grid) > 1 == grid.shape[1]


def _array(x: Array, shaded: bool) -> str:
    grid = style.as_grid(x)
    if grid is None:
        size = style.magnitude(x) if shaded else None
        return table([[_entry(line, size)] for line in style.summary(x)])
    texts, align = style.entries(grid), "right"
    if grid.shape[1] == 1:  # a long title stretches a lone column, so it is centred
        blank = "\N{NO-BREAK SPACE}" * bool((grid < 0).any())
        texts, align = [[blank * (text[0] != "-") + text] for (text,) in texts], "center"
    rows = [
        [
            _entry(text, abs(float(x)) if shaded else None, align)
            for text, x in zip(*row, strict=True)
        ]
        for row in zip(texts, grid, strict=True)
    ]
    return table(rows)


def _entry(text: str, size: float | None, align: str = "center") -> str:
    fill, ink = ("#ffffff", ALARM if "NaN" in text else INK) if size is None else style.shade(size)
    return cell(
        font(text, 10, ink),
        bgcolor=fill,
        align=align,
        cellpadding=2,
        width=max(20, 6 * len(text) + 5),
    )


def _flow(size: float | None) -> dict[str, str]:
    """The look of an arrow along which a gradient of this size flows back."""
    if size is None:
        return {}
    if size == 0 or math.isnan(size):
        return {"style": "dashed", "color": LINE if size == 0 else ALARM}
    level = style.level(size)
    return {"color": style.STROKES[level], "penwidth": f"{1.2 + 0.4 * level:.1f}"}


def _legend(boxes: list[Box], caption: str) -> str:
    kinds = []
    for kind in (kind for kind in _LOOKS if any(box.kind == kind for box in boxes)):
        fill, line = _LOOKS[kind]["fillcolor"], _LOOKS[kind]["color"]
        kinds.append(cell(font(kind, 9), bgcolor=fill, color=line, border=1, cellpadding=3))
    parts = [table([kinds], cellspacing=3)]
    if any(box.has_gradient for box in boxes):
        scale = [cell(font("gradient size ", 9, MUTED))]
        for power, name in enumerate(style.SHADE_NAMES, start=-5):
            fill, ink = style.shade(2 * 10.0**power)
            scale.append(cell(font(name, 9, ink), bgcolor=fill, cellpadding=3, width=30))
        parts.append(table([scale]))
    rows = [[cell(" ", height=8)], *([cell(part)] for part in parts)]
    rows += [[cell(font(caption, 10, MUTED))]] * bool(caption)
    return table(rows, cellpadding=1)


def _width(boxes: list[Box]) -> float:
    """Roughly how wide the picture would be from left to right, in points."""
    reach: dict[Box, float] = {}
    for box in boxes:
        shown = box.gradient if box.value is None else box.value
        grid = style.as_grid(0 if shown is None else shown)
        columns = 3 if grid is None else grid.shape[1]
        text = len(box.name) + min(len(box.formula), _LONG_FORMULA)
        before = (reach.get(arrow.source, 0) for arrow in box.arrows)
        reach[box] = max(itertools.chain(before, [0])) + max(38 * columns + 30, 6 * text) + 45
    return max(reach.values())
