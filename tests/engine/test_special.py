"""SciPy's ufuncs on Tensors, factorisations where values repeat, and advice for what is refused."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.linalg
import scipy.special

import tinygrad_xor as tx
from tests.compiler.support import assert_same
from tests.engine.test_numpy import assert_derivatives
from tinygrad_xor.numpy_api.table import SCIPY

POINTS = np.array([0.03, 0.26, 0.5, 0.7, 0.96])
WIDE = np.array([-np.inf, -800, -30.5, -1, -0.0, 1e-300, 1e-9, 0.5 + 1e-9, 1, 7, 30, 800, np.nan])


@pytest.mark.parametrize("name", SCIPY)
def test_a_ufunc_of_scipys(name):
    ufunc = getattr(scipy.special, name)
    args = [POINTS, POINTS[::-1] * 3][: ufunc.nin]
    for kind in np.float64, np.float32:
        given = [x.astype(kind) for x in args]
        assert_same(ufunc(*map(tx.Tensor, given)), ufunc(*given))
    assert_same(ufunc(*[tx.Tensor([1, 2])] * ufunc.nin), ufunc(*[np.array([1, 2])] * ufunc.nin))
    assert ufunc(*[tx.Value(0.3)] * ufunc.nin).data == pytest.approx(ufunc(*[0.3] * ufunc.nin))
    with np.errstate(all="ignore"):
        found, expected = (ufunc(*[wrap(WIDE[1:])] * ufunc.nin) for wrap in (tx.Tensor, np.array))
    np.testing.assert_allclose(found.numpy(), expected, 2e-12, 1e-305)
    assert_derivatives(lambda *xs: [ufunc(*xs)], args)
    gradient = tx.grad(ufunc)
    rows = np.array([gradient(*row) for row in zip(*args, strict=True)])
    assert_same(tx.compile(tx.vmap(gradient))(*args), rows)


def test_slopes_far_out():
    x = np.array([-1e8, -40.0, 5, 40])
    slopes = tx.vmap(tx.grad(scipy.special.log_ndtr))(x)
    np.testing.assert_allclose(slopes, [1e8, 40.02496885, 1.48671994e-6, 0], rtol=1e-8)
    assert tx.grad(tx.grad(scipy.special.log_ndtr))(-1e8) == pytest.approx(-1)
    assert tx.grad(scipy.special.xlogy, 1)(0.0, 0.0) == 0


def test_scipy_is_not_needed():
    script = "import sys, tinygrad_xor as tx; tx.erf(1.0); assert 'scipy' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("run", [lambda fn: fn, tx.compile])
def test_functions_of_values_that_repeat(run):
    def eigen(a):
        return np.sum(np.log(np.linalg.eigh((a + a.T) / 2)[0]))

    def singular(a):
        return np.sum(np.linalg.svd(a, full_matrices=False).S ** 3) / 3

    assert_same(run(tx.grad(eigen))(np.diag([2.0, 2, 4])), np.diag([0.5, 0.5, 0.25]))
    for a in (2 * np.eye(3, 2), 2 * np.eye(2, 3), np.diag([2.0, 0, 0]), np.zeros((3, 2))):
        assert_same(run(tx.grad(singular))(a), 2 * a)
    assert_same(run(tx.grad(lambda a: np.linalg.norm(a, "nuc")))(np.eye(3)), np.eye(3))
    assert_same(run(tx.grad(lambda a: np.linalg.pinv(a).sum()))(np.eye(2)), -np.ones((2, 2)))


def test_a_large_cholesky_factor():
    a = np.cov(np.random.default_rng(0).normal(size=(75, 200)))
    gradient = tx.grad(lambda a: np.log(np.diag(np.linalg.cholesky((a + a.T) / 2))).sum())(a)
    assert_same(gradient, np.linalg.inv(a) / 2)


def test_a_tensor_keeps_the_graph_of_its_entries():
    def rotation(t):
        return tx.Tensor([[np.cos(t), -np.sin(t)], [np.sin(t), 1]], dtype="float32")[0, 1]

    assert tx.grad(rotation)(0.0) == tx.compile(tx.grad(rotation))(np.array(0.0)) == -1
    v = tx.Value(2.0)
    tx.Tensor([v, v * v]).sum().backward()
    assert v.grad == 5 and tx.nn.Parameter([v, v]).is_leaf


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda a: np.linalg.cholesky(-a), "positive definite.*eigenvalue is -1"),
        (lambda a: np.linalg.cholesky(a[:1]), "square matrix"),
        (lambda a: np.linalg.solve(a * 0, a), "full rank"),
        (lambda a: np.linalg.svd(a * np.nan), "holds a NaN"),
        (lambda a: np.linalg.svd(a[:1]), "full_matrices=False"),
        (lambda a: np.linalg.eigh(a[0]), "square matrix"),
        (np.linalg.eig, "complex numbers"),
        (scipy.special.logsumexp, "Write tx.logsumexp"),
        (scipy.linalg.expm, "SciPy's .* takes only arrays"),
        (lambda a: np.array([[a[0, 0], 1]]), r"tx.Tensor\(\[\[a, b\]"),
        (lambda a: scipy.special.iv(a, 1), "iv cannot be differentiated"),
        (lambda a: np.interp(0, a[0], a[1]), "rising order"),
    ],
)
def test_an_error_names_the_cause(call, words):
    with pytest.raises(tx.Error, match=words):
        call(tx.nn.Parameter(np.eye(2)))


@pytest.mark.parametrize("triangle", [np.tril, np.triu])
def test_a_large_triangular_solve(triangle):
    rng = np.random.default_rng(0)
    a, b = triangle(rng.normal(size=(101, 101)) + 20 * np.eye(101)), rng.normal(size=(101, 3))
    assert_same(np.linalg.solve(tx.Tensor(a), b), np.linalg.solve(a, b))
    a[70, 70] = 0
    with pytest.raises(tx.Error, match="full rank"):
        np.linalg.solve(tx.Tensor(a) * (np.arange(101) != 70), b)


@pytest.mark.parametrize("run", [lambda f: f, tx.compile])
def test_the_vectors_of_repeated_values_are_refused_a_gradient(run):
    def root(a):
        values, vectors = np.linalg.eigh(a)
        return ((vectors * np.sqrt(values)) @ vectors.T).sum()

    turn = np.linalg.qr(np.random.default_rng(1).normal(size=(3, 3)))[0]
    a = turn @ np.diag([1, 1, 2.0]) @ turn.T
    for derivative in (tx.grad(root), tx.hessian(lambda a: (np.linalg.svdvals(a) ** 2).sum())):
        with pytest.raises(tx.Error, match="is repeated"):
            run(derivative)(a)

    def top(a):  # the vector of the value that is not repeated
        return np.linalg.eigh(a)[1][0, -1] ** 2

    step = np.diag([1e-6, 0, 0])
    assert run(tx.grad(top))(a)[0, 0] == pytest.approx((top(a + step) - top(a - step)) / 2e-6)


@pytest.mark.parametrize(("dtype", "a"), [("f4", 30), ("f4", 1e6), ("f8", 2000), ("f8", 1e15)])
def test_the_slope_of_betaln_does_not_cancel(dtype, a):
    slope = tx.grad(lambda a: scipy.special.betaln(a, np.array(2, dtype)))(np.array(a, dtype))
    assert slope == pytest.approx(-1 / a - 1 / (a + 1), rel=30 * float(np.finfo(dtype).eps), abs=0)


def test_scipys_function_is_named():
    with pytest.raises(tx.Error, match="SciPy's cholesky"):
        scipy.linalg.cholesky(tx.Tensor(np.eye(2), requires_grad=True))


def test_interp_beside_an_infinity():
    x, xp, fp = [0, 0.5, 1, 1.5, 2, 3], [0, 1, 2, 3], [1, np.inf, 2, -np.inf]
    np.testing.assert_array_equal(np.interp(tx.Tensor(x), xp, fp).numpy(), np.interp(x, xp, fp))
