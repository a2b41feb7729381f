"""Gradient checks that name the faulty op, and a diagnosis for networks that do not learn."""

from .gradients import check_gradients
from .outcomes import GradientError, Report, UndecidedError

__all__ = ["GradientError", "Report", "UndecidedError", "check_gradients"]
