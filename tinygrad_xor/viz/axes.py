"""What all plots share."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ..autograd import as_tensor, no_grad
from ..text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def numbers_of(data: Any) -> np.ndarray:
    with no_grad():
        return as_tensor(data).numpy().astype(np.float64)


def axes_for(ax: "Axes | None") -> "Axes":
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(6, 4), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(True, alpha=0.25)
    return ax


def legend(ax: "Axes", names: list[Any], columns: int = 0) -> None:
    """Name the latest lines. Names stay text: `$` starts no formula and `_` hides nothing.

    With `columns`, the legend goes under the axes, since there is no free corner inside.
    """
    for line, name in zip(ax.lines[-len(names) :], names, strict=True):
        line.set_label(printable(str(name)))
    lines = [line for line in ax.lines if not str(line.get_label()).startswith("_child")]
    under: dict[str, Any] = {
        "loc": "upper center",
        "bbox_to_anchor": (0.5, -0.16),
        "ncols": columns,
    }
    shown = ax.legend(
        lines, [""] * len(lines), fontsize="small", edgecolor="none", **(under if columns else {})
    )
    for text, line in zip(shown.get_texts(), lines, strict=True):
        text.set(text=line.get_label(), parse_math=False)
