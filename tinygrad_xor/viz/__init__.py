"""Pictures of graphs and networks, and plots of training. Graphviz and matplotlib load on use."""

from .drawing import Drawing, draw
from .plots import plot_decision_boundary, plot_loss_surface, plot_losses, plot_variances
from .render import RenderError

__all__ = [
    "Drawing",
    "RenderError",
    "draw",
    "plot_decision_boundary",
    "plot_loss_surface",
    "plot_losses",
    "plot_variances",
]
