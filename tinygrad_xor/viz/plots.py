"""Plots of training. Each draws on the matplotlib axes `ax`, or on new ones, and returns them."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ..autograd import Node, Tensor, Value, as_tensor, no_grad
from ..autograd.backward import ancestors, gradients
from ..errors import ArgumentError, GraphError, ShapeError, UnsupportedError, whole_number
from ..ops.linalg import linear, matmul
from .probing import evaluating
from .style import INK, NEGATIVE, POSITIVE, SERIES, printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_POINTS = 4000  # of one curve; no screen shows more


def plot_losses(curves: Mapping[str, Any], ax: "Axes | None" = None) -> "Axes":
    """Error curves side by side, from a dict of names and sequences of losses, or Histories.

    >>> ax = tx.viz.plot_losses({"fast": [1.0, 0.1, 0.01], "slow": [1.0, 0.8, 0.6]})
    >>> len(ax.lines), ax.get_yscale()
    (2, 'log')
    """
    series = {
        name: _numbers(curve["loss"] if isinstance(curve, Mapping) and "loss" in curve else curve)
        for name, curve in _named(curves, "losses").items()
    }
    for name, losses in series.items():
        if losses.ndim != 1:
            raise ShapeError(
                f"The curve {name!r} has shape {losses.shape}. Give one loss for each epoch."
            )
    ax = _axes(ax)
    for losses in series.values():
        epochs = _outline(losses)
        marker = "o" if len(losses) == 1 else None
        ax.plot(epochs + 1, losses[epochs], color=_next_colour(ax), marker=marker)
    every = np.concatenate(list(series.values()))
    every = every[np.isfinite(every)]
    if every.size and 0 < 20 * every.min() < every.max():
        ax.set_yscale("log")
    ax.set(xlabel="epoch", ylabel="loss")
    ax.xaxis.get_major_locator().set_params(**_whole_ticks(ax))
    _legend(ax, list(series))
    return ax


def _whole_ticks(ax: "Axes") -> dict[str, Any]:
    return {"integer": True} if ax.get_xscale() == "linear" else {}


def _outline(losses: np.ndarray) -> np.ndarray:
    """Which points to draw of a long curve: its start, then each stretch's lowest and highest."""
    if len(losses) <= 2 * _MAX_POINTS:
        return np.arange(len(losses))
    chosen = [*range(_MAX_POINTS // 2), len(losses) - 1]
    for stretch in np.array_split(np.arange(len(losses)), _MAX_POINTS // 2):
        chosen += [stretch[losses[stretch].argmin()], stretch[losses[stretch].argmax()]]
    return np.unique(chosen)


def plot_decision_boundary(
    model: Callable[[Any], Any], x: Any, y: Any, ax: "Axes | None" = None, *, threshold: float = 0.5
) -> "Axes":
    """The class that `model` gives each point of the plane, under the samples `x` with labels `y`.

    Several outputs are scores for the classes. A single output means class 1 above `threshold`:
    0.5 suits a probability, and 0 a logit.

    >>> model = tx.nn.MLP([2, 3, 1], output=tx.nn.Sigmoid)
    >>> tx.viz.plot_decision_boundary(model, [[0, 0], [1, 1]], [0, 1]).get_xlabel()
    'x1'
    """
    from matplotlib.colors import LinearSegmentedColormap, ListedColormap

    points = _numbers(x)
    labels = y.numpy() if isinstance(y, Tensor) else np.asarray(y)
    if points.ndim != 2 or points.shape[1] != 2 or not points.size:
        raise ShapeError(f"A decision boundary needs x of shape (n, 2), not {points.shape}.")
    if not np.isfinite(points).all():
        raise ArgumentError("x holds a NaN or an infinity. Drop those rows first.")
    if labels.shape[:1] != points.shape[:1] or labels.ndim > 2:
        raise ShapeError(f"y has shape {labels.shape}, but needs one label per row of x.")
    labels = labels.argmax(axis=1) if labels.size > len(labels) else labels.ravel()

    low, high = points.min(axis=0), points.max(axis=0)
    margin = 0.2 * np.where(high > low, high - low, 1)
    across, up = np.meshgrid(*np.linspace(low - margin, high + margin, 200).T)
    with evaluating(model), no_grad():
        scores = _numbers(model(Tensor(np.column_stack([across.ravel(), up.ravel()]))))
    if scores.shape[:1] != (across.size,):
        raise ShapeError(f"The model gave shape {scores.shape} for {across.size} rows of input.")
    scores = scores.reshape(*across.shape, -1)

    ax = _axes(ax)
    if scores.shape[-1] == 1:
        margins = [scores[..., 0] - threshold]
        # Faint where the model is unsure, so that one that says 0.5 everywhere looks blank.
        reach = max(0.5, np.abs(margins[0][np.isfinite(margins[0])]).max(initial=0))
        fade = LinearSegmentedColormap.from_list("fade", [POSITIVE, "white", NEGATIVE])
        levels = np.linspace(-reach, reach, 12)
        ax.contourf(across, up, margins[0], levels, cmap=fade, alpha=0.4, extend="both")
    else:
        count = scores.shape[-1]
        margins = [scores[..., k] - np.delete(scores, k, -1).max(-1) for k in range(count)]
        colours = ListedColormap([SERIES[k % len(SERIES)] for k in range(count)])
        ax.contourf(
            across, up, scores.argmax(-1), np.arange(count + 1) - 0.5, cmap=colours, alpha=0.25
        )
    for lead in margins:
        if (lead > 1e-3).any() and (lead < -1e-3).any():
            ax.contour(across, up, lead, [0], colors=INK, linewidths=1.2)
    classes = np.unique(labels)
    is_index = classes.dtype.kind in "biuf" and np.isin(classes, range(len(margins) + 1)).all()
    for rank, label in enumerate(classes):
        k = int(label) if is_index else rank
        look: dict[str, Any] = {
            "color": SERIES[k % len(SERIES)],
            "marker": "os^Dv"[k % 5],
            "ms": 10 if len(points) < 20 else 5,
        }
        ax.plot(*points[labels == label].T, linestyle="", markeredgecolor="white", **look)
    ax.set(xlabel="x1", ylabel="x2")
    ax.grid(False)
    _legend(ax, [f"class {c:g}" if is_index else c for c in classes], columns=5)
    return ax


def plot_variances(losses: Any, ax: "Axes | None" = None) -> "Axes":
    """The variance of each layer's activations (solid) and of their gradients (dashed).

    `losses` is a loss, or a dict of names and losses to compare. A layer is a matrix product with
    weights in the loss's graph, and it is measured at that product's result.

    >>> model = tx.nn.MLP([8, 8, 8, 1], tx.nn.Tanh)
    >>> ax = tx.viz.plot_variances(model(tx.randn(50, 8)).sum())
    >>> ax.lines[0].get_xdata().tolist()
    [1, 2, 3]
    """
    named = {"": losses} if isinstance(losses, Node) else _named(losses, "a loss")
    found = {name: _variances(loss) for name, loss in named.items()}
    ax = _axes(ax)
    labels = []
    for (name, (forward, backward)), colour in zip(
        found.items(), SERIES * len(found), strict=False
    ):
        layers = np.arange(1, len(forward) + 1)
        ax.plot(layers, forward, "o-", color=colour, markersize=4)
        ax.plot(layers, backward, "s--", color=colour, markersize=4, markerfacecolor="white")
        labels += [f"{name}: {part}".removeprefix(": ") for part in ("activations", "gradients")]
    if any(variance > 0 for pair in found.values() for variance in np.ravel(pair)):
        ax.set_yscale("log", nonpositive="mask")
    ax.set(xlabel="layer", ylabel="variance")
    ax.xaxis.get_major_locator().set_params(**_whole_ticks(ax))
    _legend(ax, labels, columns=min(len(found), 3))
    return ax


def _variances(loss: Any) -> tuple[list[Any], list[Any]]:
    if not isinstance(loss, Tensor):
        raise UnsupportedError(f"plot_variances takes a loss Tensor, not a {type(loss).__name__}.")
    deltas = gradients(loss)
    layers = [n for n in reversed(ancestors(loss)) if n.op in (linear, matmul) and n in deltas]
    if not layers:
        raise GraphError(
            "This loss has no matrix product with a gradient. Work it out outside no_grad()."
        )
    return [np.var(n.saved[0]) for n in layers], [np.var(deltas[n]) for n in layers]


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
    heights = np.empty((points, points))
    try:
        with no_grad():
            for row, column in np.ndindex(heights.shape):
                a.move(across[column])
                b.move(up[row])
                heights[row, column] = as_tensor(loss()).item()
    finally:
        a.restore()
        b.restore()
    ax = _axes(ax)
    filled = ax.contourf(across, up, heights, 14, cmap="viridis")
    ax.figure.colorbar(filled, ax=ax, label="loss")
    ax.plot(a.start, b.start, "o", color="white", markeredgecolor=INK)
    ax.set_xlabel(a.name, parse_math=False)
    ax.set_ylabel(b.name, parse_math=False)
    ax.grid(False)
    return ax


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
        self.before = _numbers(leaf)
        try:
            self.entry = np.arange(self.before.size).reshape(self.before.shape)[index].item()
        except (IndexError, ValueError):
            raise ShapeError(
                f"The {fallback} must be one entry, but {index!r} does not pick one from shape "
                f"{self.before.shape}."
            ) from None
        self.start = float(self.before.flat[self.entry])
        place = np.unravel_index(self.entry, self.before.shape)
        suffix = f"[{', '.join(map(str, place))}]" * bool(place)
        self.name = printable(f"{leaf.label}{suffix}") if leaf.label else fallback

    def move(self, to: Any) -> None:
        numbers = _numbers(self.leaf)
        numbers.flat[self.entry] = to
        self.leaf.data = float(numbers) if isinstance(self.leaf, Value) else numbers

    def restore(self) -> None:
        self.move(self.start)


def _numbers(data: Any) -> np.ndarray:
    with no_grad():
        return as_tensor(data).numpy().astype(np.float64)


def _named(things: Any, what: str) -> Mapping[Any, Any]:
    if not isinstance(things, Mapping):
        raise UnsupportedError(
            f"Give a dict from each name to {what}, not a {type(things).__name__}."
        )
    if not things:
        raise ArgumentError(f"The dict is empty. Give at least one name with {what}.")
    return things


def _axes(ax: "Axes | None") -> "Axes":
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(6, 4), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(True, alpha=0.25)
    return ax


def _next_colour(ax: "Axes") -> str:
    return SERIES[len(ax.lines) % len(SERIES)]


def _legend(ax: "Axes", names: list[Any], columns: int = 0) -> None:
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
    legend = ax.legend(
        lines, [""] * len(lines), fontsize="small", edgecolor="none", **(under if columns else {})
    )
    for text, line in zip(legend.get_texts(), lines, strict=True):
        text.set(text=line.get_label(), parse_math=False)
