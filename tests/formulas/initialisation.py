"""How a layer of independent, zero-mean weights scales variance, and Glorot's compromise."""

import numpy as np


def forward_gain(n_in, variance):
    return n_in * variance


def backward_gain(n_out, variance):
    return n_out * variance


def xavier_variance(n_in, n_out):
    return 2 / (n_in + n_out)


def xavier_bound(n_in, n_out):
    return np.sqrt(6 / (n_in + n_out))
