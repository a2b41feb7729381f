"""Functions that make new functions: derivatives, maps over rows, and loops."""
