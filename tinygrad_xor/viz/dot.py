"""A sketch in Graphviz's language. Ids are generated, and all text goes through `style.font`."""

import math
from collections import Counter
from typing import TYPE_CHECKING, Any

from ..ops import Array
from . import layout, style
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
    "folded": {
        "fillcolor": "#eceaf4",
        "color": "#7b8594",
        "style": "filled",
        "shape": "box3d",
        "margin": "0.12,0.1",
    },
}
_LONG_FORMULA = 19  # characters


def new_digraph(**attributes: str) -> "graphviz.Digraph":
    import graphviz

    return graphviz.Digraph(
        graph_attr={"fontname": FONT, "bgcolor": "white", "pad": "0.2", **attributes},
        node_attr={"fontname": FONT, "fontsize": "11"},
        edge_attr={"fontname": FONT, "fontsize": "10"},
    )


def to_digraph(sketch: Sketch, direction: str | None) -> "graphviz.Digraph":
    boxes, ids = sketch.boxes, box_ids(sketch.boxes)
    beside = layout.side_leaves(boxes)
    direction = direction or layout.best_direction(boxes, beside)
    graph = new_digraph(rankdir=direction, nodesep="0.3", ranksep=str(layout.rank_gap(boxes)))
    graph.node_attr.update(shape="box", margin="0.08,0.05", width="0.3", height="0.25")
    graph.edge_attr.update(arrowsize="0.7", color=LINE, penwidth="1.2")
    _add_boxes(graph, sketch, ids, wide=direction == "TB")
    for box in boxes:
        for index, arrow in enumerate(box.arrows):
            look = {"id": f"{ids[box]}e{index}", **_flow(arrow.size)}
            ends, turned = [ids[arrow.source], ids[box]], sketch.is_backward
            if arrow.source in beside:  # within a rank, Graphviz puts an edge's tail first
                look["minlen"], turned = "0", beside[arrow.source]
                look["dir"] = "forward" if turned == sketch.is_backward else "back"
            elif arrow.size is not None or arrow.source.kind == "intermediate":
                look["weight"] = "4"  # keeps the main line straight
            graph.edge(*(ends[::-1] if turned else ends), **look)
    graph.graph_attr["label"] = f"<{_legend(boxes, sketch.caption)}>"
    return graph


def box_ids(boxes: list[Box]) -> dict[Box, str]:
    return {box: f"n{i}" for i, box in enumerate(boxes)}


def _add_boxes(graph: "graphviz.Digraph", sketch: Sketch, ids: dict[Box, str], wide: bool) -> None:
    """Add each box inside its modules' frames."""
    frames: dict[tuple[Call, ...], Any] = {(): graph}
    sizes = Counter(call for box in ids for call in box.calls)
    for box, name in ids.items():
        calls = tuple(call for call in box.calls if sizes[call] > 1)
        for depth in range(1, len(calls) + 1):
            if calls[:depth] not in frames:
                title = font(sketch.modules[calls[depth - 1].name], 11, MUTED, bold=True)
                frame = frames[calls[:depth]] = type(graph)(f"cluster{len(frames)}")
                frame.attr(label=f"<{title}>", labelloc="t", labeljust="l", margin="8")
                frame.attr(style="rounded,filled", color="#cfd5de")
                frame.attr(fillcolor="#fafbfc" if depth % 2 else "#ffffff")
        # A module of one op needs no frame: its name heads the box.
        headings = [sketch.modules[call.name] for call in box.calls[len(calls) :]]
        look = _LOOKS[box.kind] | ({"color": ALARM, "penwidth": "3"} if box.alarms else {})
        card = _card(box, name, headings, wide)
        frames[calls].node(name, f"<{card}>", id=name, tooltip=box.kind, **look)
    for calls in sorted(frames, key=len, reverse=True)[:-1]:  # a frame is copied in, once whole
        frames[calls[:-1]].subgraph(frames[calls])


def _card(box: Box, name: str, headings: list[str], wide: bool) -> str:
    if box.kind == "constant" and not box.alarms:
        return font(box.name, 11, MUTED)
    lines = [font(box.name, 11) if box.module else font(box.name, 13, bold=True)]
    if len(box.name + box.formula) > _LONG_FORMULA * (1 + wide):
        lines += [font(line, 11) for line in style.wrapped(f"= {box.formula}")]
    elif box.formula:
        gap = " " * (1 + (len(box.name) > 4))  # browsers set bold text wider than Graphviz does
        lines[0] += font(f"{gap}= {box.formula}", 12)
    lines += [font(" · ".join(box.details), 9, MUTED)] * bool(box.details)
    lines += [font(note, 9, MUTED) for note in box.notes]
    lines[:0] = [font(box.module, 12, bold=True)] * bool(box.module)
    lines[:0] = [font(heading, 10, MUTED, bold=True) for heading in headings]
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
    grid = style.as_grid(box.shown)
    labels = [cell(font(part, 8, MUTED), align="right") for part in parts]
    cells = [cell(text, id=f"{name}{part}", tooltip=part) for part, text in parts.items()]
    if len(parts) == 1 and box.size is None:
        return table([cells])
    if grid is not None and len(grid) > 1 and grid.shape[1] <= (4 if wide else 1):
        return table([[cell(font(part, 8, MUTED)) for part in parts], cells], cellspacing=2)
    return table([list(row) for row in zip(labels, cells, strict=True)], cellspacing=2)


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
        width=max(20, round(5.2 * len(text)) + 6),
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
