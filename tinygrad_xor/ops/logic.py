"""Comparisons and logic, which have no gradient, and the ops that choose by them."""

import numpy as np

from .arithmetic import times
from .op import Array, elementwise

equal = elementwise(np.equal, sign="==")
not_equal = elementwise(np.not_equal, sign="!=")
less = elementwise(np.less, sign="<")
less_equal = elementwise(np.less_equal, sign="<=")
greater = elementwise(np.greater, sign=">")
greater_equal = elementwise(np.greater_equal, sign=">=")
isnan = elementwise(np.isnan)
isinf = elementwise(np.isinf)
isfinite = elementwise(np.isfinite)
logical_and = elementwise(np.logical_and)
logical_or = elementwise(np.logical_or)
logical_xor = elementwise(np.logical_xor)
logical_not = elementwise(np.logical_not)
bitwise_and = elementwise(np.bitwise_and, sign="&")
bitwise_or = elementwise(np.bitwise_or, sign="|")
bitwise_xor = elementwise(np.bitwise_xor)
invert = elementwise(np.invert)
right_shift = elementwise(np.right_shift)

where = elementwise(
    np.where,
    None,
    lambda g, out, condition, x, y: np.where(condition, g, 0.0),
    lambda g, out, condition, x, y: np.where(condition, 0.0, g),
    moves=(1, 2),
)


def _share(g: Array, out: Array, x: Array, other: Array) -> Array:
    """All of `g` where `x` was chosen, and half of it in a tie."""
    return times(np.where(x == other, 0.5 * g, g), (x == out) | np.isnan(x))


_CHOICE_RULES = (_share, lambda g, out, x, y: _share(g, out, y, x))

maximum = elementwise(np.maximum, *_CHOICE_RULES)
minimum = elementwise(np.minimum, *_CHOICE_RULES)
