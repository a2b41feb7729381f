"""Backpropagation derived by hand, in plain NumPy. Nothing here imports the package under test."""
