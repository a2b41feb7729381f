"""The later weeks of a course: kinks, norms, class labels, normalising, convolution, attention."""

import re

import numpy as np
import pytest

import tinygrad_xor as tx
from tests.derivation.helpers import assert_text_matches, lines, parameter
from tinygrad_xor import nn
from tinygrad_xor.ops import OPS

LABELS = np.array([0, 2, 1, 1])


def derived(out, **names):
    assert_text_matches(out)
    return lines(out, names=names)


@pytest.mark.parametrize(
    ("function", "gradient"),
    [
        (lambda x: np.maximum(0, x), "g ⊙ (x > 0)"),
        (lambda x: np.minimum(x, 1), "g ⊙ (x < 1)"),
        (lambda x: np.clip(x, 0, 1), "g ⊙ (x > 0) ⊙ (x < 1)"),
        (abs, "g ⊙ sign(x)"),
        (np.max, "(x = L)"),
        (lambda x: np.maximum(x, 2), "g ⊙ ((x > 2) + ½ (x = 2))"),
        (np.linalg.norm, "x / L"),
    ],
)
def test_kinks(function, gradient):
    x = tx.Tensor([-1.0, 0.5, 2.0], requires_grad=True, label="x")
    assert derived(function(x))[-1] == f"∂L/∂x = {gradient}"


def test_no_entrywise_rule_shows_numerical_care():
    for op in (op for op in OPS.values() if op.elementwise and op.rules and not op.composite):
        if isinstance(op.forward, np.ufunc):
            args = [parameter(name, 3) ** 2 / 2 + 0.1 for name in "xy"[: op.forward.nin]]
            with np.errstate(all="ignore"):
                assert not re.search("isnan|isinf|bitwise|where", str(tx.explain(op(*args)))), op


def test_least_squares():
    A, b = tx.Tensor(tx.rand(4, 3), label="A"), tx.Tensor(tx.rand(4), label="b")
    found = derived(np.linalg.norm(A @ parameter("x", 3) - b) ** 2)
    assert found[-3:] == ["L = ‖A x - b‖²", "Gradients", "∂L/∂x = 2 Aᵀ(A x - b)"]


@pytest.mark.parametrize(
    "log_p",
    [
        lambda x, at: np.log(tx.softmax(x)[at]),
        lambda x, at: np.log(tx.softmax(x))[at],
        lambda x, at: tx.log_softmax(x)[at],
        lambda x, at: x[at] - tx.logsumexp(x, -1),
        lambda x, at: -(-x[at] + np.log(np.exp(x).sum(-1))),
        lambda x, at: np.log(np.exp(x[at]) / np.exp(x).sum(-1)),
        lambda x, at: np.log(np.exp(x)[at] / np.exp(x).sum(-1)),
        lambda x, at: np.log((np.exp(x) / np.exp(x).sum(-1, keepdims=True))[at]),
    ],
)
def test_the_probability_of_a_label(log_p):
    assert derived(-log_p(parameter("x", 3), 2))[-1] == "∂L/∂x = p - t"
    picked = log_p(parameter("x", 4, 3), (np.arange(4), LABELS))
    assert derived(-picked.sum())[-1] == "∂L/∂x = p - t"
    for mean in (-picked.mean(), -picked.sum() / 4, (-picked).sum() * 0.25):
        assert derived(mean)[-1] == "∂L/∂x = (p - t) / N"
    assert_text_matches(log_p(parameter("x", 4, 3), (LABELS, LABELS)) ** 2)  # not one of each row


def by_hand(x, axis):
    centred = x - x.mean(axis, keepdims=True)
    return centred * ((centred**2).mean(axis, keepdims=True) + 1e-5) ** -0.5


@pytest.mark.parametrize(
    ("normalise", "shape", "sum"),
    [
        (nn.BatchNorm1d(3), (4, 3), "Σ₀"),
        (nn.BatchNorm2d(3), (2, 3, 4, 4), "Σ₀,₂,₃"),
        (nn.LayerNorm(3), (4, 3), "Σ₁"),
        (lambda x: 2 * ((x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5)), (4, 3), "Σ₀"),
        (lambda x: 2 * ((x - x.mean(0)) / x.std(0)), (4, 3), "Σ₀"),
        (lambda x: parameter("γ", 3) * (x - x.mean(0)) / x.std(0), (4, 3), "Σ₀"),
        (lambda x: np.sin(by_hand(x, 1)), (4, 3), "Σ₁"),
    ],
)
def test_normalising_has_three_terms(normalise, shape, sum):
    found = derived(normalise(parameter("x", *shape)) * tx.rand(shape))
    assert f"∂L/∂x = (δ_x̂ - {sum}(δ_x̂) / N - x̂ ⊙ {sum}(δ_x̂ ⊙ x̂) / N) / σ" in found
    assert not re.search("reshape|spread", "".join(found))


def test_a_layers_weight_is_gamma():
    found = derived(nn.BatchNorm1d(3)(parameter("x", 4, 3)))
    assert {"ε = 1e-05", "y = x̂ ⊙ γ + β", "δ_x̂ = ∂L/∂x̂ = g ⊙ γ", "∂L/∂weight = Σ₀(g ⊙ x̂)"} <= {
        *found
    }


def test_what_only_looks_normalised_is_still_right():
    x = parameter("x", 3, 3)
    mean = x.mean(0).named("mean")
    for y in (
        (x - x.mean(1)) / x.std(1),
        (x - mean) / x.std(0, ddof=1),
        (x - mean) / x.std(0) + mean,
    ):
        assert_text_matches(y * tx.rand(3, 3))
    assert "∂L/∂mean" not in str(tx.explain(y))  # a part of its gradient went round it


def test_convolution_and_pooling():
    x, W, b = parameter("x", 2, 1, 6, 6), parameter("W", 2, 1, 3, 3), parameter("b", 2)
    found = derived(tx.max_pool2d(tx.conv2d(x, W, b, padding=1).named("u"), 2))
    assert found[-4:] == ["Gradients", "∂L/∂x = δ_u ⋆ᵀ W", "∂L/∂W = x ⋆ δ_u", "∂L/∂b = Σ₀,₂,₃(δ_u)"]
    assert {"y = maxpool(u)", "δ_u = ∂L/∂u = unpool(g, u)"} <= {*found}
    assert "(x ⋆ W)[n,o,i,j] = Σ_{c,p,q} x[n,c,i+p-1,j+q-1] W[o,c,p,q]" in found
    assert r"x \star W" in tx.explain(tx.conv2d(x, W)).latex


@pytest.mark.parametrize(
    "options", [{"stride": (2, 1), "padding": 1}, {"dilation": 2, "padding": "same"}, {"groups": 2}]
)
def test_the_line_of_notation_is_true(options):
    x, W = parameter("x", 1, 2, 5, 5), parameter("W", 4, 2 // options.get("groups", 1), 2, 3)
    y = tx.conv2d(x, W, **options)
    line = next(line for line in derived(y) if line.startswith("(x ⋆ W)"))
    place = re.sub(r"(\d)([a-z(])", r"\1*\2", re.search(r" x\[(.*?)\]", line)[1])
    entries, found = dict(np.ndenumerate(x.numpy())), np.zeros(y.shape)
    for (n, o, i, j), (c, p, q) in (
        (a, b) for a in np.ndindex(y.shape) for b in np.ndindex(W.shape[1:])
    ):
        at = eval(place, dict(zip("noijcpq", (n, o, i, j, c, p, q), strict=True)))
        found[n, o, i, j] += entries.get(at, 0) * W.numpy()[o, c, p, q]
    np.testing.assert_allclose(found, y.numpy())


def test_other_windows():
    assert "∂L/∂W = x ⋆ g" in derived(tx.conv1d(np.ones((3, 2, 7), int), parameter("W", 2, 2, 3)))
    assert "∂L/∂x = unpool(g, x)" in derived(tx.avg_pool2d(parameter("x", 1, 4, 4), 2))


def test_sizes_and_epsilons_have_letters():
    Q, K, V = (parameter(name, 5, 16) for name in "QKV")
    found = derived(tx.softmax(Q @ K.T / np.sqrt(16)).named("A") @ V, d_k=16)
    assert {"d_k = 16", "u2 = u1 / √d_k", "δ_u2 = ∂L/∂u2 = A ⊙ (g Vᵀ - Σ₁((g Vᵀ) ⊙ A))"} <= {*found}
    x = parameter("x", 4)
    assert derived(np.log(x**2 + 1e-8).mean(), eps=1e-8, n=4)[-1] == "∂L/∂x = 2 x / (n (x² + ε))"
    assert derived((x + parameter("b")).mean())[-1] == "∂L/∂b = 1"


def test_a_sum_without_keepdims_never_reads_as_one_with():
    C, v = parameter("C", 3, 3), tx.Tensor([1.0, 2.0, 3.0], label="v")
    assert "y = C / Σ₁(C)" in derived(C / C.sum(1, keepdims=True))
    assert "y = C / Σ₁(C)[None, :]" in derived(C / C.sum(1))
    assert "y = C / (s + 1)[None, :]" in derived(C / (C.sum(1).named("s") + 1))
    assert "y = Σ₁(C)[:, None] ⊙ v" in derived(C.sum(1, keepdims=True) * v)


def test_a_leftover_loop_variable_names_nothing():
    model, ws = nn.MLP([2, 2, 1]), [parameter(None), parameter(None)]
    loss = model([1.0, 2.0]).sum() * ws[0] * ws[1]
    names = {"ws": ws, "p": model.parameters()[-1], "w": ws[-1]}
    assert {"2.bias", "ws[1]"} <= {line[4:].split()[0] for line in derived(loss, **names)[-6:]}
    assert "∂L/∂b =" in str(tx.explain(loss, {"W": model[2].weight, "b": model[2].bias}))


def test_the_new_signs_survive_a_windows_pipe(monkeypatch):
    x = parameter("x", 2, 1, 3, 3)
    loss = np.linalg.norm(nn.BatchNorm2d(1)(nn.Conv2d(1, 1, 2)(x)))
    monkeypatch.setattr("sys.stdout", type("Pipe", (), {"encoding": "cp1252"}))
    assert "xhat" in (text := str(tx.explain(loss))) and "\\" not in text


def test_samples_in_columns():
    picked = tx.softmax(parameter("x", 3, 4), 0)[LABELS, np.arange(4)]
    assert derived(-np.log(picked).sum())[-1] == "∂L/∂x = p - tᵀ"


def test_each_of_several_norms_has_three_terms():
    model = nn.Sequential(nn.LayerNorm(3), nn.Linear(3, 4), nn.BatchNorm1d(4), nn.LayerNorm(4))
    found = derived(model(parameter("x", 5, 3)) * tx.rand(5, 4))
    assert sum(bool(re.search(r"\(δ_x̂\d? - Σ", line)) for line in found) == 3


def test_a_number_that_only_happens_to_be_a_size_stays_a_number():
    assert derived((parameter("x", 3) ** 3).sum() / 3)[-1] == "∂L/∂x = x²"
    assert "√" not in "".join(derived(parameter("A", 2, 9) @ parameter("B", 9, 4) / 3))


def test_a_new_axis_is_no_scatter():
    assert derived(parameter("C", 3, 3) + parameter("v", 3)[:, None])[-1] == "∂L/∂v = Σ₁(g)"


@pytest.mark.parametrize(
    ("function", "line"),
    [
        (lambda x, v, A, C: (x @ v) * x, "∂L/∂x = g · (x · v) + v · Σ(g ⊙ x)"),
        (lambda x, v, A, C: A @ (C * C), "∂L/∂C = (2 Aᵀ g) ⊙ C"),
        (lambda x, v, A, C: -(C @ A) * A, "y = (-C A) ⊙ A"),
        (lambda x, v, A, C: (C @ A) / A, "y = (C A) / A"),
        (lambda x, v, A, C: np.linalg.det(C), "∂L/∂C = L · inv(C)ᵀ"),
        (lambda x, v, A, C: np.log(np.exp(x - x.max()).sum()) - (x - x.max())[1], "∂L/∂x = p - t"),
        (lambda x, v, A, C: -log_shares(C)[np.arange(3), [0, 2, 2]].mean(), "∂L/∂C = (p - t) / N"),
        (lambda x, v, A, C: tx.nn.BatchNorm1d(3).eval()(C), "ε = 1e-05"),
        (lambda x, v, A, C: (C * 3**-0.5) @ A.T, "y = C Aᵀ / √d"),
    ],
)
def test_other_spellings(function, line):
    result = function(parameter("x", 3), parameter("v", 3), *(parameter(n, 3, 3) for n in "AC"))
    assert f"  {line}" in str(tx.explain(result)).splitlines()


def log_shares(scores):
    shifted = scores - scores.max(1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))


def test_leftovers_of_loops_over_pairs_and_layers_rename_nothing():
    pairs = [(tx.nn.Parameter(np.eye(2)), tx.nn.Parameter(np.ones(2))) for _ in range(2)]
    layers, h = [tx.nn.Linear(2, 2), tx.nn.Linear(2, 2)], np.ones((3, 2))
    for w, b in pairs:
        h = np.tanh(h @ w + b)
    for layer in layers:
        h = layer(h)
    text = str(tx.explain(h.sum(), names=locals()))
    assert all(f"∂L/∂{x} =" in text for x in ("pairs[1][0]", "pairs[1][1]", "layers[1].weight"))
