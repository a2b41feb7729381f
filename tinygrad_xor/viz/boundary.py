"""The classes that a model gives the points of a plane."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..autograd import Tensor, no_grad
from ..errors import ArgumentError, ShapeError
from ..functional.functions import is_values
from ..nn.journal import evaluating, tried
from ..ops.activations import sigmoid
from ..ops.arithmetic import add
from ..ops.linalg import linear, matmul
from ..transforms.maps import row_by_row
from .axes import axes_for, legend, numbers_of
from .style import INK, NEGATIVE, POSITIVE, SERIES

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_decision_boundary(
    model: Callable[[Any], Any],
    x: Any,
    y: Any,
    ax: "Axes | None" = None,
    *,
    threshold: float | None = None,
) -> "Axes":
    """The class that `model` gives each point of the plane, under the samples `x` with labels `y`.

    Several outputs are scores for the classes. A single output means class 1 above `threshold`:
    by default 0.5 for a probability and 0 for a logit, if the outputs show which it is.

    >>> model = tx.nn.MLP([2, 3, 1], output=tx.nn.Sigmoid)
    >>> tx.viz.plot_decision_boundary(model, [[0, 0], [1, 1]], [0, 1]).get_xlabel()
    'x1'
    """
    from matplotlib.colors import LinearSegmentedColormap, ListedColormap

    points = numbers_of(x)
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
    model = row_by_row(model) if is_values(tried(model, points[0].tolist())) else model
    with evaluating(), no_grad():
        outputs = model(Tensor(np.column_stack([across.ravel(), up.ravel()])))
    scores = numbers_of(outputs)
    if scores.shape[:1] != (across.size,):
        raise ShapeError(f"The model gave shape {scores.shape} for {across.size} rows of input.")
    scores = scores.reshape(*across.shape, -1)
    if scores.shape[-1] == 1 and threshold is None:
        threshold = _threshold(model, outputs, points, labels)

    ax = axes_for(ax)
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
    legend(ax, [f"class {c:g}" if is_index else c for c in classes], columns=5)
    return ax


def _threshold(model: Any, outputs: Any, points: np.ndarray, labels: np.ndarray) -> float:
    """Where a single output parts the classes. `outputs` are those over the whole plane."""
    scores = numbers_of(outputs)
    op = getattr(outputs, "op", None)
    is_unbounded = op is not None and (op.is_view or op in (linear, matmul, add))
    is_unbounded &= getattr(outputs, "logits", None) is None
    if not is_unbounded and not np.any((scores < 0) | (scores > 1)):
        return 0.5
    if set(labels.tolist()) == {-1, 1}:
        return 0.0
    with evaluating(), no_grad():
        given = numbers_of(model(Tensor(points))).ravel()
    wanted = labels if np.isin(labels, [0, 1]).all() else labels == np.unique(labels)[-1]
    as_it_is, squashed = (np.mean((p - wanted) ** 2) for p in (given, sigmoid(given)))
    if max(as_it_is, squashed) > 2 * min(as_it_is, squashed):
        return 0.5 if as_it_is < squashed else 0.0
    raise ArgumentError(
        f"The model's one output, from {given.min():.3g} to {given.max():.3g} on these samples, "
        "could be a logit or a probability. Pass threshold=0 for a logit, or threshold=0.5."
    )
