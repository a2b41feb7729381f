"""The derivations must read like the formulas that a person derives by hand."""

import numpy as np
import pytest

import tinygrad_xor as tx
from tests.derivation.helpers import lines, load, parameter

INPUTS = np.array([[1, 0, 0], [1, 0, 1], [1, 1, 0], [1, 1, 1.0]])
TARGETS = np.array([[0], [1], [1], [0]])

SIGMOIDS = [
    tx.sigmoid,
    lambda u: 1 / (1 + np.exp(-u)),
    lambda u: 1.0 / (np.exp(-1 * u) + 1.0),
    lambda u: (1 + np.exp(-u)) ** -1,
    lambda u: np.exp(u) / (1 + np.exp(u)),
]
CROSS_ENTROPIES = [
    lambda Y, T: tx.binary_cross_entropy(Y, T, "sum"),
    lambda Y, T: -(T * np.log(Y) + (1 - T) * np.log(1 - Y)).sum(),
    lambda Y, T: np.sum(-T * np.log(Y) - (1 - T) * np.log(1 - Y)),
    lambda Y, T: -np.sum(np.log(1 - Y) * (1 - T)) - np.sum(np.log(Y) * T),
    lambda Y, T: -(T * np.log(Y) + (1 - T) * np.log1p(-Y)).sum(),
    lambda Y, T: -(T.T @ np.log(Y) + (1 - T).T @ np.log(1 - Y)).sum(),
]
SQUARED_ERRORS = [
    lambda Y, T: 0.5 * tx.mse_loss(Y, T, "sum"),
    lambda Y, T: 0.5 * ((Y - T) ** 2).sum(),
    lambda Y, T: np.sum(np.square(T - Y)) / 2,
    lambda Y, T: (0.5 * (Y - T) * (Y - T)).sum(),
]
HIDDEN_DELTA = "δ_u1 = ∂L/∂u1 = (δ_u2 Wᵀ) ⊙ H ⊙ (1 - H)"
GRADIENTS = ["Gradients", "∂L/∂V = Xᵀ δ_u1", "∂L/∂W = Hᵀ δ_u2"]


def xor(loss, activation=tx.sigmoid):
    X, T = tx.Tensor(INPUTS, label="X"), tx.Tensor(TARGETS, label="T")
    H = activation(X @ parameter("V", 3, 4)).named("H")
    return loss(activation(H @ parameter("W", 4, 1)).named("Y"), T)


@pytest.mark.parametrize("sigmoid", SIGMOIDS)
@pytest.mark.parametrize("loss", CROSS_ENTROPIES)
def test_cross_entropy_cancels(loss, sigmoid):
    found = lines(xor(loss, sigmoid))
    assert found[3:7] == ["u1 = X V", "H = σ(u1)", "u2 = H W", "Y = σ(u2)"]
    assert found[-5:] == ["δ_u2 = ∂L/∂u2 = Y - T", HIDDEN_DELTA, *GRADIENTS]


@pytest.mark.parametrize("loss", SQUARED_ERRORS)
def test_squared_error(loss):
    delta = "δ_u2 = ∂L/∂u2 = (Y - T) ⊙ Y ⊙ (1 - Y)"
    assert lines(xor(loss))[-5:] == [delta, HIDDEN_DELTA, *GRADIENTS]


@pytest.mark.parametrize("loss", SQUARED_ERRORS)
def test_linear_network(loss):
    deltas = ["δ_Y = ∂L/∂Y = Y - T", "δ_H = ∂L/∂H = δ_Y Wᵀ"]
    gradients = ["Gradients", "∂L/∂V = Xᵀ δ_H", "∂L/∂W = Hᵀ δ_Y"]
    assert lines(xor(loss, lambda u: u))[-5:] == deltas + gradients


@pytest.mark.parametrize("loss", CROSS_ENTROPIES[:5])
def test_raw_arrays_and_variables(loss):
    X, T, V, W = INPUTS, TARGETS, parameter(None, 3, 4), parameter(None, 4, 1)
    H = 1 / (1 + np.exp(-np.dot(X, V)))
    Y = 1 / (1 + np.exp(-np.dot(H, W)))
    L = loss(Y, T)
    assert lines(L, names=locals())[-5:] == ["δ_u2 = ∂L/∂u2 = Y - T", HIDDEN_DELTA, *GRADIENTS]
    # NumPy worked out 1 - T before the graph saw it, and still it follows a new T.
    gradients = load(tx.explain(L, locals()).numpy_source)(V=V.numpy(), W=W.numpy(), T=T * 0.5)
    np.testing.assert_allclose(gradients["W"], H.numpy().T @ (Y.numpy() - T * 0.5))


def test_cancellation_sees_through_names_and_weights():
    u, t, w = parameter("u", 3), tx.Tensor([1, 0, 1], label="t"), tx.Tensor([1, 2, 3.0], label="w")
    y = tx.sigmoid(u)
    rest, log_y = 1 - y, np.log(y)
    L = -(w * (t * log_y + (1 - t) * np.log(rest))).mean()
    assert lines(L, names=locals())[-1] == "∂L/∂u = w ⊙ (y - t) / N"


@pytest.mark.parametrize("shape", [(2,), (2, 1)])
def test_per_sample_form(shape):
    one = np.ones((1, *shape[1:]))
    x, t = (tx.Tensor(np.reshape([0.0, 1.0], shape), label=name) for name in "xt")
    z = tx.sigmoid(parameter("W1", 2, 3) @ np.concatenate([one, x])).named("z")
    y = tx.sigmoid(parameter("W2", 2, 3) @ np.concatenate([one, z])).named("y")
    found = lines((0.5 * ((y - t) ** 2).sum()).named("E"))
    assert [line.replace(";", ",") for line in found[-5:]] == [
        "δ_u2 = ∂E/∂u2 = (y - t) ⊙ y ⊙ (1 - y)",
        "δ_u1 = ∂E/∂u1 = (W2[:, 1:]ᵀ δ_u2) ⊙ z ⊙ (1 - z)",
        "Gradients",
        "∂E/∂W1 = δ_u1 · [1, x]ᵀ",
        "∂E/∂W2 = δ_u2 · [1, z]ᵀ",
    ]


def test_a_raw_input_after_its_bias():
    x, W = np.array([0.0, 2.0]), parameter("W", 2, 3)
    assert lines(np.dot(W, np.append(1, x)), names={"x": x})[-1] == "∂L/∂W = g · [1, x]ᵀ"


def test_cancellation_leaves_an_earlier_delta_closed():
    u, t = parameter("u", 3), tx.Tensor([1.0, 0.0, 1.0], label="t")
    y = tx.sigmoid(u).named("y")
    r = (t * np.log(y) + (1 - t) * np.log(1 - y)).named("r")
    assert lines((np.sin(r) + np.exp(r)).sum())[-1] == "∂L/∂u = δ_r ⊙ (t - y)"


def test_cancellation_across_dtypes():
    u, t = parameter("u", 3), tx.Tensor([1.0, 0.0, 1.0], label="t")
    y = tx.sigmoid(u.astype("float32")).named("y")
    assert lines(CROSS_ENTROPIES[1](y, t))[-1] == "∂L/∂u = y - t"


def shifted_softmax(u):
    e = np.exp(u - u.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


SOFTMAXES = [tx.softmax, lambda u: np.exp(u) / np.exp(u).sum(), shifted_softmax]


@pytest.mark.parametrize("softmax", SOFTMAXES)
def test_softmax(softmax):
    p = softmax(parameter("u", 3)).named("p")
    assert lines(p)[-1] == "∂L/∂u = p ⊙ (g - Σ(g ⊙ p))"
    t = tx.Tensor([0.25, 0, 0.75], label="t")
    assert lines(-(t * np.log(p)).sum())[-3:] == ["∂L/∂u = p - t", "Since in this data", "Σ(t) = 1"]


def test_rows_that_do_not_sum_to_one_are_not_taken_to():
    u, t = parameter("u", 3), tx.Tensor([0.5, 0, 0.75], label="t")
    assert lines(tx.cross_entropy(u, t))[-1] == "∂L/∂u = p ⊙ Σ(t) - t"


@pytest.mark.parametrize("tanh", [np.tanh, lambda u: (np.exp(2 * u) - 1) / (np.exp(2 * u) + 1)])
def test_values(tanh):
    x, w, b = tx.Value(2.0), tx.Value(-3.0), tx.Value(6.5)
    n = x * w + b
    o = tanh(n)
    assert lines(o, names=locals()) == [
        *("Forward", "n = x · w + b", "o = tanh(n)"),
        *("Backward", "δ_n = ∂o/∂n = 1 - o²"),
        *("Gradients", "∂o/∂x = δ_n · w", "∂o/∂w = δ_n · x", "∂o/∂b = δ_n"),
    ]


def test_layers_and_class_labels():
    model = tx.nn.MLP([3, 4, 2])
    assert lines(tx.cross_entropy(model(INPUTS), [0, 1, 1, 0]))[-7:] == [
        "δ_u2 = ∂L/∂u2 = (p - t) / N",
        "δ_u1 = ∂L/∂u1 = (δ_u2 · 2.weight) ⊙ (u1 > 0)",
        "Gradients",
        "∂L/∂0.weight = δ_u1ᵀ x",
        "∂L/∂0.bias = Σ₀(δ_u1)",
        "∂L/∂2.weight = δ_u2ᵀ h1",
        "∂L/∂2.bias = Σ₀(δ_u2)",
    ]


def test_latex():
    explanation = tx.explain(xor(CROSS_ENTROPIES[1]))
    assert r"\delta_{u_{2}} &= \frac{\partial L}{\partial u_{2}} = Y - T \\" in explanation.latex
    assert r"\frac{\partial L}{\partial W} &= H^{\top}\,\delta_{u_{2}}" in explanation.latex
    assert explanation._repr_latex_() == f"$${explanation.latex}$$"


def test_the_source_is_the_hand_written_backward_pass():
    source = tx.explain(xor(CROSS_ENTROPIES[1], SIGMOIDS[1])).numpy_source
    assert "d_u2 = Y - T\n    d_u1 = (d_u2 @ W.T) * H * (1 - H)\n" in source
    assert len(source.splitlines()) < 40
