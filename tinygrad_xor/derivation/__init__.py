"""Backpropagation written out from a graph, as formulas and as NumPy source."""

from .explanation import Explanation, explain

__all__ = ["Explanation", "explain"]
