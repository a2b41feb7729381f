"""Grading the forward and backward pairs that a course sets."""

import numpy as np
import pandas as pd
import pytest

import tinygrad_xor as tx
from tinygrad_xor.testing import GradientError, check_gradients, check_layer

rng = np.random.default_rng(0)


def normal(*shapes):
    return [rng.normal(size=shape) for shape in shapes]


def affine(x, w, b):
    return x.reshape(len(x), -1) @ w + b, (x, w)


def affine_back(dout, cache, slip=False):
    x, w = cache
    db = dout.mean(0) if slip else dout.sum(0)
    return (dout @ w.T).reshape(x.shape), x.reshape(len(x), -1).T @ dout, db


def relu(x):
    x[x < 0] = 0
    return x, x


def relu_back(dout, out, slip=False):
    dout[(out < 0) if slip else (out <= 0)] = 0
    return dout


def softmax_loss(x, y):
    x -= x.max(1, keepdims=True)
    p = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    return -np.log(p[np.arange(len(x)), y]).mean(), (p, y)


def softmax_back(dout, cache, slip=False):
    p, y = cache
    p[np.arange(len(p)), y] -= 1
    return dout * p / (p.shape[1] if slip else len(p))


def batch_norm(x, gamma, beta, settings):
    settings["running_mean"] = 0.9 * settings["running_mean"] + 0.1 * x.mean(0)
    spread = np.sqrt(x.var(0) + settings["eps"])
    unit = (x - x.mean(0)) / spread
    return gamma * unit + beta, (unit, gamma, spread)


def batch_norm_back(dout, cache, slip=False):
    unit, gamma, spread = cache
    g = dout * gamma
    dx = g - g.mean(0) - unit * (g * unit).sum(0) / (len(g) - slip)
    return dx / spread, (dout * unit).sum(0), dout.sum(0)


def convolution(x, w, b, stride):
    patches = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], (2, 3))
    patches = patches[:, :, :: stride[0], :: stride[1]]
    return np.einsum("ncijpq,ocpq->noij", patches, w) + b[:, None, None], (x, w, patches, stride)


def convolution_back(dout, cache, slip=False):
    x, w, patches, (down, across) = cache
    dx = np.zeros_like(x)
    for i, j in np.ndindex(dout.shape[2:]):
        window = dx[:, :, i * down :, j * across :][:, :, : w.shape[2], : w.shape[3]]
        window *= not slip  # as if `=` stood for `+=`
        window += np.einsum("no,ocpq->ncpq", dout[:, :, i, j], w)
    return dx, np.einsum("noij,ncijpq->ocpq", dout, patches), dout.sum((0, 2, 3))


def rnn_step(x, prev_h, Wx, Wh, b):
    h = np.tanh(x @ Wx + prev_h @ Wh + b)
    return h, (x, prev_h, Wx, Wh, h)


def rnn_back(dout, cache, slip=False):
    x, prev_h, Wx, Wh, h = cache
    d = dout * (1 - h * h)
    return d @ Wx.T, d @ (Wh if slip else Wh.T), x.T @ d, prev_h.T @ d, d.sum(0)


SETTINGS = {"eps": 1e-5, "running_mean": np.zeros(3), "mode": "train"}
COURSE = [
    (affine, affine_back, normal((5, 2, 3), (6, 4), 4), "db"),
    (relu, relu_back, normal((4, 5)), "dx"),
    (softmax_loss, softmax_back, [*normal((5, 4)), np.array([0, 3, 1, 1, 2])], "dx"),
    (batch_norm, batch_norm_back, [*normal((40, 3), 3, 3), SETTINGS], "dx"),
    (convolution, convolution_back, [*normal((2, 2, 5, 5), (3, 2, 3, 3), 3), (2, 2)], "dx"),
    (rnn_step, rnn_back, normal((3, 2), (3, 4), (2, 4), (4, 4), 4), "dprev_h"),
]
each_layer = pytest.mark.parametrize(("forward", "backward", "args", "slipped"), COURSE)


def each_gradient(change, backward):
    def changed(dout, cache):
        found = backward(dout, cache)
        return tuple(map(change, found)) if isinstance(found, tuple) else change(found)

    return changed


@each_layer
def test_a_right_answer_passes_and_nothing_changes(forward, backward, args, slipped):
    before = repr(args)
    report = check_layer(forward, backward, *args)
    assert report.entries == sum(x.size for x in args if getattr(x, "dtype", None) == "float64")
    assert repr(args) == before


@each_layer
def test_a_subtle_slip_is_named(forward, backward, args, slipped):
    with pytest.raises(GradientError, match=f"The formula for {slipped} is wrong") as caught:
        check_layer(forward, lambda dout, cache: backward(dout, cache, slip=True), *args)
    assert str(caught.value).count("The formula for") == 1


@each_layer
def test_empty_answers_fail(forward, backward, args, slipped):
    with pytest.raises(GradientError, match="zero everywhere"):
        check_layer(forward, each_gradient(np.zeros_like, backward), *args)
    for empty in (each_gradient(lambda g: None, backward), lambda dout, cache: None):
        with pytest.raises(GradientError, match="no gradient for dx"):
            check_layer(forward, empty, *args)
    with pytest.raises(GradientError, match="None for out"):
        check_layer(lambda *args: (None, None), backward, *args)


@each_layer
def test_ignoring_dout_fails(forward, backward, args, slipped):
    with pytest.raises(GradientError) as caught:
        check_layer(forward, lambda dout, cache: backward(np.ones_like(dout), cache), *args)
    assert "dout is ignored" in str(caught.value)


@each_layer
def test_rtol_allows_that_much_and_no_more(forward, backward, args, slipped):
    off = each_gradient(lambda g: g * 1.001, backward)
    assert check_layer(forward, off, *args, rtol=2e-3).entries
    for rtol in (None, 5e-4):
        with pytest.raises(GradientError, match=r"1\.001 times"):
            check_layer(forward, off, *args, rtol=rtol)


def test_rtol_in_check_gradients():
    rough = tx.primitive(np.sin, lambda g, out, x: 1.001 * g * np.cos(x), name="rough")
    x = rng.normal(size=2000)
    assert check_gradients(lambda x: np.exp(rough(x)).sum(), x, rtol=2e-3).ops == 3
    with pytest.raises(GradientError, match="rough"):
        check_gradients(rough, x[:3], rtol=5e-4)
    spoilt = np.where(np.arange(2000) == 1700, -1.0, 1.001)
    with pytest.raises(GradientError, match="1700"):
        check_gradients(np.exp, x, expected=lambda x: spoilt * np.exp(x), rtol=2e-3)


def test_data_as_students_hold_it():
    x, w = [[1, 2], [3, 4], [5, 7]], pd.DataFrame(np.eye(2, dtype="float32"))
    assert check_layer(affine, affine_back, x, w, np.ones(2)).entries == 12

    def by_name(dout, cache):
        return dict(zip(["dx", "w", "db"], affine_back(dout, cache), strict=True))

    assert check_layer(affine, by_name, x, w, np.ones(2)).entries == 12


def test_several_outputs_and_a_number():
    def forward(x, a):
        return (a * x, x**2), (x, a)

    def backward(dout, cache):
        x, a = cache
        return a * dout[0] + 2 * x * dout[1], np.sum(x * dout[0])

    assert check_layer(forward, backward, np.arange(3.0), 0.5).entries == 4


def test_dropout_draws_the_same_mask_each_time():
    def forward(x):
        mask = np.random.rand(*x.shape) > 0.5
        return x * mask, mask

    assert check_layer(forward, lambda dout, mask: dout * mask, np.ones(20)).entries == 20


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: check_layer(np.ones(2), relu_back), "two functions"),
        (lambda: check_layer(lambda x: x, relu_back, np.ones(2)), r"\(out, cache\)"),
        (lambda: check_layer(relu, lambda g, out: (g, g), np.ones(2)), "2 gradients, for only dx"),
        (lambda: check_layer(relu, relu_back, np.ones(2), rtol=1), "between 0 and 1"),
        (lambda: check_layer(lambda x, p: (x, x), lambda g, _: (g, g), np.ones(2), {}), "dp"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(tx.Error, match=words):
        call()


def test_swapped_gradients_get_their_hint():
    def swapped(dout, cache):
        dx, dgamma, dbeta = batch_norm_back(dout, cache)
        return [dx, dbeta, dgamma]

    with pytest.raises(GradientError, match="dgamma and dbeta are swapped"):
        check_layer(batch_norm, swapped, *COURSE[3][2])
    assert (
        check_layer(lambda x, b: (x + b, 0), lambda g, _: [g, g.sum()], np.ones(3), 0.5).entries
        == 4
    )


@pytest.mark.parametrize("entry", [(0, 0), (41, 7), (99, 99)])
def test_rtol_holds_for_each_entry_of_a_large_array(entry):
    def backward(dout, cache):
        dx = 2 * dout
        dx[entry] *= 1.1
        return dx

    with pytest.raises(GradientError, match=rf"entry \[{entry[0]}, {entry[1]}\]"):
        check_layer(lambda x: (2 * np.asarray(x), None), backward, *normal((100, 100)), rtol=1e-3)


def test_what_cannot_be_checked_is_not_passed_in_silence():
    x, w = normal((4, 3), (3, 2))
    with pytest.raises(tx.Error, match="returned dW"):
        check_layer(
            lambda x, p: (x @ p["W"], p), lambda d, p: {"dx": d @ p["W"].T, "dW": 0}, x, {"W": w}
        )
    report = check_layer(lambda x, w: (x @ w, w), lambda d, w: d @ w.T, x, np.eye(3, dtype=int))
    assert report.skipped == ("dw",)
    with pytest.raises(tx.testing.UndecidedError, match="all zeros"):
        check_layer(lambda x: (x.max(1), x), lambda dout, x: 0 * x, np.ones((3, 4)))


def test_several_outputs_may_stand_before_the_cache():
    def forward(h, c):
        return h * c, h + c, (h, c)

    args = normal(3, 3)
    assert check_layer(forward, lambda a, b, k: (a * k[1] + b, a * k[0] + b), *args).entries == 6
    with pytest.raises(GradientError, match="dc"):
        check_layer(forward, lambda a, b, k: (a * k[1] + b, a * k[0]), *args)
