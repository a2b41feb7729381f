"""Op declarations on raw NumPy values, one file per family. Nothing here knows a Tensor."""

from . import (
    activations,
    arithmetic,
    factors,
    indexing,
    linalg,
    logic,
    losses,
    random,
    reductions,
    shapes,
    special,
    transcendental,
)
from .op import OPS, Array, Op, Rule, Shape, primitive

__all__ = [
    "OPS",
    "Array",
    "Op",
    "Rule",
    "Shape",
    "activations",
    "arithmetic",
    "factors",
    "indexing",
    "linalg",
    "logic",
    "losses",
    "primitive",
    "random",
    "reductions",
    "shapes",
    "special",
    "transcendental",
]
