"""Pictures of graphs and networks, and plots of training. Graphviz and matplotlib load on use."""

from .boundary import plot_decision_boundary
from .drawing import Drawing, draw
from .plots import plot_losses, plot_variances
from .render import RenderError
from .surface import plot_loss_surface

__all__ = [
    "Drawing",
    "RenderError",
    "draw",
    "plot_decision_boundary",
    "plot_loss_surface",
    "plot_losses",
    "plot_variances",
]
