"""`check_gradients(..., expected=formula)`."""

import numpy as np
import pytest

import tinygrad_xor as tx
from tinygrad_xor.testing import GradientError, UndecidedError, check_gradients

X, W, B = (np.random.default_rng(0).normal(size=shape) for shape in [(4, 3), (3, 3), 3])


def loss(w, b):
    return ((X @ w + b) ** 2).sum()


def dw(w, b):
    return 2 * X.T @ (X @ w + b)


def db(w, b):
    return 2 * (X @ w + b).sum(0)


def test_right_formulas_pass():
    assert check_gradients(loss, W, B, expected=lambda *a: (dw(*a), db(*a))).entries == 12
    assert check_gradients(loss, W, B, expected=lambda *a: (None, db(*a))).entries == 3
    assert check_gradients(loss, tx.Tensor(W, requires_grad=True), B, expected=dw).entries == 9


@pytest.mark.parametrize(
    "formula, argument, hint",
    [
        (lambda *a: (dw(*a).T, db(*a)), "argument 0 (w)", "transposed"),
        (lambda *a: (dw(*a), db(*a) / 2), "argument 1 (b)", "0.5 times"),
        (lambda *a: (dw(*a), db(*a) * (1 + 1e-5)), "argument 1 (b)", "1.00001 times"),
        (lambda w, b: (dw(w, b), 2 * (X @ w + b)), "argument 1 (b)", "missing sum"),
    ],
)
def test_the_wrong_formula_is_named(formula, argument, hint):
    with pytest.raises(GradientError, match=hint) as caught:
        check_gradients(loss, W, B, expected=formula)
    assert caught.value.argument == argument and caught.value.op is None
    assert str(caught.value).count("The formula for") == 1
    assert "matmul" in caught.value.draw().source


@pytest.mark.parametrize("formula", [dw, lambda w, b: None, lambda w, b: (None, None)])
def test_missing_formulas_are_refused(formula):
    with pytest.raises(ValueError, match="must return"):
        check_gradients(loss, W, B, expected=formula)


def test_the_function_may_be_numpy_that_needs_real_arrays():
    def fn(x):
        return np.sinc(np.asarray(x)).sum()

    def slope(x):
        return (np.cos(np.pi * x) - np.sinc(x)) / x

    assert check_gradients(fn, B, expected=slope).entries == 3
    with pytest.raises(GradientError):
        check_gradients(fn, B, expected=np.cos)


def test_the_rules_are_not_on_trial():
    wrong = tx.primitive(np.sin, lambda g, out, x: g)
    assert check_gradients(wrong, B, expected=np.cos).entries == 3


def test_modules_values_and_lists():
    gradients = {"weight": X.sum(0)[None], "bias": [4.0]}
    for formula in (lambda m: gradients, lambda m: list(gradients.values())):
        assert check_gradients(lambda m: m(X), tx.nn.Linear(3, 1), expected=formula).entries == 4
    values = tx.Value(2), tx.Value(3)
    assert (
        check_gradients(lambda a, b: a * b, *values, expected=lambda a, b: (b, a.data)).moved == 2
    )
    assert check_gradients(np.prod, [2.0, 3.0], expected=lambda x: (x[1], x[0])).moved == 2
    assert check_gradients(np.sin, [2.0], expected=lambda x: (np.cos(x),)).moved == 1


def test_one_wrong_entry_among_many():
    x = np.random.default_rng(0).normal(size=20_000)
    factor = 1 + 1e-5 * (np.arange(x.size) == 7777)
    with pytest.raises(GradientError, match=r"entry \[7777\]"):
        check_gradients(lambda x: np.sin(x).sum(), x, expected=lambda x: np.cos(x) * factor)


def test_a_formula_that_cannot_be_measured_passes_only_if_the_graph_agrees():
    assert check_gradients(lambda x: np.sin(x) + 1e13, 0.3, expected=np.cos).entries == 1
    with pytest.raises(UndecidedError):
        check_gradients(lambda x: np.sin(x) + 1e13, 0.3, expected=lambda x: np.cos(x) * 1.001)


def batch_norm(x, gain=1.0, shift=0.0):
    return gain * (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5) + shift


@pytest.mark.parametrize(
    ("fn", "args", "formula"),
    [
        (tx.softmax, [X], np.zeros_like),
        (lambda x: tx.softmax(x).sum(), [X], np.zeros_like),
        (lambda x: np.asarray(x) / np.asarray(x).sum(), [X + 9], np.zeros_like),
        (batch_norm, [X], np.zeros_like),
        (batch_norm, [X, B, B], lambda x, gain, shift: (0 * x, 0 * gain, 0 * shift + 4)),
    ],
)
def test_zeros_never_pass_for_a_result_whose_sum_is_constant(fn, args, formula):
    with pytest.raises(UndecidedError, match="Weight the result"):
        check_gradients(fn, *args, expected=formula)


@pytest.mark.parametrize("formula", [None, np.zeros_like, lambda _: dw(W, B)])
def test_a_function_that_ignores_its_argument_is_undecided(formula):
    with pytest.raises(UndecidedError, match="variable from outside"):
        check_gradients(lambda _: loss(W, B), W, expected=formula)


def test_a_true_zero_still_passes_and_an_unused_argument_is_named():
    assert check_gradients(lambda x: x**2, 0.0, expected=lambda x: 2 * x).entries == 1
    assert check_gradients(tx.relu, [-3.0, -2.0], expected=lambda x: x > 0).entries == 2
    assert "not depend on argument 1 (_)" in str(check_gradients(lambda w, _: loss(w, B), W, B))


def test_the_verdict_names_what_was_skipped():
    report = check_gradients(loss, W, B, expected=lambda *a: (None, db(*a)))
    assert report.skipped == ("argument 0 (w)",) and "argument 0 (w): skipped" in str(report)


def test_a_small_gap_is_measured_and_put_down_to_an_epsilon():
    t, messages = np.eye(5)[0], []
    for seed in range(20):
        try:
            check_gradients(
                lambda z: -np.log(tx.softmax(z)[0] + 1e-8),
                2 * np.random.default_rng(seed).normal(size=5),
                expected=lambda z: tx.softmax(z) - t,
            )
        except GradientError as error:
            messages.append(str(error))
    assert messages and not any(" 1 times" in message for message in messages)
    assert all("the gap is only" in message and "epsilon" in message for message in messages)


def test_a_slope_that_is_zero_at_this_point_alone_is_checked():
    assert check_gradients(lambda a, b: a * b, 2.0, 0.0, expected=lambda a, b: (b, a))
