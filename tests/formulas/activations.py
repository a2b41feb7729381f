"""Activations and their slopes."""

import numpy as np


def sigmoid(u):
    return 1 / (1 + np.exp(-u))


def sigmoid_slope(u):
    return sigmoid(u) * (1 - sigmoid(u))


def tanh_slope(u):
    return 1 - np.tanh(u) ** 2


def softmax(u):
    return np.exp(u) / np.exp(u).sum(-1, keepdims=True)


def softmax_gradient(u, g):
    """The gradient at `u`, given the gradient `g` at `softmax(u)`."""
    p = softmax(u)
    return p * (g - (g * p).sum(-1, keepdims=True))


def softmax_cross_entropy_gradient(u, t):
    """The gradient of `-Σ t log softmax(u)`, for rows `t` that sum to 1."""
    return softmax(u) - t
