"""In-place NumPy updates, for the peers that come without optimizers."""

import numpy as np


def updater(kind, weights):
    first, second, count = [0 * w for w in weights], [0 * w for w in weights], 0

    def update(gradients):
        nonlocal count
        count += 1
        for w, g, m, v in zip(weights, gradients, first, second, strict=True):
            m *= 0.9
            if kind == "momentum":
                m += g
                w -= 0.1 * m
                continue
            m += 0.1 * g
            v *= 0.999
            v += 0.001 * g * g
            root = (1 - 0.999**count) ** 0.5
            w -= 1e-3 * root / (1 - 0.9**count) * m / (np.sqrt(v) + 1e-8 * root)

    return update
