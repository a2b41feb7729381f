"""Reading what a hand-derived gradient function returned."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..autograd import as_tensor
from ..errors import ArgumentError
from ..ops import Array
from ..trees import flatten
from .arguments import Variable
from .outcomes import GradientError


def gradients_in(
    result: Any, variables: list[Variable], count: int, root: Any
) -> dict[Variable, Array]:
    """A flat gradient for each variable, but for those that `result` gives as None."""
    by_position = _by_position(result, variables, count)
    found = {}
    for variable in variables:
        part = _follow(by_position[variable.position], variable)
        if part is not None:
            found[variable] = _fitted(part, variable, root)
    if not found:
        raise ArgumentError("expected= returned None. It must return the gradient.")
    return found


def _by_position(result: Any, variables: list[Variable], count: int) -> dict[int | None, Any]:
    positions = list(dict.fromkeys(variable.position for variable in variables))
    length = len(result) if isinstance(result, tuple | list) else None
    if len(positions) == 1:  # so the gradient may stand alone
        first = variables[0]
        is_by_rows = first.shape[:1] == (length,) and np.ndim(result[0]) == len(first.shape) - 1
        is_wrapped = length in (1, count) and not first.path and not is_by_rows
        if not is_wrapped and not (length == count > 1 and any(part is None for part in result)):
            return {first.position: result}
    if length == len(positions):
        return dict(zip(positions, result, strict=True))
    if length == count and None not in positions:
        return dict(enumerate(result))
    got = f"{length} of them" if length is not None else f"one {type(result).__name__}"
    raise ArgumentError(
        f"expected= must return a tuple of {len(positions)} gradients, one for each argument that "
        f"is checked, but it returned {got}. Give None for an argument that has no formula."
    )


def _follow(part: Any, variable: Variable) -> Any:
    for key, index in variable.path:
        if part is None:
            break
        try:
            part = part[key if isinstance(part, Mapping) else index]
        except (LookupError, TypeError) as error:
            raise ArgumentError(
                f"expected= returned no gradient for {variable.name}. Nest the gradients as the "
                "argument is nested; for a Module, give a list, or a dict by parameter name."
            ) from error
    return part


def _fitted(part: Any, variable: Variable, root: Any) -> Array:
    gradient = as_tensor(flatten(part)[0] if len(variable.leaves) > 1 else part)._value
    if gradient.shape != variable.shape and not gradient.size == variable.point.size == 1:
        hint = "Look for a missing sum over a broadcast axis, or a missing reshape."
        if gradient.shape[::-1] == variable.shape:
            hint = "It is transposed."
        raise GradientError(
            f"The formula for {variable.name} gives shape {gradient.shape}, but a gradient has the "
            f"shape of its argument, {variable.shape}.\nHint: {hint}",
            argument=variable.name,
            root=root,
        )
    return gradient.astype(np.float64).ravel()
