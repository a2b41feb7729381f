"""Where infinities and NaNs start."""

from typing import Any

import numpy as np

from ..ops import Array

FINE, INFINITE, NAN = range(3)
NAMES = ("", "infinity", "NaN")


def badness(*arrays: Array) -> int:
    """The worst that they hold. An op starts trouble if its result is worse than its arguments."""
    if all(np.isfinite(x).all() for x in arrays):
        return FINE
    return NAN if any(np.isnan(x).any() for x in arrays) else INFINITE


def starts_trouble(node: Any) -> bool:
    out, *args = node.saved or [node._value]
    return (worst := badness(out)) > FINE and worst > badness(*args)
