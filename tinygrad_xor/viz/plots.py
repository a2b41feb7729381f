"""Plots of training. Each draws on the matplotlib axes `ax`, or on new ones, and returns them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ..autograd import Node, Tensor
from ..autograd.node import ancestors
from ..errors import ArgumentError, GraphError, ShapeError, UnsupportedError
from ..inspection.gradients import gradients
from ..inspection.layers import weight_position
from .axes import axes_for, legend, numbers_of
from .style import SERIES

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_POINTS = 4000  # of one curve; no screen shows more


def plot_losses(curves: Mapping[str, Any], ax: "Axes | None" = None) -> "Axes":
    """Error curves side by side, from a dict of names and sequences of losses, or Histories.

    A curve with a column for each member of an Ensemble is drawn as their median, in a band.

    >>> ax = tx.viz.plot_losses({"fast": [1.0, 0.1, 0.01], "slow": [1.0, 0.8, 0.6]})
    >>> len(ax.lines), ax.get_yscale()
    (2, 'log')
    """
    series = {
        name: numbers_of(curve["loss"] if isinstance(curve, Mapping) and "loss" in curve else curve)
        for name, curve in _named(curves, "losses").items()
    }
    for name, losses in series.items():
        if losses.ndim not in (1, 2):
            raise ShapeError(
                f"The curve {name!r} has shape {losses.shape}. Give one loss for each epoch."
            )
    ax = axes_for(ax)
    for losses in series.values():
        if losses.ndim == 2:
            losses = _spread_of(losses, ax)
        epochs = _outline(losses)
        marker = "o" if len(losses) == 1 else None
        ax.plot(epochs + 1, losses[epochs], color=_next_colour(ax), marker=marker)
    every = np.concatenate([losses.ravel() for losses in series.values()])
    every = every[np.isfinite(every)]
    if every.size and 0 < 20 * every.min() < every.max():
        ax.set_yscale("log")
    ax.set(xlabel="epoch", ylabel="loss")
    ax.xaxis.get_major_locator().set_params(**_whole_ticks(ax))
    legend(ax, list(series))
    return ax


def _spread_of(members: np.ndarray, ax: "Axes") -> np.ndarray:
    """Shade the middle 80% of an Ensemble's members. Returns their median."""
    ranked, left = np.sort(members, axis=1), (~np.isnan(members)).sum(axis=1)
    places = np.rint(np.outer([0.1, 0.5, 0.9], np.maximum(left - 1, 0))).astype(int)
    low, median, high = ranked[np.arange(len(members)), places]
    shown = _outline(median)
    ax.fill_between(shown + 1, low[shown], high[shown], color=_next_colour(ax), alpha=0.2, lw=0)
    return median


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
    ax = axes_for(ax)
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
    legend(ax, labels, columns=min(len(found), 3))
    return ax


def _is_layer(node: Any) -> bool:
    return weight_position(node.op, [*map(_is_weight, node.inputs)]) is not None


def _is_weight(node: Any) -> bool:
    while node is not None and node.inputs and node.op.moves and len(node.inputs) == 1:
        node = node.inputs[0]
    return node is not None and node.op is None and node.requires_grad


def _variances(loss: Any) -> tuple[list[Any], list[Any]]:
    if not isinstance(loss, Tensor):
        raise UnsupportedError(f"plot_variances takes a loss Tensor, not a {type(loss).__name__}.")
    deltas = gradients(loss)
    layers = [node for node in reversed(ancestors(loss)) if node in deltas and _is_layer(node)]
    if not layers:
        raise GraphError(
            "This loss has no product with weights to train. Work it out outside no_grad()."
        )
    return [np.var(n.saved[0]) for n in layers], [np.var(deltas[n]) for n in layers]


def _named(things: Any, what: str) -> Mapping[Any, Any]:
    if not isinstance(things, Mapping):
        raise UnsupportedError(
            f"Give a dict from each name to {what}, not a {type(things).__name__}."
        )
    if not things:
        raise ArgumentError(f"The dict is empty. Give at least one name with {what}.")
    return things


def _next_colour(ax: "Axes") -> str:
    return SERIES[len(ax.lines) % len(SERIES)]
