"""How numbers, names and gradient sizes are shown, in every kind of picture."""

import html
import math
import textwrap

import numpy as np

from ..ops import Array, Shape
from ..text import printable

FONT = "Helvetica,Arial,sans-serif"
INK, MUTED, LINE, ALARM = "#1f2937", "#5b6472", "#a8b0bc", "#c1121f"
# Okabe and Ito's colours, which stay apart under each kind of colour blindness.
SERIES = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
POSITIVE, NEGATIVE = SERIES[:2]

# One shade for each power of ten. They darken steadily, so they need no colour vision, and the
# scale is the same in every picture, so two pictures can be compared.
SHADES = ("#fffbe0", "#fef0b8", "#fddc9f", "#fbc097", "#efa3b4", "#c08ad6", "#6f4bb3")
STROKES = ("#ddd07e", "#e8c654", "#f0a73e", "#ee8350", "#cf5580", "#8d3fb0", "#46208c")
SHADE_NAMES = ("<1e-4", "1e-4", "0.001", "0.01", "0.1", "1", "≥10")

_MAX_ROWS, _MAX_COLUMNS, _MAX_ENTRIES = 8, 8, 36
_MAX_CHARACTERS = 200


def magnitude(x: Array) -> float:
    """The size of the largest entry, or NaN if there is one."""
    return abs(x) if isinstance(x, float) else float(np.max(np.abs(x, dtype=float), initial=0))


def level(size: float) -> int:
    """The place of a size above zero among `SHADES`."""
    return math.floor(math.log10(min(max(size, 2e-5), 20.0))) + 5


def shade(size: float) -> tuple[str, str]:
    """The background and the text colour for a gradient of this size."""
    if size == 0 or math.isnan(size):
        return "#ffffff", MUTED if size == 0 else ALARM
    return SHADES[level(size)], "#ffffff" if level(size) > 5 else INK


def number(x: Array, digits: int = 4) -> str:
    x = np.asarray(x).item()
    if isinstance(x, int):
        return str(x)
    if math.isnan(x):
        return "NaN"
    if 1e3 <= abs(x) < 1e7:
        return f"{x:.0f}"
    if x and abs(x) < 1e-3:
        return f"{x:.{digits - 2}e}".replace("e-0", "e-")
    return f"{x + 0.0:.{digits}g}".replace("e+0", "e").replace("e+", "e")


def fits(rows: int, columns: int) -> bool:
    return rows <= _MAX_ROWS and columns <= _MAX_COLUMNS and 0 < rows * columns <= _MAX_ENTRIES


def as_grid(x: Array) -> np.ndarray | None:
    """`x` as rows and columns, if it is small enough to show in full."""
    x = np.asarray(x)
    columns = x.shape[-1] if x.ndim else 1
    return x.reshape(-1, columns) if x.size and fits(x.size // columns, columns) else None


def entries(grid: np.ndarray) -> list[list[str]]:
    """The entries as text, with their decimal points in line where that hides none of them."""
    largest = magnitude(grid)
    if grid.size == 1 or not 0.01 <= largest < 1000 or (grid == grid.astype(int)).all():
        return [
            [number(x, 4 if grid.size == 1 or largest >= 100 else 3) for x in row] for row in grid
        ]
    places = max(1, 2 - math.floor(math.log10(largest)))
    return [
        [f"{x:.{places}f}" if abs(x) >= 10**-places else number(x, 2) for x in row] for row in grid
    ]


@np.errstate(all="ignore")
def summary(x: np.ndarray) -> list[str]:
    """A few lines that stand in for a large array."""
    finite = x[np.isfinite(x)].astype(np.float64)
    lines = []
    if finite.size and finite.min() == finite.max():
        lines.append(
            f"{'all' if finite.size == x.size else f'{finite.size:,} of'} {number(finite[0], 3)}"
        )
    elif finite.size:
        scale = magnitude(finite) or 1.0  # or the squares of huge entries would overflow
        mean, std = (finite / scale).mean() * scale, (finite / scale).std() * scale
        lines.append(f"{number(finite.min(), 3)} to {number(finite.max(), 3)}")
        lines.append(f"mean {number(mean, 3)}, std {number(std, 3)}")
    for word, found in (("NaN", np.isnan(x)), ("infinite", np.isinf(x))):
        if found.any():
            lines.append(f"{found.sum():,} {word}")
    return lines or ["empty"]


def one_line(x: Array) -> str:
    grid = as_grid(x)
    if grid is None:
        return f"({', '.join(summary(x))})"
    rows = [" ".join(row) for row in entries(grid)]
    return f"[{'; '.join(rows)}]" if np.ndim(x) else rows[0]


def shape_text(shape: Shape) -> str:
    return "×".join(map(str, shape)) if len(shape) > 1 else str(shape) if shape else ""


def wrapped(text: str) -> list[str]:
    return textwrap.wrap(text, 36, max_lines=8, placeholder=" …")


def font(text: str, size: float = 11, colour: str = INK, bold: bool = False) -> str:
    """Any text as part of a Graphviz HTML label. This is the only way in for a user's text."""
    text = text if len(text) <= _MAX_CHARACTERS else text[:_MAX_CHARACTERS] + "…"
    text = html.escape(printable(text)).replace("\\", "\\\\") or " "
    return f'<font point-size="{size}" color="{colour}">{f"<b>{text}</b>" if bold else text}</font>'


def cell(content: str, **attributes: object) -> str:
    return f"<td{_attributes(attributes)}>{content}</td>"


def table(rows: list[list[str]], **attributes: object) -> str:
    attributes = {"border": 0, "cellspacing": 0, "cellpadding": 0, **attributes}
    body = "".join(f"<tr>{''.join(row)}</tr>" for row in rows)
    return f"<table{_attributes(attributes)}>{body}</table>"


def _attributes(attributes: dict[str, object]) -> str:
    return "".join(f' {key}="{value}"' for key, value in attributes.items())
