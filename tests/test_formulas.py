"""Automatic gradients, and whole training runs, against backpropagation derived by hand."""

import functools
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import tinygrad_xor as tx
from tests.formulas import activations, batch, initialisation, per_sample

close = functools.partial(np.testing.assert_allclose, rtol=1e-10, atol=1e-12)
widths = st.integers(1, 4)
fewer = settings(max_examples=settings().max_examples // 3)  # each example may be compiled
engines = pytest.mark.parametrize("engine", ["Value", "Tensor", "numpy", "native"])
variants = pytest.mark.parametrize("variant", batch.VARIANTS)


def numbers(*shape, low=-1.5, high=1.5):
    return arrays(float, shape, elements=st.floats(low, high), fill=st.nothing())


@st.composite
def deep_problems(draw):
    sizes, rows = draw(st.lists(widths, min_size=2, max_size=5)), draw(widths)
    weights = [draw(numbers(n_out, n_in + 1)) for n_in, n_out in itertools.pairwise(sizes)]
    return weights, draw(numbers(rows, sizes[0])), draw(numbers(rows, sizes[-1], low=0, high=1))


@st.composite
def batch_problems(draw):
    rows, n_in, hidden, n_out = (draw(widths) for _ in range(4))
    weights = [draw(numbers(n_in, hidden)), draw(numbers(hidden, n_out))]
    return weights, draw(numbers(rows, n_in)), draw(numbers(rows, n_out, low=0, high=1))


def deep_error(weights, x, t, sums=None):
    z = x
    for W in weights:
        u = W[:, 1:] @ z + W[:, 0]
        if sums is not None:
            sums.append(u.retain_grad() if isinstance(u, tx.Tensor) else u)
        z = 1 / (1 + np.exp(-u))
    return 0.5 * np.sum((z - t) ** 2)


def batch_loss(variant, weights, X, T):
    V, W = weights
    if variant == "linear":
        return 0.5 * np.sum((X @ V @ W - T) ** 2)
    Y = tx.sigmoid(np.dot(tx.sigmoid(np.dot(X, V)), W))
    if variant == "cross-entropy":
        return tx.binary_cross_entropy(Y, T, reduction="sum")
    return 0.5 * tx.mse_loss(Y, T, reduction="sum")


def leaves(engine, start):
    """Weights as Tensors, or as object arrays of Values."""
    make = np.vectorize(tx.Value, [object]) if engine == "Value" else tx.nn.Parameter
    return [make(W) for W in start]


def read(x, attribute):
    if isinstance(x, tx.Tensor):
        return getattr(x, attribute).numpy()
    return np.vectorize(lambda value: getattr(value, attribute), [float])(x)


def train(engine, loss_fn, start, xs, ts, rate, momentum=0.0):
    """The weights after a step on each of `xs`, and the loss before each."""
    weights = leaves(engine, start)
    flat = [value for W in weights for value in W.flat] if engine == "Value" else weights
    optimizer = tx.optim.SGD(flat, rate, momentum)

    def step(x, t):
        optimizer.zero_grad()
        loss = loss_fn(weights, x, t)
        loss.backward()
        optimizer.step()
        return loss

    if engine in ("Value", "Tensor"):
        return weights, [step(x, t).item() for x, t in zip(xs, ts, strict=True)]
    return weights, tx.compile(step, backend=engine).scan(np.array(xs), np.array(ts)).numpy()


def assert_all_close(found, attribute, expected):
    for x, wanted in zip(found, expected, strict=True):
        close(read(x, attribute), wanted)


@engines
@fewer
@given(deep_problems())
def test_per_sample_gradients(engine, problem):
    start, xs, ts = problem
    weights, errors = train(engine, deep_error, start, xs, ts, rate=0)
    close(errors, [per_sample.error(start, x, t) for x, t in zip(xs, ts, strict=True)])
    assert_all_close(weights, "grad", per_sample.gradients(start, xs[-1], ts[-1]))


@pytest.mark.parametrize("engine", ["Value", "Tensor"])
@fewer
@given(deep_problems())
def test_per_sample_deltas(engine, problem):
    (start, (x, *_), (t, *_)), sums = problem, []
    deep_error(leaves(engine, start), x, t, sums).backward()
    assert_all_close(sums, "grad", per_sample.deltas(start, x, t))


@engines
@fewer
@given(deep_problems(), st.floats(0.01, 0.5), st.floats(0, 0.9))
def test_per_sample_trajectories(engine, problem, rate, momentum):
    start, xs, ts = problem
    xs, ts = np.tile(xs, (4, 1)), np.tile(ts, (4, 1))
    weights, errors = train(engine, deep_error, start, xs, ts, rate, momentum)
    expected, expected_errors = per_sample.train(start, xs, ts, rate, momentum)
    close(errors, expected_errors)
    assert_all_close(weights, "data", expected)


@engines
@variants
@fewer
@given(batch_problems())
def test_batch_gradients(engine, variant, problem):
    start, X, T = problem
    weights, losses = train(engine, functools.partial(batch_loss, variant), start, [X], [T], rate=0)
    close(losses, [batch.loss(variant, *start, X, T)])
    assert_all_close(weights, "grad", batch.gradients(variant, *start, X, T))


@engines
def test_xnor_trajectory(engine):
    start = list(np.random.default_rng(0).uniform(0, 1, (2, 2, 3)))
    xs, ts = np.tile(per_sample.XNOR_INPUTS, (50, 1)), np.tile(per_sample.XNOR_TARGETS, (50, 1))
    weights, errors = train(engine, deep_error, start, xs, ts, rate=0.1, momentum=0.9)
    expected, expected_errors = per_sample.train(start, xs, ts, rate=0.1, momentum=0.9)
    close(errors, expected_errors)
    assert_all_close(weights, "data", expected)


@engines
@variants
def test_xor_trajectories(engine, variant):
    rng, steps = np.random.default_rng(0), 30 if engine == "Value" else 300
    start = [rng.uniform(-1, 1, (3, 4)), rng.uniform(-1, 1, (4, 1))]
    X, T, loss_fn = batch.XOR_INPUTS, batch.XOR_TARGETS, functools.partial(batch_loss, variant)
    weights, losses = train(engine, loss_fn, start, [X] * steps, [T] * steps, rate=0.11)
    expected, expected_losses = batch.train(variant, *start, X, T, rate=0.11, steps=steps)
    close(losses, expected_losses)
    assert_all_close(weights, "data", expected)


@given(numbers(2, 3, low=-8, high=8), numbers(2, 3))
def test_activation_gradients(u, g):
    def pulled(function):
        return tx.vjp(function, u)[1](g)[0]

    close(pulled(tx.sigmoid), g * activations.sigmoid_slope(u))
    close(pulled(tx.tanh), g * activations.tanh_slope(u))
    close(pulled(tx.softmax), activations.softmax_gradient(u, g))
    t = activations.softmax(g)
    found = tx.grad(tx.cross_entropy)(u, t, reduction="sum")
    close(found, activations.softmax_cross_entropy_gradient(u, t))


@pytest.mark.parametrize("fill", [tx.nn.init.xavier_uniform_, tx.nn.init.xavier_normal_])
def test_xavier_scales_variance_as_derived(fill):
    n_in, n_out = 300, 100
    W = fill(tx.nn.Parameter(np.zeros((n_out, n_in))))
    variance = initialisation.xavier_variance(n_in, n_out)
    y, pull_back = tx.vjp(lambda x: tx.linear(x, W.detach()), tx.randn(200, n_in).numpy())
    (dx,) = pull_back(tx.randn(200, n_out).numpy())
    assert W.numpy().var() == pytest.approx(variance, rel=0.05)
    assert y.var() == pytest.approx(initialisation.forward_gain(n_in, variance), rel=0.05)
    assert dx.var() == pytest.approx(initialisation.backward_gain(n_out, variance), rel=0.05)


def test_xavier_uniform_fills_its_bounds():
    W = tx.nn.init.xavier_uniform_(tx.Tensor(np.zeros((100, 300))))
    assert 0.999 < abs(W).max().item() / initialisation.xavier_bound(300, 100) <= 1
