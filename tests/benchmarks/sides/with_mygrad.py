from types import SimpleNamespace

import mygrad as mg
import numpy as np
from mygrad import nnet

from .updates import updater

mg.turn_memory_guarding_off()

F = SimpleNamespace(
    linear=lambda x, w, b: x @ w.T + b,
    tanh=mg.tanh,
    relu=nnet.relu,
    sigmoid=nnet.sigmoid,
    softmax=nnet.softmax,
    mse=lambda y, t: mg.mean((y - t) ** 2),
    cross_entropy=nnet.softmax_crossentropy,
    conv=lambda x, w, b: nnet.conv_nd(x, w, stride=1, padding=1) + b.reshape(-1, 1, 1),
    max_pool=lambda x: nnet.max_pool(x, (2, 2), 2),
    swap=lambda x: x.swapaxes(-1, -2),
    causal_mask=lambda n: np.triu(np.full((n, n), -1e9, np.float32), 1),
)


def eager(workload, weights):
    p = [mg.tensor(w) for w in weights]
    update = updater(workload.optimizer, [w.data for w in p])

    def step(x, y):
        loss = workload.loss(F, p, x, y)
        loss.backward()
        update([w.grad for w in p])
        return loss.data

    return (
        step if workload.optimizer else mg.no_autodiff(lambda x, y: workload.loss(F, p, x, y).data)
    )


convert = np.asarray
