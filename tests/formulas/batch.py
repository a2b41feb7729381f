"""Two layers on a whole batch: `H = σ(XV)` and `Y = σ(HW)`. Losses are sums, not means."""

import numpy as np

from .activations import sigmoid

XOR_INPUTS = np.array([[1.0, 0.0, 0.0], [1.0, 0.0, 1.0], [1.0, 1.0, 0.0], [1.0, 1.0, 1.0]])
XOR_TARGETS = np.array([[0.0], [1.0], [1.0], [0.0]])
VARIANTS = ("cross-entropy", "squared error", "linear")


def forward(variant, V, W, X):
    if variant == "linear":
        return X @ V, X @ V @ W
    H = sigmoid(X @ V)
    return H, sigmoid(H @ W)


def loss(variant, V, W, X, T):
    _, Y = forward(variant, V, W, X)
    if variant == "cross-entropy":
        return -np.sum(T * np.log(Y) + (1 - T) * np.log(1 - Y))
    return 0.5 * np.sum((Y - T) ** 2)


def deltas(variant, V, W, X, T):
    """`D1 = ∂L/∂(XV)` and `D2 = ∂L/∂(HW)`."""
    H, Y = forward(variant, V, W, X)
    D2 = (Y - T) * Y * (1 - Y) if variant == "squared error" else Y - T
    D1 = D2 @ W.T if variant == "linear" else (D2 @ W.T) * H * (1 - H)
    return D1, D2


def gradients(variant, V, W, X, T):
    H, _ = forward(variant, V, W, X)
    D1, D2 = deltas(variant, V, W, X, T)
    return X.T @ D1, H.T @ D2


def train(variant, V, W, X, T, rate, steps):
    """The weights after plain gradient descent, and the loss before each step."""
    losses = []
    for _ in range(steps):
        losses.append(loss(variant, V, W, X, T))
        dV, dW = gradients(variant, V, W, X, T)
        V, W = V - rate * dV, W - rate * dW
    return [V, W], losses
