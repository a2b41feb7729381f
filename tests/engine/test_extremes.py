"""Overflow, underflow, zeros, kinks and ties: the same answers from every way of running."""

import math
from decimal import Decimal, localcontext

import numpy as np
import pytest
import scipy.special

import tinygrad_xor as tx
from tinygrad_xor.ops import OPS

inf, nan, ln2 = math.inf, math.nan, math.log(2)
WAYS = ["Value", "Tensor", "numpy", "native"]


def run(way, fn, x):
    """`fn(x)`, and the gradient of its sum."""
    if way == "Value":
        values = np.vectorize(tx.Value, [object])(x)
        out = np.array(fn(values[()]), object)
        sum(out.flat).backward()
        return out.astype(float), np.vectorize(lambda value: value.grad)(values)
    leaf = tx.nn.Parameter(np.full(np.shape(x), 0.5))

    def step():
        leaf.grad = None
        out = fn(leaf)
        out.sum().backward()
        return out

    if way != "Tensor":  # traced on harmless numbers, and then run on the hard ones
        step = tx.compile(step, backend=way)
        step()
    leaf.data = x
    return step().numpy(), leaf.grad.numpy()


def bce(t):
    return lambda z: tx.binary_cross_entropy(tx.sigmoid(z), t, "none")


def logits(t, **options):
    return lambda z: tx.binary_cross_entropy_with_logits(z, t, "none", **options)


FAR = [-inf, -1e300, -800, 0, 800, 1e300, inf]
RAMP = [0, 0, 0, 0, 800, 1e300, inf]

# name: (function, input, value, gradient). No warning may be given on the way.
STABLE = {
    "sigmoid": (tx.sigmoid, FAR, [0, 0, 0, 0.5, 1, 1, 1], [0, 0, 0, 0.25, 0, 0, 0]),
    "sigmoid's tail": (tx.sigmoid, -700, math.exp(-700), math.exp(-700)),
    "tanh": (tx.tanh, FAR, [-1, -1, -1, 0, 1, 1, 1], [0, 0, 0, 1, 0, 0, 0]),
    "relu": (tx.relu, FAR, RAMP, [0, 0, 0, 0, 1, 1, 1]),
    "relu of NaN": (tx.relu, [-2, nan, 3], [0, nan, 3], [0, 0, 1]),
    "leaky_relu": (lambda x: tx.leaky_relu(x, 0.5), [-inf, 0, 1], [-inf, 0, 1], [0.5, 0.5, 1]),
    "flat leaky_relu": (lambda x: tx.leaky_relu(x, 0), FAR, RAMP, [0, 0, 0, 0, 1, 1, 1]),
    "gelu": (tx.gelu, FAR, RAMP, [0, 0, 0, 0.5, 1, 1, 1]),
    "tanh gelu": (lambda x: tx.gelu(x, "tanh"), FAR, RAMP, [0, 0, 0, 0.5, 1, 1, 1]),
    "softplus": (tx.softplus, FAR, [0, 0, 0, ln2, 800, 1e300, inf], [0, 0, 0, 0.5, 1, 1, 1]),
    "softmax": (lambda x: tx.softmax(x)[0], [1000, 1000, -1000], 0.5, [0.25, -0.25, 0]),
    "masked softmax": (lambda x: tx.softmax(x)[0], [1, 1, -inf], 0.5, [0.25, -0.25, 0]),
    "softmax of infinity": (tx.softmax, [inf, 0], [1, 0], [0, 0]),
    "log_softmax": (lambda x: tx.log_softmax(x)[1], [1e300, 0, -inf], -1e300, [-1, 1, 0]),
    "logsumexp": (tx.logsumexp, [1e300, 1e300, -inf], 1e300, [0.5, 0.5, 0]),
    "logsumexp of infinity": (tx.logsumexp, [inf, 0], inf, [1, 0]),
    "logaddexp": (lambda x: np.logaddexp(x[0], x[1]), [-inf, -inf], -inf, [0.5, 0.5]),
    "bce": (bce([1, 0, 1, 0]), [-60, 60, -1e300, -inf], [60, 60, 1e300, 0], [-1, 1, -1, 0]),
    "bce of certainty": (lambda y: tx.binary_cross_entropy(y, [0, 1], "sum"), [0, 1], 0, [1, -1]),
    "logits": (logits([1, 1, 0, 1]), [0, -800, 800, inf], [ln2, 800, 800, 0], [-0.5, -1, 1, 0]),
    "pos_weight": (logits([1, 1, 0], pos_weight=2), [0, inf, -inf], [2 * ln2, 0, 0], [-1, 0, 0]),
    "cross_entropy": (lambda x: tx.cross_entropy(x, 1), [1e300, 0, -inf], 1e300, [1, -1, 0]),
    "nll_loss": (lambda x: tx.nll_loss(x, 0), [-2, -inf], 2, [-1, 0]),
    "huber": (lambda x: tx.huber_loss(x, [0, 0], "none"), [1e300, -inf], [1e300, inf], [1, -1]),
    "l1_loss": (lambda x: tx.l1_loss(x, [1, 1], "sum"), [1, 1e300], 1e300, [0, 1]),
    "hypot": (lambda x: np.hypot(x[0], x[1]), [3e300, 4e300], 5e300, [0.6, 0.8]),
    "hypot at 0": (lambda x: np.hypot(x[0], x[1]), [0, 0], 0, [0, 0]),
    "arctan2": (lambda x: np.arctan2(x[0], x[1]), [1e200, 1e200], math.pi / 4, [5e-201, -5e-201]),
    "quotient": (lambda x: x[0] / x[1], [1e-200, 1e-200], 1, [1e200, -1e200]),
    "powers at 0": (lambda x: x**0 + x**1 + x**2, 0, 1, 1),
    "power of 0": (lambda p: 0**p, 3, 0, 0),
    "negative base": (lambda x: x**2.0, -3, 9, -6),
    "sqrt at 0": (np.sqrt, 0, 0, inf),
    "unused sqrt at 0": (lambda x: np.sqrt(x)[1], [0, 4], 2, [0, 0.25]),
    "abs": (abs, [-1, 0, 1], [1, 0, 1], [-1, 0, 1]),
    "maximum of itself": (lambda x: np.maximum(x, x), 2, 2, 1),
    "clip": (lambda x: np.clip(x, 0, 1), -inf, 0, 0),
}  # fmt: skip

# NumPy runs these itself on an object array of Values, so they are for Tensors alone.
STABLE_ON_TENSORS = {
    "where": (lambda x: np.where(x > 1, np.sqrt(x), 2 * x), [0, 9], [0, 3], [2, 1 / 6]),
    "max": (np.max, [7, 2, 7], 7, [0.5, 0, 0.5]),
    "min": (np.min, [-inf, 2, -inf], -inf, [0.5, 0, 0.5]),
    "mean": (np.mean, [1.5e308, 1.5e308], 1.5e308, [0.5, 0.5]),
    "var": (np.var, [1e9 + 1, 1e9 - 1], 1, [1, -1]),
    "std": (np.std, [1.5e308, -1.5e308], 1.5e308, [0.5, -0.5]),
    "std of a constant": (np.std, [3, 3], 0, [0, 0]),
    "large norm": (np.linalg.norm, [3e300, 4e300], 5e300, [0.6, 0.8]),
    "small norm": (np.linalg.norm, [3e-300, 4e-300], 5e-300, [0.6, 0.8]),
    "norm at 0": (np.linalg.norm, [0, 0], 0, [0, 0]),
    "3-norm at 0": (lambda x: np.linalg.norm(x, 3), [0, 0], 0, [0, 0]),
    "prod": (np.prod, [2, 0, 3], 0, [0, 6, 0]),
    "prod in order": (lambda x: np.prod(x * [1e200, 1e-200, 1e200, 1e-200]), [1] * 4, 1, [1] * 4),
    "prod of two zeros": (np.prod, [0, 0, 3], 0, [0, 0, 0]),
    "unused row": (lambda w: (np.array([[1, 2], [inf, 1]]) @ w)[0], [1, 1], 3, [1, 2]),
    "unused sample": (lambda w: tx.linear([[1, 2], [nan, 1]], w)[0], [[1, 1]], [3], [[1, 2]]),
    "layer norm": (tx.nn.LayerNorm(2, elementwise_affine=False), [1e300, -1e300], [1, -1], [0, 0]),
    "pool": (tx.nn.MaxPool2d(2), [[[1, 1], [-inf, 0]]], [[[1]]], [[[0.5, 0.5], [0, 0]]]),
    "broadcast": (lambda a: (a * [10, 20, 30]).sum(), [[1], [2]], 180, [[60], [60]]),
    "row sums": (lambda x: x.sum(axis=1) * [1, 10], [[1, 2], [3, 4]], [3, 70], [[1, 1], [10, 10]]),
    "matrix": (lambda A: A @ [5, 6] * [1, 10], [[1, 2], [3, 4]], [17, 390], [[5, 6], [50, 60]]),
    "vector": (lambda v: [[1, 2], [3, 4]] @ v * [1, 10], [5, 6], [17, 390], [31, 42]),
    "repeated index": (lambda x: x[[2, 0, 2]] @ [1, 10, 100], [1, 2, 3], 313, [10, 0, 101]),
}  # fmt: skip


@pytest.mark.parametrize(
    ("name", "way"),
    [(name, way) for name in STABLE for way in WAYS]
    + [(name, way) for name in STABLE_ON_TENSORS for way in WAYS[1:]],
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_hard_numbers(name, way):
    fn, x, value, gradient = (STABLE | STABLE_ON_TENSORS)[name]
    found = run(way, fn, np.array(x, float))
    np.testing.assert_allclose(found[0], value, rtol=1e-13)
    np.testing.assert_allclose(found[1], gradient, rtol=1e-13)


SLOPES = {
    np.exp: Decimal.exp,
    np.expm1: Decimal.exp,
    np.exp2: lambda x: 2**x * Decimal(2).ln(),
    np.log: lambda x: 1 / x,
    np.log1p: lambda x: 1 / (1 + x),
    np.log2: lambda x: 1 / x / Decimal(2).ln(),
    np.log10: lambda x: 1 / x / Decimal(10).ln(),
    np.sqrt: lambda x: 1 / x.sqrt() / 2,
    np.square: lambda x: 2 * x,
    np.reciprocal: lambda x: -1 / x**2,
    np.sinh: lambda x: (x.exp() + (-x).exp()) / 2,
    np.arctan: lambda x: 1 / (1 + x**2),
    np.arcsin: lambda x: 1 / (1 - x**2).sqrt(),
    np.arccos: lambda x: -1 / (1 - x**2).sqrt(),
    np.arcsinh: lambda x: 1 / (1 + x**2).sqrt(),
    np.arccosh: lambda x: 1 / (x**2 - 1).sqrt(),
    np.arctanh: lambda x: 1 / (1 - x**2),
}


@pytest.mark.parametrize("function", SLOPES, ids=lambda function: function.__name__)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_slopes_are_accurate_wherever_they_fit(function, dtype):
    info = np.finfo(dtype)
    powers = float(info.max) ** np.array([-0.99, -0.6, -0.4, -0.1, 0.1, 0.4, 0.6, 0.99])
    x = np.array([*powers, 1 - info.eps, 1 + info.eps, math.log(info.max) - 1], dtype)
    x = np.concatenate([x, -x])
    with np.errstate(all="ignore"), localcontext(prec=50, traps=[]):
        x = x[np.isfinite(function(x))]
        exact = np.array([float(SLOPES[function](Decimal(float(entry)))) for entry in x], dtype)
    found = tx.vjp(function, x)[1](np.ones_like(x))[0]
    np.testing.assert_allclose(found, exact, rtol=4 * info.eps, atol=info.tiny, strict=True)


@pytest.mark.parametrize("op", [op for op in OPS.values() if op.elementwise and op.rules], ids=repr)
def test_an_entry_that_receives_no_gradient_passes_none_on(op):
    settings = {"leaky_relu": {"slope": 0.1}, "huber": {"delta": 1.0}, "astype": {"dtype": float}}
    settings |= {"iv": {"n": 1.0}, "jv": {"n": 1.0}, "zeta": {"s": 2.0}}
    hard = np.array([0, 1, -1, 1e308, -1e308, inf, -inf, nan])
    leaves = [tx.nn.Parameter(x) for x in np.meshgrid(*[hard] * len(op.rules))]
    with np.errstate(all="ignore"):
        out = op(*leaves, **settings.get(op.name, {}))
    out.backward(np.zeros(out.shape))
    assert not any(leaf.grad.any() for leaf in leaves if leaf.grad is not None)


@pytest.mark.parametrize(
    "fn",
    [
        *(np.sum, np.mean, np.prod, np.max, np.var, np.std, np.cumsum, np.cumprod, np.linalg.norm),
        *(tx.softmax, tx.log_softmax, tx.logsumexp),
        lambda x, axis: tx.cross_entropy(x, [0, 0], "none"),
        lambda x, axis: tx.nn.LayerNorm(3)(x),
        lambda x, axis: np.einsum("ij,ij->i", x, x),
    ],
)
@pytest.mark.parametrize("bad", [inf, -inf, nan])
def test_a_row_that_receives_no_gradient_passes_none_on(fn, bad):
    def gradient(second_row):
        with np.errstate(all="ignore"), tx.no_grad():
            return tx.grad(lambda x: fn(x, axis=1)[0].sum())(np.array([[1, 2, 4.0], second_row]))

    np.testing.assert_allclose(gradient([bad, 1, bad]), gradient([3, 1, 2]), atol=1e-14)


def test_a_zero_gradient_does_not_hide_higher_derivatives():
    assert tx.jvp(np.sqrt, (4.0,), (1.0,)) == (2, 0.25)
    assert tx.grad(tx.grad(lambda x: (np.sqrt(x) - 2) ** 2))(4.0) == 0.125
    assert tx.grad(tx.grad(lambda x: x**0 + x**1 + x**2))(0.0) == 2
    assert tx.hessian(np.prod)(np.array([0.0, 0.0, 3.0]))[0].tolist() == [0, 3, 0]
    assert tx.grad(tx.grad(bce(0.5)))(0.0) == 0.25


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_values_give_infinity_and_nan_where_floats_would_raise():
    base, exponent = tx.Value(-3), tx.Value(2)
    out = base**exponent
    out.backward()
    assert (out.data, base.grad) == (9, -6)
    for result, expected in [
        (tx.Value(-8) ** 0.5, nan),
        (tx.Value(0) ** -1, inf),
        (tx.Value(1e200) ** 2, inf),
        (tx.Value(1) / 0, inf),
        (0 / tx.Value(0), nan),
        (tx.Value(1e-200) / 1e200, 0),
        (tx.Value(1000).exp(), inf),
        (tx.Value(0).log(), -inf),
        (tx.Value(-1).sqrt(), nan),
    ]:
        result.backward()
        assert type(result.data) is float
        np.testing.assert_equal(result.data, expected)


@pytest.mark.parametrize("make", [tx.Value, tx.Tensor])
def test_a_sigmoid_remembers_its_logits_without_a_graph(make):
    with tx.no_grad():
        assert tx.binary_cross_entropy(tx.sigmoid(make(60.0)), 0).item() == 60


def test_a_log_probability_near_zero_keeps_its_digits():
    assert tx.cross_entropy([0, -50], 0).item() == pytest.approx(math.exp(-50), rel=1e-14, abs=0)


def test_nothing_sums_to_minus_infinity():
    assert tx.logsumexp(np.zeros((2, 0)), 1).tolist() == [-inf, -inf]


def test_half_precision_can_average_many_entries():
    x = tx.nn.Parameter(np.tile(np.float16([1, 3]), 40_000))
    assert [f(x).item() for f in (np.mean, np.var, np.std)] == [2, 1, 1]
    assert x.mean().dtype == np.float16


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_erf_keeps_its_digits_everywhere(dtype):
    sizes = np.concatenate([np.geomspace(1e-30, 30, 500), np.linspace(0, 3, 500), [inf, nan]])
    x = np.concatenate([sizes, -sizes]).astype(dtype)
    ours = scipy.special.erf(tx.Tensor(x)).numpy()
    np.testing.assert_allclose(ours, scipy.special.erf(x), rtol=50 * np.finfo(dtype).eps)


def test_silu_at_the_ends():
    value, pull_back = tx.vjp(tx.silu, np.array([-inf, inf]))
    assert (value.tolist(), pull_back(np.ones(2))[0].tolist()) == ([0, inf], [0, 1])
