"""A sigmoid network of any depth, one sample at a time, with `E = ½ Σ (y - t)²`.

Each weight matrix has shape (out, in + 1). Its column 0 is the bias, fed by a constant 1.
"""

import numpy as np

from .activations import sigmoid

XNOR_INPUTS = np.array([[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]])
XNOR_TARGETS = np.array([[1.0, 0.0], [0.0, 1.0], [0.0, 1.0], [1.0, 0.0]])  # equal: class 0


def forward(weights, x):
    """The input, and then the output of every layer."""
    z = [x]
    for W in weights:
        z.append(sigmoid(W @ np.append(1, z[-1])))
    return z


def error(weights, x, t):
    return 0.5 * np.sum((forward(weights, x)[-1] - t) ** 2)


def deltas(weights, x, t):
    """`∂E/∂u` for every layer, where `u` is what goes into its sigmoid."""
    _, *hidden, y = forward(weights, x)
    found = [(y - t) * y * (1 - y)]
    for above, z in zip(weights[:0:-1], hidden[::-1], strict=True):
        found.insert(0, (above[:, 1:].T @ found[0]) * z * (1 - z))
    return found


def gradients(weights, x, t):
    below = forward(weights, x)[:-1]
    return [np.outer(d, np.append(1, z)) for d, z in zip(deltas(weights, x, t), below, strict=True)]


def train(weights, xs, ts, rate, momentum):
    """The weights after one update for each row, and the error before each."""
    weights, errors = list(weights), []
    moves = [np.zeros_like(W) for W in weights]
    for x, t in zip(xs, ts, strict=True):
        errors.append(error(weights, x, t))
        for layer, gradient in enumerate(gradients(weights, x, t)):
            moves[layer] = momentum * moves[layer] - rate * gradient
            weights[layer] = weights[layer] + moves[layer]
    return weights, errors
