"""The models that are timed, each written once against the functions that every side supplies."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass
class Workload:
    shapes: list  # of the parameters
    loss: Callable  # (F, parameters, x, y) -> one number; F is a side's set of functions
    batches: Callable  # (rng, steps) -> (xs, ys)
    steps: int
    optimizer: str | None = "adam"  # "momentum", or None for inference
    dtype: type = np.float32
    layers: tuple | None = None  # (widths, activation, output, loss), if it is a plain MLP

    def setup(self):
        """The same weights and batches for every side."""
        rng = np.random.default_rng(0)
        weights = [rng.uniform(-1, 1, s) / math.sqrt(max(math.prod(s[1:]), 4)) for s in self.shapes]
        data = [
            x.astype(self.dtype if x.dtype.kind == "f" else int)
            for x in self.batches(rng, self.steps)
        ]
        return [w.astype(self.dtype) for w in weights], *data


def _forward(F, p, x, activation):
    for weight, bias in zip(p[:-2:2], p[1:-2:2], strict=True):
        x = getattr(F, activation)(F.linear(x, weight, bias))
    return F.linear(x, p[-2], p[-1])


def _dense(*widths):
    return [s for n_in, n_out in itertools.pairwise(widths) for s in ((n_out, n_in), (n_out,))]


def mlp(widths, activation, loss, batches, steps, output=None, **options):
    def compute(F, p, x, y):
        out = _forward(F, p, x, activation)
        return getattr(F, loss)(getattr(F, output)(out) if output else out, y)

    return Workload(
        _dense(*widths),
        compute,
        batches,
        steps,
        layers=(widths, activation, output, loss),
        **options,
    )


def _xnor(rng, steps):
    rows = np.tile([[0.0, 0], [0, 1], [1, 0], [1, 1]], (steps // 4, 1))[:, None]
    return rows, np.eye(2)[(rows[..., 0] != rows[..., 1]).astype(int)]


def _moons(rng, steps):
    angle, side = rng.uniform(0, np.pi, (steps, 100)), rng.choice([-1.0, 1.0], (steps, 100))
    points = np.stack([side * (np.cos(angle) - 0.5), side * (np.sin(angle) - 0.25)], -1)
    return points + rng.normal(0, 0.1, points.shape), side[..., None]


def _digits(*shape):
    def batches(rng, steps):
        # Read straight from scikit-learn's copy: importing it would count against peak memory.
        from importlib.metadata import distribution

        table = np.loadtxt(
            distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz"),
            delimiter=",",
        )
        rows = rng.integers(0, len(table), (steps, 32))
        return (table[:, :-1] / 16).astype("f4").reshape(-1, *shape)[rows], table[rows, -1].astype(
            int
        )

    return batches


def _noise(shape, classes):
    return lambda rng, steps: (
        rng.standard_normal((steps, *shape), "f4"),
        rng.integers(0, classes, (steps, shape[0])),
    )


def _rnn(F, p, x, y):
    h = F.tanh(F.linear(x[:, 0], p[0], p[1]))
    for t in range(1, 30):
        h = F.tanh(F.linear(x[:, t], p[0], p[1]) + h @ p[2])
    return F.cross_entropy(F.linear(h, p[3], p[4]), y)


def _cnn(F, p, x, y):
    h = F.max_pool(F.relu(F.conv(F.relu(F.conv(x, p[0], p[1])), p[2], p[3])))
    return F.cross_entropy(F.linear(h.reshape(len(x), -1), p[4], p[5]), y)


def _attention(F, p, x, y):
    table, position, query, key, value, *rest = p
    h = table[x] + position
    scores = (h @ query) @ F.swap(h @ key) / math.sqrt(32) + F.causal_mask(16)
    h = h + F.softmax(scores) @ (h @ value)
    return F.cross_entropy(_forward(F, rest, h.reshape(-1, 32), "relu"), y.reshape(-1))


def _ode(F, p, t, y):
    def u(t):
        return _forward(F, p, t, "tanh")

    return F.mse(F.second_derivative(u, t) + u(t), y)


def _chain(F, p, x, y):
    h = p[0] * x
    for _ in range(4):
        h = F.tanh(h) * 1.5 + F.sigmoid(h * h) - 0.25 * h
    return (h * h).mean()


def _inference(F, p, x, y):
    return F.softmax(_forward(F, p, x, "relu")).max()  # one number to compare, which needs them all


def awkward(seed):
    """An MLP of widths and a batch size that nothing was tuned to."""
    rng = np.random.default_rng(seed)
    batch, *widths = (
        int(n) for n in (rng.integers(3, 60), *rng.integers(5, 100, 3), rng.integers(2, 20))
    )
    return mlp(widths, "tanh", "cross_entropy", _noise((batch, widths[0]), widths[-1]), 1000)


WORKLOADS = {
    "xnor": mlp(
        [2, 2, 2],
        "sigmoid",
        "mse",
        _xnor,
        40_000,
        "sigmoid",
        optimizer="momentum",
        dtype=np.float64,
    ),
    "moons": mlp([2, 16, 16, 1], "tanh", "mse", _moons, 5000),
    "digits": mlp([64, 64, 10], "relu", "cross_entropy", _digits(64), 5000),
    "wide": mlp([784, 256, 10], "relu", "cross_entropy", _noise((128, 784), 10), 200),
    "awkward": mlp([37, 51, 23, 7], "tanh", "cross_entropy", _noise((29, 37), 7), 2000),
    "rnn": Workload([(32, 8), (32,), (32, 32), (4, 32), (4,)], _rnn, _noise((16, 30, 8), 4), 500),
    "cnn": Workload(
        [(8, 1, 3, 3), (8,), (16, 8, 3, 3), (16,), (10, 256), (10,)], _cnn, _digits(1, 8, 8), 200
    ),
    "attention": Workload(
        [(28, 32), (16, 32), *[(32, 32)] * 3, *_dense(32, 64, 28)],
        _attention,
        lambda rng, steps: rng.integers(0, 28, (2, steps, 16, 16)),
        300,
    ),
    "ode": Workload(
        _dense(1, 32, 32, 1), _ode, lambda rng, steps: rng.uniform(0, 1, (2, steps, 64, 1)), 1000
    ),
    "chain": Workload([(1_000_000,)], _chain, _noise((1_000_000,), 1), 10, "momentum"),
    "inference": Workload(_dense(64, 64, 10), _inference, _digits(64), 5000, optimizer=None),
}


def workload(name):
    return (
        awkward(int(name.removeprefix("random"))) if name.startswith("random") else WORKLOADS[name]
    )
