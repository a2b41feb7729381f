"""What makes a layer: a product of data with a matrix of weights."""

from collections.abc import Sequence

import numpy as np

from ..ops import Array, Op
from ..ops.linalg import linear, matmul


def weight_position(op: Op | None, are_weights: Sequence[bool]) -> int | None:
    """Which argument is the weight, if `op` multiplies data by one."""
    if op is linear:
        return 1 if are_weights[1] else None
    is_layer = op is matmul and sum(are_weights) == 1
    return are_weights.index(True) if is_layer else None


def by_units(op: Op | None, position: int, weight: Array) -> np.ndarray:
    """The weight with a row for each unit, which `x @ W` has the other way round."""
    return np.atleast_2d(weight if position == 0 or op is linear else weight.T)
