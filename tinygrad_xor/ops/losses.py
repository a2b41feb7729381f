"""Losses before any averaging. Each is one op, because its steps would be unstable apart."""

import numpy as np

from .activations import log_softmax, sigmoid, softmax, softplus
from .arithmetic import times
from .op import Array, declare, elementwise, quiet, require
from .reductions import Axes, restore_axes, total


def _squared_error(y: Array, t: Array) -> Array:
    return np.square(y - t)


def _huber(y: Array, t: Array, *, delta: float) -> Array:
    error = np.abs(y - t)
    quadratic = np.minimum(error, delta)
    return quadratic * (error - 0.5 * quadratic)


def _huber_slope(error: Array, delta: float) -> Array:
    return np.minimum(np.maximum(error, -delta), delta)


squared_error = elementwise(
    _squared_error,
    lambda g, out, y, t: times(g, 2 * (y - t)),
    lambda g, out, y, t: times(g, 2 * (t - y)),
    composite=True,
)
huber = elementwise(
    _huber,
    lambda g, out, y, t, delta: times(g, _huber_slope(y - t, delta)),
    lambda g, out, y, t, delta: times(g, _huber_slope(t - y, delta)),
    composite=True,
)


def _one_hot(labels: Array, *, classes: int, dtype: np.dtype) -> Array:
    is_valid = (labels >= 0) & (labels < classes)
    is_valid = is_valid & (labels == np.floor(labels)) if labels.dtype.kind == "f" else is_valid
    message = f"Class label {{}} is not valid: with {classes} classes, use 0 to {classes - 1}."
    require(is_valid, labels, message=message)
    return (labels[..., None] == np.arange(classes)).astype(dtype)


@quiet
def _cross_entropy(logits: Array, t: Array, *, axis: Axes) -> Array:
    return -total(times(t, log_softmax(logits, axis=axis)), axis=axis, keepdims=False)


def _logits_rule(g: Array, out: Array, logits: Array, t: Array, axis: Axes) -> Array:
    expected = softmax(logits, axis=axis) * total(t, axis=axis, keepdims=True)
    return times(restore_axes(g, t, axis), expected - t)


def _target_rule(g: Array, out: Array, logits: Array, t: Array, axis: Axes) -> Array:
    return times(restore_axes(g, t, axis), -log_softmax(logits, axis=axis))


one_hot = declare(_one_hot, composite=True, may_refuse=True)
cross_entropy = declare(_cross_entropy, _logits_rule, _target_rule, composite=True)


@quiet
def _binary_cross_entropy(y: Array, t: Array) -> Array:
    return 0 - times(t, np.log(y)) - times(1 - t, np.log1p(-y))


@quiet
def _logit_cross_entropy(z: Array, t: Array) -> Array:
    return times(t, softplus(-z)) + times(1 - t, softplus(z))


def _sigmoid_cross_entropy(y: Array, t: Array, z: Array) -> Array:
    """For `y = sigmoid(z)`, which may have rounded to 0 or 1 where `z` still knows better."""
    return logit_cross_entropy(z, t)


def _probability_rule(g: Array, out: Array, y: Array, t: Array) -> Array:
    return times(g, times(1 - t, 1 / (1 - y)) - times(t, 1 / y))


binary_cross_entropy = elementwise(
    _binary_cross_entropy,
    _probability_rule,
    lambda g, out, y, t: times(g, np.log1p(-y) - np.log(y)),
    composite=True,
)
logit_cross_entropy = elementwise(
    _logit_cross_entropy,
    lambda g, out, z, t: times(g, sigmoid(z) - t),
    lambda g, out, z, t: times(g, -z),
    composite=True,
)
sigmoid_cross_entropy = elementwise(
    _sigmoid_cross_entropy,
    None,
    lambda g, out, y, t, z: times(g, -z),
    lambda g, out, y, t, z: times(g, y - t),
    composite=True,
    bypassed_rule=lambda g, out, y, t, z: _probability_rule(g, out, y, t),
)
