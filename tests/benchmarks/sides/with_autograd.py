from types import SimpleNamespace

import autograd
import autograd.numpy as np
from autograd.tracer import getval

from .updates import updater


def _softmax_parts(x):
    shifted = x - getval(x).max(-1, keepdims=True)
    return shifted, np.exp(shifted)


def _softmax(x):
    weights = _softmax_parts(x)[1]
    return weights / weights.sum(-1, keepdims=True)


def _cross_entropy(logits, labels):
    shifted, weights = _softmax_parts(logits)
    return np.mean(np.log(weights.sum(1)) - shifted[np.arange(len(labels)), labels])


F = SimpleNamespace(
    linear=lambda x, w, b: np.dot(x, w.T) + b,
    tanh=np.tanh,
    relu=lambda x: np.maximum(x, 0),
    sigmoid=lambda x: 1 / (1 + np.exp(-x)),
    softmax=_softmax,
    mse=lambda y, t: np.mean((y - t) ** 2),
    cross_entropy=_cross_entropy,
    swap=lambda x: np.swapaxes(x, -1, -2),
    causal_mask=lambda n: np.triu(np.full((n, n), -1e9, np.float32), 1),
    second_derivative=lambda u, t: autograd.elementwise_grad(autograd.elementwise_grad(u))(t),
)


def eager(workload, weights):
    both = autograd.value_and_grad(lambda p, x, y: workload.loss(F, list(p), x, y))
    update = updater(workload.optimizer, weights)

    def step(x, y):
        loss, gradients = both(weights, x, y)
        update(gradients)
        return loss

    return step if workload.optimizer else lambda x, y: workload.loss(F, weights, x, y)


convert = np.asarray
