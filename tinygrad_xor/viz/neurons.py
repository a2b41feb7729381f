"""The textbook diagram of a multilayer perceptron: a circle per neuron and a line per weight."""

import itertools
from typing import TYPE_CHECKING

import numpy as np

from ..text import counted, printable
from . import style
from .columns import Column
from .dot import new_digraph
from .style import INK, MUTED, NEGATIVE, POSITIVE, cell, font, table

if TYPE_CHECKING:
    import graphviz

_MAX_NEURONS = 8  # a wider layer shows its first and last few
_MAX_LABELLED = 12  # more weights than this between two layers leave no room for their numbers
_COLUMN, _ROW, _RADIUS = 210, 74, 20  # points

Heights = dict[int, float]  # of the neurons that are shown, by their index


def to_digraph(layers: list[Column]) -> "graphviz.Digraph":
    graph = new_digraph(layout="neato", inputscale="72", splines="line", outputorder="edgesfirst")
    graph.node_attr.update(shape="plain", pin="true")
    graph.edge_attr.update(dir="none", tailport="e", headport="w")
    shown = [_heights(layer.output.size) for layer in layers]
    top = max(max(heights.values()) for heights in shown) + 50
    weights = np.concatenate([np.abs(layer.weight).ravel() for layer in layers[1:]])
    largest = float(weights[np.isfinite(weights)].max(initial=0)) or 1.0

    for k, (layer, heights) in enumerate(zip(layers, shown, strict=True)):
        letter = "x" if k == 0 else "y" if k == len(layers) - 1 else "h"
        _put(graph, f"title{k}", font(_title(layers, k), 12, bold=True), (k * _COLUMN, top))
        _add_neurons(graph, k, layer, heights, letter)
        if k:
            _add_weights(graph, k, layer.weight, shown[k - 1], heights, largest)
    key = [font("positive weight", 10, POSITIVE), font("negative weight", 10, NEGATIVE)]
    key.append(font(f"widest line: {style.number(largest, 3)}", 10, MUTED))
    graph.graph_attr["label"] = f"<{table([[cell(part) for part in key]], cellspacing=12)}>"
    return graph


_CIRCLE = {
    "shape": "circle",
    "fixedsize": "shape",
    "width": f"{_RADIUS / 36:.2f}",
    "style": "filled",
}
_ON_WHITE = {
    "shape": "box", "style": "filled,rounded", "color": "#ffffffe6", "penwidth": "0",
    "margin": "0.03,0.01", "width": "0", "height": "0",
}  # fmt: skip
_COLOURS = {
    "x": {"fillcolor": "#e7f5ec", "color": "#3f9160"},
    "h": {"fillcolor": "#f4f5f7", "color": "#7b8594"},
    "y": {"fillcolor": "#f4f5f7", "color": INK, "penwidth": "1.6"},
}


def _put(
    graph: "graphviz.Digraph", name: str, label: str, at: tuple[float, float], **look: str
) -> None:
    graph.node(name, f"<{label}>", pos=f"{at[0]:.1f},{at[1]:.1f}", **look)


def _add_neurons(
    graph: "graphviz.Digraph", k: int, layer: Column, heights: Heights, letter: str
) -> None:
    x = k * _COLUMN
    if hidden := layer.output.size - len(heights):
        _put(graph, f"gap{k}", font(f"{hidden:,} more", 10, MUTED), (x, 0))
    for i, y in heights.items():
        text = (
            style.number(round(layer.output[i], 2), 3) if layer.shows_output else f"{letter}{i + 1}"
        )
        _put(graph, f"n{k}_{i}", font(text, 11), (x, y), **_CIRCLE, **_COLOURS[letter])
        if layer.bias is not None:
            bias = font(f"bias {style.number(layer.bias[i], 2)}", 9, MUTED)
            _put(graph, f"b{k}_{i}", bias, (x, y - _RADIUS - 9), **_ON_WHITE)


def _add_weights(
    graph: "graphviz.Digraph",
    k: int,
    weights: np.ndarray,
    before: Heights,
    after: Heights,
    largest: float,
) -> None:
    along = _clear_spot(len(before), len(after))
    x = (k - 1) * _COLUMN + _RADIUS + along * (_COLUMN - 2 * _RADIUS)
    for (j, start), (i, end) in itertools.product(before.items(), after.items()):
        weight = float(weights[i, j])
        graph.edge(f"n{k - 1}_{j}", f"n{k}_{i}", **_line(weight, largest))
        if len(before) * len(after) <= _MAX_LABELLED:
            label = font(style.number(weight, 3), 9, NEGATIVE if weight < 0 else POSITIVE)
            _put(graph, f"w{k}_{i}_{j}", label, (x, start + along * (end - start)), **_ON_WHITE)


def _heights(count: int) -> Heights:
    """Where each neuron that is shown stands, with a gap in the middle for those that are not."""
    slots = (
        list(range(count)) if count <= _MAX_NEURONS else [0, 1, 2, None, *range(count - 3, count)]
    )
    middle = (len(slots) - 1) / 2
    return {i: (middle - slot) * _ROW for slot, i in enumerate(slots) if i is not None}


def _clear_spot(before: int, after: int) -> float:
    """How far along its line a weight's number goes: where the lines are evenly spread."""
    if min(before, after) == 1:
        return 0.5
    return 1 - 1 / (before + 1) if after >= before else 1 / (after + 1)


def _line(weight: float, largest: float) -> dict[str, str]:
    if not np.isfinite(weight):
        return {"color": style.ALARM, "style": "dashed"}
    strength = abs(weight) / largest
    colour = f"{NEGATIVE if weight < 0 else POSITIVE}{round(90 + 140 * strength):02x}"
    return {"color": colour, "penwidth": f"{0.4 + 4 * strength:.2f}"}


def _title(layers: list[Column], k: int) -> str:
    role = "input" if k == 0 else "output" if k == len(layers) - 1 else "hidden"
    activations = layers[k].activations
    steps = ", ".join(activations if len(activations) < 4 else [*activations[:2], "…"])
    return f"{role}: {steps}" if steps else role


def to_text(layers: list[Column]) -> str:
    lines = []
    for k, layer in enumerate(layers):
        parts = {"weights": layer.weight, "bias": layer.bias}
        parts["value"] = layer.output if layer.shows_output else None
        words = [f"{name} {style.one_line(x)}" for name, x in parts.items() if x is not None]
        size = counted(layer.output.size, "neuron")
        lines.append(printable("  ".join([_title(layers, k), f"[{size}]", *words])))
    return "\n".join(lines)
