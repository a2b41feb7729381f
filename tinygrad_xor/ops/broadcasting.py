"""Undoing broadcasting: what was copied on the way forward is summed on the way back."""

import math

import numpy as np

from ..errors import ShapeError
from .op import Array, Shape
from .reductions import total


def unbroadcast(part: Array, shape: Shape, op_name: str) -> Array:
    """A gradient, summed or spread to the `shape` of the argument that it belongs to."""
    extra = part.ndim - len(shape)
    if extra > 0:
        add_up = total.forward if type(part) is np.ndarray else total
        part = add_up(part, axis=tuple(range(extra)), keepdims=False)
        if part.shape == shape:
            return part
    if 1 in shape:
        spread = tuple([i for i, n in enumerate(part.shape) if n != 1 == shape[i - part.ndim]])
        part = total(part, axis=spread, keepdims=True) if spread else part
        if part.shape == shape:
            return part
    try:
        if hasattr(part, "__apply_op__") or math.prod(shape) >= 10_000:
            return np.broadcast_to(part, shape)
        whole = np.empty(shape, part.dtype)  # which is quicker to make than a view
        whole[...] = part
    except ValueError as error:
        raise ShapeError(
            f"The rule of {op_name} gave a gradient of shape {part.shape} for an argument of shape "
            f"{shape}. Is a transpose or a reshape missing?"
        ) from error
    return whole
