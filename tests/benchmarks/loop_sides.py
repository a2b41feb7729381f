"""One side of one job of `loops`. Wherever it can be, a job is the same code for JAX and for us."""

import functools
import json
import sys
from types import SimpleNamespace

import numpy as np

from .layer_sides import LAYERS, layer_step
from .measure import SECONDS, timed

rng = np.random.default_rng(0)
XOR_X = np.array([[1, 0, 0], [1, 0, 1], [1, 1, 0], [1, 1, 1]], np.float32)
XOR_T = np.array([[0], [1], [1], [0]], np.float32)


def normal(*shape, scale=1.0):
    return (scale * rng.normal(size=shape)).astype(np.float32)


def library(side, job):
    if side == "ours":
        import tinygrad_xor as tx

        _ = tx.compile, tx.fit  # they load on first use
        return SimpleNamespace(**vars(tx), np=np, jit=tx.compile, put=lambda x: x)
    if side != "jax":
        return None
    import jax

    jax.config.update("jax_cpu_enable_async_dispatch", False)
    jax.config.update("jax_enable_x64", job.startswith(("rk4", "hessian", "gaussian")))
    jax.numpy.zeros(1).block_until_ready()
    names = {"scan": jax.lax.scan, "jacobian": jax.jacfwd, "put": jax.device_put, "np": jax.numpy}
    names |= {name: getattr(jax.nn, name) for name in ("sigmoid", "log_softmax", "softplus")}
    return SimpleNamespace(
        **{n: getattr(jax, n) for n in ("grad", "vmap", "hessian", "jit")}, **names
    )


def compiled(lib, function, *args):
    return functools.partial(lib.jit(function), *map(lib.put, args))


def _path(lib, steps, states):
    """Predators and prey: one species of each, or several."""

    def slope(y, p):
        prey, predators = (y[0], y[1]) if states == 2 else (y[: states // 2], y[states // 2 :])
        rates = [p[0] * prey - p[1] * prey * predators, p[2] * prey * predators - p[3] * predators]
        return (lib.np.stack if states == 2 else lib.np.concatenate)(rates)

    def path(p, start):
        def step(y, _, h=10 / steps):
            k1 = slope(y, p)
            k2 = slope(y + h / 2 * k1, p)
            k3 = slope(y + h / 2 * k2, p)
            y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + slope(y + h * k3, p))
            return y, y

        return lib.scan(step, start, length=steps)[1]

    return path, np.array([1.5, 1.0, 1.0, 3.0]), rng.uniform(1, 2, states)


def rk4_gradient(lib, steps, states):
    path, *args = _path(lib, steps, states)
    return compiled(lib, lib.grad(lambda p, start: ((path(p, start) - 1) ** 2).mean()), *args)


def rk4_jacobian(lib, steps, states):
    path, *args = _path(lib, steps, states)
    return compiled(lib, lib.jacobian(path), *args)


def lstm(lib, units, steps, batch, inputs=8):
    """The gradients of a loss on all the outputs."""
    weights = [normal(4 * units, *shape, scale=0.1) for shape in ([units], [inputs], [])]
    xs = normal(steps, batch, inputs)
    if lib is None:
        return _torch_lstm(weights, xs)

    def loss(weights, xs):
        recurrent, incoming, bias = weights

        def step(carry, x):
            i, f, g, o = lib.np.split(x @ incoming.T + carry[0] @ recurrent.T + bias, 4, axis=1)
            c = lib.sigmoid(f) * carry[1] + lib.sigmoid(i) * lib.np.tanh(g)
            h = lib.sigmoid(o) * lib.np.tanh(c)
            return (h, c), h

        zeros = np.zeros((batch, units), np.float32)
        return (lib.scan(step, (zeros, zeros), xs)[1] ** 2).mean()

    return compiled(lib, lib.grad(loss), weights, xs)


def _torch_lstm(weights, xs):
    import torch

    layer = torch.nn.LSTM(xs.shape[-1], weights[0].shape[1])
    own = [layer.weight_hh_l0, layer.weight_ih_l0, layer.bias_ih_l0]
    for parameter, values in zip([*own, layer.bias_hh_l0], [*weights, 0 * weights[2]], strict=True):
        parameter.data = torch.tensor(values)
    xs = torch.tensor(xs)
    return lambda: torch.autograd.grad((layer(xs)[0] ** 2).mean(), own)


def _seeds(members, width):
    return normal(members, 3, width), normal(members, width, 1)


def seeds_vmap(lib, members, width):
    """1,000 steps of gradient descent for each XOR network."""

    def loss(weights):
        y = lib.sigmoid(lib.sigmoid(XOR_X @ weights[0]) @ weights[1])
        return ((y - XOR_T) ** 2).mean()

    def step(weights, _):
        return tuple(w - g for w, g in zip(weights, lib.grad(loss)(weights), strict=True)), None

    train = lib.vmap(lambda weights: lib.scan(step, weights, length=1000)[0])
    return compiled(lib, train, _seeds(members, width))


def seeds_ensemble(lib, members, width):
    if not hasattr(lib, "nn"):
        return seeds_vmap(lib, members, width)
    models, starts = [], _seeds(members, width)
    for first, second in zip(*starts, strict=True):
        models.append(lib.nn.MLP([3, width, 1], lib.sigmoid, lib.sigmoid, bias=False, dtype="f4"))
        models[-1].load_state_dict({"0.weight": first.T, "2.weight": second.T})
    ensemble = lib.nn.Ensemble(models)
    start = ensemble.state_dict()

    def train():
        ensemble.load_state_dict(start)
        lib.fit(ensemble, lib.mse_loss, lib.optim.SGD(ensemble.parameters(), 1), XOR_X, XOR_T, 1000)
        return [p.numpy() for p in ensemble.parameters()]

    return train


def _classifier(lib, weights, x, target):
    w, b, v, c = weights
    return -(lib.log_softmax(lib.np.tanh(x @ w + b) @ v + c) * target).sum()


def per_example(lib, inputs, width, rows):
    shapes = (inputs, width), (width,), (width, 10), (10,)
    data = normal(rows, inputs), np.eye(10, dtype=np.float32)[rng.integers(10, size=rows)]
    gradients = lib.vmap(lib.grad(functools.partial(_classifier, lib)), (None, 0, 0))
    return compiled(lib, gradients, [normal(*shape, scale=0.1) for shape in shapes], *data)


def hessian(lib, count):
    """Of a network with 8 inputs, on 100 rows."""
    width, x, y = count // 10, rng.normal(size=(100, 8)), rng.normal(size=100)

    def loss(p):
        hidden = lib.np.tanh(x @ p[: 8 * width].reshape(8, width) + p[8 * width : 9 * width])
        return ((hidden @ p[9 * width :] - y) ** 2).mean()

    return compiled(lib, lib.hessian(loss), rng.normal(size=count) / 3)


def values(lib, width, rows):
    """100 epochs of micrograd's own network, with its Values or with ours."""
    import random

    import micrograd.nn

    x = rng.normal(size=(rows, 2))
    y = x[:, 0] * x[:, 1]
    if lib:
        micrograd.nn.Value = lib.Value

    def train():
        random.seed(0)
        model = micrograd.nn.MLP(2, [width, width, 1])
        parameters = model.parameters()
        if lib:
            lib.fit(model, lib.mse_loss, lib.optim.SGD(parameters, 0.002), x, y, 100)
        for _ in range(0 if lib else 100):
            loss = sum((model(row) - t) ** 2 for row, t in zip(x.tolist(), y, strict=True)) / rows
            model.zero_grad()
            loss.backward()
            for p in parameters:
                p.data -= 0.002 * p.grad
        return [np.array([p.data for p in parameters])]

    return train


def gaussian_process(lib, count):
    x, y = rng.uniform(-4, 4, count), rng.normal(size=count)
    solve = np.linalg.solve
    if lib.np is not np:
        from jax.scipy.linalg import solve_triangular

        solve = functools.partial(solve_triangular, lower=True)

    def surprise(logs, x, y):
        scales, gaps = lib.np.exp(logs), x[:, None] - x
        kernel = scales[1] * lib.np.exp(-((gaps / scales[0]) ** 2)) + scales[2] * np.eye(count)
        root = lib.np.linalg.cholesky(kernel)
        return (solve(root, y) ** 2).sum() / 2 + lib.np.log(lib.np.diag(root)).sum()

    return compiled(lib, lib.grad(surprise), np.zeros(3), x, y)


def main(side, job):
    name, sizes = job.split(":")
    sizes = list(map(int, sizes.split(",")))
    run = (
        layer_step(side, name, *sizes)
        if name in LAYERS
        else globals()[name](library(side, name), *sizes)
    )

    def call():
        results = run()
        return [
            np.asarray(x) for x in (results if isinstance(results, list | tuple) else [results])
        ]

    first, results = timed(call)
    print(json.dumps({"first": first, "check": [float(abs(x).sum()) for x in results]}), flush=True)
    count = 0 if first > 5 else max(int(SECONDS / timed(call)[0]), 1)  # a slow side runs once

    def one_round():
        for _ in range(count):
            call()

    for _ in sys.stdin:
        print(json.dumps({"step": timed(one_round)[0] / count if count else first}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
