"""`tx.export`: a trained model as a file that runs without this package."""

from .files import export

__all__ = ["export"]
