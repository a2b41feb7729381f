"""Reads a graph and says why the network in it may not learn."""

from .report import Diagnosis, Finding
from .run import diagnose

__all__ = ["Diagnosis", "Finding", "diagnose"]
