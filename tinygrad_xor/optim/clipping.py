"""Keeping gradients from growing too large."""

from typing import Any

import numpy as np

from ..autograd import Tensor, Value, as_tensor, no_grad
from ..autograd.mode import is_tracing
from ..errors import ArgumentError
from ..functional.state import has_grad
from .optimizer import distinct_leaves


def _with_gradients(params: Any, limit: Any) -> list[Any]:
    if not isinstance(limit, Tensor) and not limit >= 0:
        raise ArgumentError(f"The limit must be 0 or more, not {limit}.")
    return [leaf for leaf in distinct_leaves(params) if has_grad(leaf)]


def _set_grad(leaf: Any, gradient: Tensor) -> None:
    leaf.grad = gradient.item() if isinstance(leaf, Value) and not is_tracing() else gradient


@no_grad()
def clip_grad_norm(params: Any, max_norm: float, norm_type: float = 2.0) -> Tensor:
    """Scale the gradients down until their joint norm is at most `max_norm`. Returns the old norm.

    >>> w = tx.nn.Parameter([0.0, 0.0])
    >>> (w * [3, 4]).sum().backward()
    >>> tx.optim.clip_grad_norm([w], 1.0), w.grad.numpy().round(4)
    (Tensor(5.), array([0.6, 0.8]))
    """
    leaves = _with_gradients(params, max_norm)
    if not leaves:
        return Tensor(0.0)
    norms = [np.linalg.norm(as_tensor(leaf.grad).ravel(), norm_type) for leaf in leaves]
    norm: Any = np.linalg.norm(np.stack(norms), norm_type)
    scale = np.minimum(max_norm / (norm + 1e-6), 1)
    for leaf in leaves:
        _set_grad(leaf, leaf.grad * scale)
    return norm


@no_grad()
def clip_grad_value(params: Any, clip_value: float) -> None:
    """Hold every entry of the gradients within `±clip_value`.

    >>> w = tx.nn.Parameter([0.0, 0.0])
    >>> (w * [0.5, -4]).sum().backward()
    >>> tx.optim.clip_grad_value([w], 1.0)
    >>> w.grad
    Tensor([ 0.5, -1. ])
    """
    for leaf in _with_gradients(params, clip_value):
        _set_grad(leaf, as_tensor(leaf.grad).clip(-clip_value, clip_value))
