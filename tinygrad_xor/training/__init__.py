"""The training loop, and checkpoints."""

from .checkpoints import load, save
from .files import CheckpointError
from .history import History
from .loop import fit
from .metrics import accuracy
from .steps import NonFiniteLoss

__all__ = ["CheckpointError", "History", "NonFiniteLoss", "accuracy", "fit", "load", "save"]
