"""The training loop, and checkpoints."""

from .history import History
from .loop import fit
from .steps import NonFiniteLoss

__all__ = ["History", "NonFiniteLoss", "fit"]
