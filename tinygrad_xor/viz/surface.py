"""The loss round two weights."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..autograd import Node, Tensor, Value, as_tensor, no_grad
from ..errors import ArgumentError, ShapeError, UnsupportedError, whole_number
from ..staging.batching import Batch, Rows, in_chunks
from ..staging.bodies import stage_body
from ..text import printable
from ..transforms.rows import by_rows
from .axes import axes_for, numbers_of
from .style import INK

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_loss_surface(
    loss: Callable[[], Any],
    first: Any,
    second: Any,
    ax: "Axes | None" = None,
    *,
    span: float = 3.0,
    points: int = 41,
) -> "Axes":
    """Contours of `loss()` as two weights move up to `span` from where they are; a dot marks that.

    A weight is a Value, a Tensor of one entry, or a pair `(tensor, index)`. Both are put back.

    >>> w = tx.Tensor([1.0, 2.0], requires_grad=True, label="w")
    >>> ax = tx.viz.plot_loss_surface(lambda: (w**2).sum(), (w, 0), (w, 1), points=9)
    >>> ax.get_ylabel(), w.tolist()
    ('w[1]', [1.0, 2.0])
    """
    points = whole_number(points, "points", 2)
    if not 0 < span < np.inf:
        raise ArgumentError(f"span must be a finite number above 0, not {span}.")
    if isinstance(loss, Node) or not callable(loss):
        raise UnsupportedError("The loss must be worked out anew: pass a function of no arguments.")
    a, b = _Weight(first, "first weight"), _Weight(second, "second weight")
    if a.leaf is b.leaf and a.entry == b.entry:
        raise ArgumentError("The two weights are one and the same. Choose two different entries.")
    across, up = (np.linspace(w.start - span, w.start + span, points) for w in (a, b))
    with no_grad():
        grid = {a: np.tile(across, points), b: np.repeat(up, points)}
        heights = _heights(loss, grid).reshape(points, points)
    ax = axes_for(ax)
    filled = ax.contourf(across, up, heights, 14, cmap="viridis")
    ax.figure.colorbar(filled, ax=ax, label="loss")
    ax.plot(a.start, b.start, "o", color="white", markeredgecolor=INK)
    ax.set_xlabel(a.name, parse_math=False)
    ax.set_ylabel(b.name, parse_math=False)
    ax.grid(False)
    return ax


def _heights(loss: Callable[[], Any], grid: "dict[_Weight, np.ndarray]") -> np.ndarray:
    def at(point: int) -> float:
        for weight, places in grid.items():
            weight.move(places[point])
        return as_tensor(loss()).item()

    try:
        corner = at(0)
        for weight in grid:
            weight.restore()
        heights = _all_at_once(loss, grid)
        if heights is None or not np.isclose(heights[0], corner):  # as if it read a Value's data
            return np.array([at(point) for point in range(len(next(iter(grid.values()))))])
        return heights
    finally:
        for weight in grid:
            weight.restore()


def _all_at_once(loss: Callable[[], Any], grid: "dict[_Weight, np.ndarray]") -> np.ndarray | None:
    """Each point as a row of one batch. None if one run of the loss cannot stand for the rest."""
    try:
        staged = stage_body(lambda: [loss()], [], loss)
    except Exception:  # the user's code can fail under a trace in any way at all
        return None
    if staged.written:
        return None
    program, heights = staged.program, []
    moved = [[w for w in grid if w.leaf is staged.values.get(x, x)] for x in staged.captured]
    varying = [var for var, weights in zip(program.inputs, moved, strict=True) if weights]
    for rows in in_chunks(program, varying, len(next(iter(grid.values())))):
        batch, inputs = Batch(len(rows), by_rows), list[Any](staged.captured)
        for i, weights in ((i, weights) for i, weights in enumerate(moved) if weights):
            table = np.repeat(inputs[i]._value[..., None], len(rows), -1)
            for weight in weights:
                table.reshape(-1, len(rows))[weight.entry] = grid[weight][rows]
            inputs[i] = Rows(Tensor(table))
        heights.append(numbers_of(batch.whole(batch.evaluate(program, inputs)[0])).ravel())
    return np.concatenate(heights)


class _Weight:
    """One entry of a Tensor, or a Value."""

    def __init__(self, weight: Any, fallback: str) -> None:
        leaf, index = weight if isinstance(weight, tuple) and len(weight) == 2 else (weight, ...)
        if not isinstance(leaf, Node) or leaf.op is not None:
            raise UnsupportedError(
                f"The {fallback} must be a leaf, or a pair such as (layer.weight, (0, 1)). "
                "Indexing a Tensor gives a copy, which the loss would not see."
            )
        self.leaf: Any = leaf
        self.before = numbers_of(leaf)
        try:
            self.entry = np.arange(self.before.size).reshape(self.before.shape)[index].item()
        except IndexError, ValueError:
            raise ShapeError(
                f"The {fallback} must be one entry, but {index!r} does not pick one from shape "
                f"{self.before.shape}."
            ) from None
        self.start = float(self.before.flat[self.entry])
        place = np.unravel_index(self.entry, self.before.shape)
        suffix = f"[{', '.join(map(str, place))}]" * bool(place)
        self.name = printable(f"{leaf.label}{suffix}") if leaf.label else fallback

    def move(self, to: Any) -> None:
        numbers = numbers_of(self.leaf)
        numbers.flat[self.entry] = to
        self.leaf.data = float(numbers) if isinstance(self.leaf, Value) else numbers

    def restore(self) -> None:
        self.move(self.start)
