"""Random numbers as a pure function of a counter (SplitMix64), the same eager and compiled."""

import math

import numpy as np

from .op import Array, Shape, declare, quiet

STRIDE = 0x9E3779B97F4A7C15  # each number drawn moves the counter on by this


@quiet
def _uniform(counter: Array, *, shape: Shape) -> Array:
    bits = counter + np.arange(1, math.prod(shape) + 1, dtype=np.uint64).reshape(shape) * STRIDE
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return ((bits ^ (bits >> 31)) >> 11).astype(np.float64) * 2.0**-53


uniform = declare(_uniform, composite=True)
