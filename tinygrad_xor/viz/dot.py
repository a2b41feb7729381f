"""A sketch in Graphviz's language. Ids are generated, and all text goes through `style.font`."""

import math
from collections import Counter
from typing import TYPE_CHECKING, Any

from ..ops import Array
from . import layout, style
from .parts import Part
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


def to_digraph(sketch: Sketch, direction: str | None, prefix: str = "") -> "graphviz.Digraph":
    """`prefix` sets its ids apart from those of other pictures on one page."""
    boxes, ids = sketch.boxes, box_ids(sketch.boxes, prefix)
    beside = layout.side_leaves(boxes)
    direction = direction or layout.best_direction(boxes, beside)
    graph = new_digraph(rankdir=direction, nodesep="0.3", ranksep=str(layout.rank_gap(boxes)))
    graph.node_attr.update(shape="box", margin="0.08,0.05", width="0.3", height="0.25")
    graph.edge_attr.update(arrowsize="0.7", color=LINE, penwidth="1.2")
    _add_boxes(graph, ids, wide=direction == "TB")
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
    for first, second in layout.neighbours(boxes):  # Graphviz turns a frame's order round in LR
        ends = [ids[first], ids[second]]
        graph.edge(
            *(ends[::-1] if direction == "LR" and first.frames else ends), minlen="0", style="invis"
        )
    graph.graph_attr["label"] = f"<{_legend(boxes, sketch.caption)}>"
    return graph


def box_ids(boxes: list[Box], prefix: str) -> dict[Box, str]:
    return {box: f"{prefix}n{i}" for i, box in enumerate(boxes)}


def _add_boxes(graph: "graphviz.Digraph", ids: dict[Box, str], wide: bool) -> None:
    """Add each box inside its frames."""
    clusters: dict[tuple[Part, ...], Any] = {(): graph}
    sizes = Counter(frame for box in ids for frame in box.frames)
    for box, name in ids.items():
        frames = tuple(frame for frame in box.frames if sizes[frame] > 1)
        for depth in range(1, len(frames) + 1):
            if frames[:depth] not in clusters:
                cluster = clusters[frames[:depth]] = type(graph)(f"cluster{len(clusters)}")
                cluster.attr(label=f"<{_heading(frames[depth - 1])}>", labelloc="t", labeljust="l")
                cluster.attr(style="rounded,filled", color="#cfd5de", margin="8")
                cluster.attr(fillcolor="#fafbfc" if depth % 2 else "#ffffff")
        # A module of one op needs no frame: its name heads the box.
        headings = [frame.title for frame in box.frames[len(frames) :] if frame.module]
        look = _LOOKS[box.kind] | ({"color": ALARM, "penwidth": "3"} if box.alarms else {})
        card = _card(box, name, headings, wide)
        clusters[frames].node(name, f"<{card}>", id=name, tooltip=box.kind, **look)
    for frames in sorted(clusters, key=len, reverse=True)[:-1]:  # each is copied in, once whole
        clusters[frames[:-1]].subgraph(clusters[frames])


def _heading(frame: Part) -> str:
    title = font(frame.title, 11, MUTED, bold=True)
    if frame.kind in ("layer", "neuron") or not frame.remark:
        return title
    lines = [title, *(font(line, 10, MUTED) for line in frame.remark.split("; "))]
    return table([[cell(line, align="left")] for line in lines])


def _card(box: Box, name: str, headings: list[str], wide: bool) -> str:
    if box.kind == "constant" and not box.alarms:
        return font(box.name, 11, MUTED)
    lines = [font(box.name, 11) if box.heading else font(box.name, 13, bold=True)]
    if box.formula and len(box.name + box.formula) > _LONG_FORMULA * (1 + wide):
        lines += [font(line, 11) for line in style.wrapped(f"= {box.formula}")]
    elif box.formula:
        gap = " " * (1 + (len(box.name) > 4))  # browsers set bold text wider than Graphviz does
        lines[0] += font(f"{gap}= {box.formula}", 12)
    lines += [font(" · ".join(box.details), 9, MUTED)] * bool(box.details)
    lines += [font(line, 9, MUTED) for note in box.notes for line in note.split("; ")]
    lines[:0] = [font(box.heading, 12, bold=True)] * bool(box.heading)
    lines[:0] = [font(heading, 10, MUTED, bold=True) for heading in headings]
    rows = [[cell(line)] for line in [*lines, _numbers(box, name, wide), _rows(box, name)] if line]
    for line in (line for alarm in box.alarms for line in style.wrapped(alarm)):
        rows.append([cell(font(line, 10, "#ffffff", bold=True), bgcolor=ALARM, cellpadding=2)])
    return table(rows, cellpadding=1)


def _rows(box: Box, name: str) -> str:
    """The nodes that a folded box keeps in sight, a line for each."""
    has_values = any(row.value is not None for row in box.rows)
    has_gradients = any(row.gradient is not None for row in box.rows)
    titles = ["", *["value"] * has_values, *["grad"] * has_gradients]
    lines = [[cell(font(title, 8, MUTED)) for title in titles]] * (len(titles) > 1)
    for i, row in enumerate(box.rows):
        is_leaf = row.kind != "intermediate"
        label = font(
            row.name, 10, ALARM if row.alarms else _LOOKS[row.kind]["color"] if is_leaf else INK
        )
        line = [
            cell(
                label + font(f" {' '.join(row.details)}", 9, MUTED) * bool(row.details),
                align="right",
                id=f"{name}row{i}",
                tooltip=row.kind,
            )
        ]
        if has_values:
            part = "known" if is_leaf else "value"
            line.append(
                cell(_array(row.value, shaded=False), id=f"{name}{part}{i}", tooltip="value")
            )
        if has_gradients:
            text = " " if row.gradient is None else _array(row.gradient, shaded=True)
            line.append(cell(text, id=f"{name}grad{i}", tooltip="grad"))
        lines.append(line)
    return table(lines, cellspacing=1) if box.rows else ""


def _numbers(box: Box, name: str, wide: bool) -> str:
    """The value and the gradient, under ids by which the stepping page hides them."""
    parts = {}
    if box.value is not None:
        parts["value"] = _array(box.value, shaded=False)
    if box.gradient is not None:
        parts["grad"] = _array(box.gradient, shaded=True)
    elif box.size is not None and not box.rows:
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
