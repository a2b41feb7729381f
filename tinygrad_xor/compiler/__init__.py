"""Trace a function into a `Program`, and run that natively or as NumPy source."""

from .compiled import Compiled, compile

__all__ = ["Compiled", "compile"]
