"""Derivatives as functions, and ops that users declare."""

import collections
import copy
import math
import pickle

import numpy as np
import pytest
import scipy.optimize
import scipy.special

import tinygrad_xor as tx

close = np.testing.assert_allclose
Pair = collections.namedtuple("Pair", "a b")


def reverse(fn):
    return tx.grad(fn)


def forward(fn):
    return lambda x: tx.jvp(fn, (x,), (1.0,))[1]


def pulled(fn):
    return lambda x: tx.vjp(fn, x)[1](1.0)[0]


MODES = [reverse, forward, pulled, tx.jacobian]


@pytest.mark.parametrize("first", range(len(MODES)))
def test_any_order_in_any_mix_of_modes(first):
    def fn(x):
        return x * np.exp(2 * x)

    for n in range(1, 6):
        fn = MODES[(first + n) % len(MODES)](fn)
        assert fn(0.3) == pytest.approx((2**n * 0.3 + n * 2 ** (n - 1)) * math.exp(0.6), rel=1e-13)


@pytest.mark.parametrize("outer", MODES)
@pytest.mark.parametrize("inner", MODES)
def test_inner_and_outer_variables_are_told_apart(outer, inner):
    assert outer(lambda x: x * inner(lambda y: x + y)(1.0))(1.0) == 1
    assert outer(lambda x: x * inner(lambda y: x * y)(x))(3.0) == 6
    assert outer(lambda x: inner(lambda y: x)(x))(3.0) == 0


def test_one_tensor_given_twice_is_two_variables():
    x = tx.nn.Parameter(3.0)
    assert [g.item() for g in tx.grad(lambda a, b: a * b**2, (0, 1))(x, x)] == [9, 18]
    assert x.grad is None


def test_trees_keep_their_structure():
    def fn(tree, scale=1):
        return scale * tree["w"][0] * np.sum(tree["w"][1] ** 2) * tree["pair"].a

    tree = {"w": [2.0, np.array([1.0, 3.0])], "pair": Pair(1, 5.0), "empty": ()}
    found = tx.grad(fn)(tree, scale=2)
    np.testing.assert_equal(found, {"w": [20, [8, 24]], "pair": Pair(40, 0), "empty": ()})
    assert type(found["pair"]) is Pair
    assert tx.jvp(fn, [tree], [dict(reversed(tree.items()))])[1] == 80
    close(tx.hessian(fn)(tree)["w"][0]["w"][1], [2, 6])


def test_results_are_of_the_kind_that_went_in():
    gradient = tx.grad(lambda x: np.sum(x * x))
    assert type(gradient(2)) is float
    assert gradient(np.float32([1])).dtype == np.float32
    assert gradient(np.arange(2)).dtype == np.float64
    assert not gradient(tx.Tensor([1.0])).requires_grad
    assert gradient(tx.nn.Parameter([1.0])).requires_grad


def test_extra_results():
    fn = lambda x: (x * x, {"half": x / 2, "name": "f"})  # noqa: E731
    assert tx.value_and_grad(fn, has_aux=True)(3.0) == ((9, {"half": 1.5, "name": "f"}), 6)
    assert tx.grad(lambda x: tx.grad(fn, has_aux=True)(x)[1]["half"])(3.0) == 0.5


@pytest.mark.parametrize("shape", [(1, 3), (9, 2), (0, 2), (2, 0)], ids=str)
def test_wide_tall_and_empty_jacobians(shape):
    A, x = np.random.default_rng(0).normal(size=shape), np.arange(shape[1]) + 1.0
    by_x, by_s = tx.jacobian(lambda x, s: (A @ x**2 * s)[:, None], (0, 1))(x, 3.0)
    close(by_x, (6 * A * x)[:, None], strict=True)
    close(by_s, (A @ x**2)[:, None], strict=True)


def test_a_gradient_can_be_trained_through():
    w = tx.nn.Parameter(3.0)
    slope = tx.grad(lambda x: np.sum(np.sin(w * x)))
    curvature = tx.grad(lambda x: slope(x).sum())(tx.Tensor([0.5]))
    curvature.sum().backward()  # of -w² sin(w / 2)
    assert w.grad.item() == pytest.approx(-6 * math.sin(1.5) - 4.5 * math.cos(1.5))


def test_differentiating_through_gradient_descent():
    def descend(rate, x=1.0):
        for _ in range(50):
            x = x - rate * tx.grad(lambda x: x * x)(x)
        return x

    assert tx.grad(descend)(0.01) == pytest.approx(-100 * 0.98**49)


def test_transforms_work_under_no_grad():
    x = tx.nn.Parameter(2.0)
    with tx.no_grad():
        results = [mode(tx.grad(lambda x: x**3))(x) for mode in MODES]
    assert [(y.item(), y.requires_grad) for y in results] == [(12, False)] * len(MODES)


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_transforms_compile(backend):
    def everything(x):
        gradient = tx.grad(rosenbrock)
        return gradient(x), tx.hessian(rosenbrock)(x), tx.jvp(gradient, (x,), (x,))[1]

    compiled = tx.compile(everything, backend=backend)
    for x in np.random.default_rng(0).normal(size=(2, 3)):
        H = scipy.optimize.rosen_hess(x)
        expected = scipy.optimize.rosen_der(x), H, H @ x
        for found, wanted in zip(compiled(x), expected, strict=True):
            assert type(found) is np.ndarray
            close(found, wanted, rtol=1e-12)
        close(tx.grad(tx.compile(rosenbrock, backend=backend))(x), expected[0], rtol=1e-12)


@pytest.mark.parametrize(
    "options",
    [
        {"fun": tx.value_and_grad(rosenbrock), "jac": True, "method": "L-BFGS-B"},
        {"jac": tx.grad(rosenbrock), "hess": tx.hessian(rosenbrock), "method": "trust-exact"},
        {
            "jac": tx.grad(rosenbrock),
            "hessp": lambda x, v: tx.jvp(tx.grad(rosenbrock), (x,), (v,))[1],
            "method": "trust-ncg",
        },
    ],
)
def test_scipy_takes_them_as_they_are(options):
    close(scipy.optimize.minimize(**{"fun": rosenbrock} | options, x0=[0.5, 0.8]).x, 1, atol=1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tx.grad(np.sin)(np.ones(2)), "tx.jacobian"),
        (lambda: tx.grad(lambda x: (x, x))(1.0), "has_aux"),
        (lambda: tx.grad(np.sin, has_aux=True)(1.0), "value, aux"),
        (lambda: tx.grad(lambda x: None)(1.0), "returned None"),
        (lambda: tx.grad(np.sin, 1)(1.0), "argnums=1"),
        (lambda: tx.grad(np.sin)(), "argnums=0"),
        (lambda: tx.grad(np.sin)("a"), "real numbers"),
        (lambda: tx.jvp(np.sin, 1.0, 1.0), "tuple"),
        (lambda: tx.jvp(np.sin, [np.ones(2)], [np.ones(3)]), r"\(3,\).*\(2,\)"),
        (lambda: tx.vjp(lambda x: [x, x], 1.0)[1](1.0), "nested"),
        (lambda: tx.primitive(np.sin, "sin"), "name="),
        (lambda: tx.grad(tx.primitive(np.sin))(1.0), "no rule for argument 0"),
        (lambda: tx.grad(lambda x: scaled(1.0, by=x))(1.0), "by position"),
        (lambda: tx.grad(tx.primitive(np.sin, lambda g, out, x: None))(1.0), "returned None"),
        (lambda: tx.grad(tx.primitive(np.sum, lambda *_: np.ones(2)))(np.ones(3)), r"\(2,\)"),
    ],
)
def test_refusal(call, message):
    with pytest.raises(tx.Error, match=message):
        call()


# Primitives


def scale(x, by=1.0):
    return x * by


def scale_rule(g, out, x, by=1.0):
    return g * by


scaled = tx.primitive(scale, scale_rule)
erf = tx.primitive(scipy.special.erf, lambda g, out, x: g * np.exp(-x * x) * 2 / math.sqrt(math.pi))
gammaln = tx.primitive(scipy.special.gammaln, lambda g, out, x: g * scipy.special.digamma(x))


def test_a_primitive_runs_on_values_and_tensors_to_any_order():
    slope = math.exp(-0.25) * 2 / math.sqrt(math.pi)
    for x in tx.Value(0.5), tx.nn.Parameter(0.5):
        y = erf(x)
        y.backward()
        assert (y.item(), float(x.grad)) == pytest.approx((math.erf(0.5), slope))
    assert tx.grad(forward(erf))(0.5) == pytest.approx(-slope)


def test_the_engine_undoes_a_primitives_broadcasting():
    product = tx.primitive(np.multiply, lambda g, out, x, y: g * y, None)
    x, y = tx.nn.Parameter(np.float32([[1], [2]])), tx.nn.Parameter([10, 20, 30])
    product(x, y).sum().backward()
    assert (x.grad.tolist(), x.grad.dtype, y.grad) == ([[60], [60]], np.float32, None)


def test_a_rule_that_needs_plain_arrays_gives_first_derivatives():
    tall = tx.jacobian(lambda x: gammaln(x * np.arange(1, 6)))(1.0)
    close(tall, np.arange(1, 6) * scipy.special.digamma(np.arange(1, 6)))
    struve = tx.primitive(np.sin, lambda g, out, x: g * scipy.special.struve(1, x))
    with pytest.raises(tx.Error, match="struve cannot be differentiated"):
        tx.grad(tx.grad(struve))(1.0)


def test_a_primitive_takes_settings_and_can_be_copied():
    for op in scaled, copy.deepcopy(scaled), pickle.loads(pickle.dumps(scaled)):
        assert tx.value_and_grad(op)(2.0, by=3.0) == (6, 3)


def test_a_primitive_may_reuse_its_buffer():
    buffer = np.zeros(2)
    exp = tx.primitive(lambda x: np.exp(x, out=buffer), lambda g, out, x: g * out)
    close(tx.grad(lambda x: np.sum(exp(x) + exp(0 * x)))(np.ones(2)), math.e)


def test_a_primitive_that_writes_in_its_argument_leaves_the_tensor_alone():
    double = tx.primitive(lambda x: np.add(x, x, out=x), lambda g, out, x: 2 * g)
    x = tx.nn.Parameter([1, 2])
    assert (double(x).tolist(), x.tolist()) == ([2, 4], [1, 2])


def test_a_hessian_too_large_to_hold_is_refused_at_once():
    with pytest.raises(tx.Error, match=r"30,000 × 30,000 .* 7\.2 GB"):
        tx.hessian(lambda x: np.sum(x**4))(np.ones(30_000))


def test_a_rule_may_take_derivatives_of_its_own():
    def cuts(x):
        return x.T.reshape(-1)[0] ** 3 + x[1, 1] ** 3

    def rule(g, out, x):
        return g * tx.grad(lambda u: tx.grad(cuts)(u).sum())(x)

    x = np.full((40, 40), 2.0)
    op = tx.primitive(lambda x: tx.grad(cuts)(x).sum(), rule)
    slope = tx.grad(op)(x)
    assert (slope[0, 0], slope[1, 1], slope.sum()) == (12, 12, 24)
