"""Hints that help Graphviz to make a picture that fits a page."""

import itertools
from collections import Counter
from collections.abc import Container

import numpy as np

from .sketch import Box
from .style import as_grid

_MAX_WIDTH = 1400  # points; a wider picture would be too small to read


def side_leaves(boxes: list[Box]) -> dict[Box, bool]:
    """Leaves that stand next to their op, so that a layer is one column; True for the far side."""
    uses = Counter(arrow.source for box in boxes for arrow in box.arrows)
    ranks = _ranks(boxes, beside=())
    ops_in_rank = Counter(ranks[box] for box in boxes if box.arrows)
    beside: dict[Box, bool] = {}
    for box in boxes:
        sources = [arrow.source for arrow in box.arrows]
        own = [b for b in sources if uses[b] == 1 and not b.arrows and b.frames == box.frames]
        own.sort(key=lambda b: b.kind == "constant")
        if len(own) == len(sources):  # the main line starts at the first operand
            own = own[1:] if any(np.ndim(b.shown) or b.kind == "constant" for b in own[1:]) else []
        if len(own) <= 2 and ops_in_rank[ranks[box]] == 1:  # or another op might come between
            beside.update(zip(own, (False, True), strict=False))
    return beside


def neighbours(boxes: list[Box]) -> list[tuple[Box, Box]]:
    """The neurons of a layer, and its inputs, that are to stand side by side in this order."""
    neurons = [box for box in boxes if box.part and box.frames and box.frames[-1].kind == "layer"]
    pairs = [(a, b) for a, b in itertools.pairwise(neurons) if a.frames == b.frames]
    inputs = [arrow.source for a, _ in pairs[:1] for arrow in a.arrows if not arrow.source.arrows]
    return pairs + list(itertools.pairwise(inputs))


def best_direction(boxes: list[Box], beside: Container[Box]) -> str:
    """Left to right if that would fit a page or be the shorter, by a rough estimate."""
    widths, heights = Counter[int](), Counter[int]()
    for box, rank in _ranks(boxes, beside).items():
        grid = as_grid(box.shown)
        numbers = 38 * (3 if grid is None else grid.shape[1]) + 25
        text = 6 * min(len(box.title) + 3, 26) + 30 * bool(box.rows)
        widths[rank] = max(widths[rank], numbers + 40, text + 40)
        heights[rank] = max(heights[rank], 120 + 17 * len(box.rows))
    has_lists = any(len(box.rows) > 8 for box in boxes)
    return "LR" if widths.total() <= max(_MAX_WIDTH, 1.3 * heights.total() * has_lists) else "TB"


def rank_gap(boxes: list[Box]) -> float:
    """Inches between ranks: more where so many arrows cross that they need the room."""
    ranks = _ranks(boxes, beside=())
    arrows = Counter(ranks[box] for box in boxes for _ in box.arrows)
    widths = Counter(ranks.values())
    is_dense = any(n > widths[rank] + widths[rank + 1] + 3 for rank, n in arrows.items())
    return 1.3 if is_dense else 0.36


def _ranks(boxes: list[Box], beside: Container[Box]) -> dict[Box, int]:
    """How many columns each box is from the root."""
    ranks = dict.fromkeys(boxes, 0)
    for box in reversed(boxes):
        for source in (arrow.source for arrow in box.arrows):
            ranks[source] = max(ranks[source], ranks[box] + (source not in beside))
    return ranks
