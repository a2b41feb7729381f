"""The ufuncs of `scipy.special` that work on Tensors. They go by name, as SciPy is optional."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..ops import OPS, Array, activations, special
from ..ops.arithmetic import absorbing_multiply
from ..ops.op import quiet
from .table import SCIPY, real


@quiet
def _logit(p: Array) -> Array:
    is_middling = abs(p - 0.5) < 0.25  # where the two logarithms would cancel
    middle = np.where(is_middling, 2 * p - 1, 0)
    return np.where(is_middling, np.log1p(middle) - np.log1p(-middle), np.log(p) - np.log1p(-p))


def _times_log(log: Callable[[Array], Array]) -> Callable[[Array, Array], Array]:
    def function(x: Array, y: Array) -> Array:
        logarithm = log(y) if hasattr(y, "__apply_op__") else _plain(log(y), y)
        return np.where(np.isnan(y), np.nan, absorbing_multiply(x, logarithm))

    return quiet(function)


def _plain(result: Array, given: Any) -> Array:
    """A Python number stays one, and so adopts the dtype of what it meets."""
    return float(result) if type(given) in (int, float) else result


def _of_floats(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    return lambda x: function(real(x) if hasattr(type(x), "dtype") else x)


_OF_ONE: dict[str, Any] = {
    "expit": activations.sigmoid,
    "log_expit": lambda x: -activations.softplus(-x),
    "logit": _logit,
    "erf": activations.erf,
    "erfc": lambda x: 2 * activations.normal_cdf(-math.sqrt(2) * x),
    "ndtr": activations.normal_cdf,
}

SCIPY.update(
    {op.in_scipy: op for op in OPS.values() if op.in_scipy and op not in special.WITH_ORDER}
)
SCIPY.update({name: _of_floats(function) for name, function in _OF_ONE.items()})
SCIPY.update(xlogy=_times_log(np.log), xlog1py=_times_log(np.log1p))
