"""Losses. Each is one op, because its steps would be unstable or slow apart."""

import numpy as np

from .activations import log_softmax, sigmoid, softmax, softplus
from .arithmetic import times
from .op import Array, declare, elementwise, is_extreme, is_quick, quiet, require
from .reductions import Axes, mean, restore_axes, total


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
    known_as="mse_loss",
)
huber = elementwise(
    _huber,
    lambda g, out, y, t, delta: times(g, _huber_slope(y - t, delta)),
    lambda g, out, y, t, delta: times(g, _huber_slope(t - y, delta)),
    composite=True,
)


def _mean_of_all(x: Array) -> Array:
    return mean(x, axis=tuple(range(x.ndim)), keepdims=False)


@quiet
def _mean_squared_error(y: Array, t: Array) -> Array:
    error = y - t
    out = (error * error).sum() / error.size
    if is_extreme(out) and error.size:  # a square may overflow where the mean does not
        return (error * (error / error.size)).sum()
    return out


mean_squared_error = declare(
    _mean_squared_error,
    lambda g, out, y, t: times(g * (2 / max(y.size, 1)), y - t),
    lambda g, out, y, t: times(g * (2 / max(y.size, 1)), t - y),
    composite=True,
    steps=lambda y, t: _mean_of_all(squared_error(y, t)),
    known_as="mse_loss",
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


def _label_steps(logits: Array, labels: Array) -> Array:
    rows = one_hot(labels, classes=logits.shape[1], dtype=logits.dtype)
    return _mean_of_all(cross_entropy(logits, rows, axis=(1,)))


def _odds(logits: Array, labels: Array) -> tuple[Array, Array, Array]:
    """Each wrong class's odds against the right one, their sums, and where the right ones are."""
    right = np.arange(0, logits.size, logits.shape[1]) + labels.astype(np.intp, copy=False)
    odds = np.subtract(logits, logits.take(right)[:, None], order="C")
    np.exp(odds, out=odds).put(right, odds.take(right) - 1)  # 0, unless its logit is not finite
    return odds, np.add.reduce(odds, 1), right


@quiet
def _label_cross_entropy(logits: Array, labels: Array) -> Array:
    """The mean loss of a matrix of logits, for a vector of integer labels."""
    if logits.size and np.maximum.reduce(labels.astype(np.uint64)) < logits.shape[1]:
        out = np.add.reduce(np.log1p(_odds(logits, labels)[1])) / len(labels)
        if not is_extreme(out):
            return out
    return _label_steps(logits, labels)


def _label_rule(g: Array, out: Array, logits: Array, labels: Array) -> Array:
    if is_quick() and logits.size:
        odds, sums, right = _odds(logits, labels)
        if not is_extreme(sums):
            odds.put(right, -sums)
            return np.multiply(odds, (g / len(labels) / (1 + sums))[:, None], out=odds)
    rows = one_hot(labels, classes=logits.shape[1], dtype=logits.dtype)
    return times(g / max(len(labels), 1), softmax(logits, axis=(1,)) - rows)


label_cross_entropy = declare(
    _label_cross_entropy, _label_rule, may_refuse=True, steps=_label_steps, known_as="cross_entropy"
)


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
    poles=(0,),
)
logit_cross_entropy = elementwise(
    _logit_cross_entropy,
    lambda g, out, z, t: times(g, sigmoid(z) - t),
    lambda g, out, z, t: times(g, -z),
    composite=True,
    known_as="binary_cross_entropy_with_logits",
)
sigmoid_cross_entropy = elementwise(
    _sigmoid_cross_entropy,
    None,
    lambda g, out, y, t, z: times(g, -z),
    lambda g, out, y, t, z: times(g, y - t),
    composite=True,
    known_as="binary_cross_entropy",
    bypassed_rule=lambda g, out, y, t, z: _probability_rule(g, out, y, t),
)
