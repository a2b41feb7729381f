"""Backpropagation written out from a graph, as formulas and as NumPy source."""
