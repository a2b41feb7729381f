"""The training loop, and checkpoints."""

from .checkpoints import load, save
from .evaluation import accuracy
from .files import CheckpointError
from .history import History
from .loop import fit
from .steps import NonFiniteLoss

__all__ = ["CheckpointError", "History", "NonFiniteLoss", "accuracy", "fit", "load", "save"]
