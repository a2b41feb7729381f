"""Built-in functions as a textbook defines them, in place of the ops that they are made of."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..functional import functions
from ..inspection.steps import Operand, Step, call_step, calls_of
from ..numpy_api.table import reduced_axes
from ..ops import Array, Op, factors
from . import windows


def _variance(
    a: Array, axis: Any = None, ddof: float = 0, keepdims: Any = False, **_: Any
) -> Array:
    axes = reduced_axes(axis, a.ndim)
    squares = (a - np.mean(a, axes, keepdims=True)) ** 2
    return np.sum(squares, axes, keepdims=keepdims) / (math.prod(a.shape[i] for i in axes) - ddof)


def _gelu(x: Array, approximate: str) -> Array:
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def _det_rule(g: Array, out: Array, a: Array) -> Array:
    of_its_logarithm: Any = factors.log_abs_det.rules[0]
    return of_its_logarithm(g * out, factors.log_abs_det(a), a)


_DET = Op("det", np.linalg.det, (_det_rule,))

DEFINED: dict[Any, Callable[..., Array]] = {
    np.linalg.det: lambda a: _DET(a),
    np.var: _variance,
    np.std: lambda **options: np.sqrt(_variance(**options)),
    inspect.unwrap(functions.gelu): _gelu,
    **{function: functools.partial(windows.as_terms, function) for function in windows.FUNCTIONS},
}


def defined_step(node: Any) -> Step | None:
    """The call that `node` ends, if its function has a definition and took plain arrays."""
    for call in calls_of(node):
        if call.function in DEFINED and (step := call_step(node, call)).is_compound:
            given = [*step.args, *step.options.values()]
            found = sum(type(x) is Operand for x in given)
            if found == len(step.operands) and all(x is not ... for x in given):
                return step
    return None
