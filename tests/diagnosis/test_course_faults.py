"""The faults of a course's later weeks, each in several spellings."""

import numpy as np
import pytest

import tinygrad_xor as tx
from tests.diagnosis.networks import Scalar, T, X, Xor, moons, sequence_model
from tests.diagnosis.test_diagnose import kinds, only
from tinygrad_xor import nn


def scores(classes=3, **options):
    x, labels = moons()
    return nn.MLP([2, 16, classes], nn.Tanh, **options)(x), labels


def test_gradients_through_time():
    assert "first of the 60 steps" in only("vanishing-gradient", sequence_model(nn.RNN, 60)[1]())
    for scale, kind in ((0.05, "vanishing-gradient"), (1.0, "exploding-gradient")):
        U, W, h = (
            nn.Parameter(tx.randn(2, 16)),
            nn.Parameter(scale * tx.randn(16, 16)),
            np.zeros((4, 16)),
        )
        for x in 0.1 * tx.randn(60, 4, 2):
            h = np.tanh(x @ U + h @ W)
        assert "through time" in str(found := tx.diagnose(h.sum())) and found[-1].kind == kind


@pytest.mark.parametrize(
    ("flatten", "name"),
    [
        (np.round, "round"),
        (np.sign, "sign"),
        (lambda h: (h > 0) * 1.0, "greater"),
        (lambda h: (3 * h).astype(int), "astype"),
    ],
)
def test_a_gradient_of_exactly_zero(flatten, name):
    (x, labels), model = moons(), nn.MLP([2, 8, 2], nn.Tanh)
    loss = tx.cross_entropy(model[2](flatten(3 * model[0](x))), labels)
    for text in (only("zero-gradient", loss), only("zero-gradient", loss, model)):
        assert ".weight and" in text and name in text


def test_nll_loss_without_log_softmax():
    z, labels = scores()
    assert "raw scores" in only("not-log-probabilities", tx.nll_loss(z, labels))
    assert "raw scores" in only("not-log-probabilities", tx.nll_loss(z - 9, labels))
    assert "given probabilities" in only(
        "not-log-probabilities", tx.nll_loss(tx.softmax(z), labels)
    )
    assert not tx.diagnose(tx.nll_loss(np.log(tx.softmax(z) + 1e-8), labels))


def test_a_cross_entropy_with_no_minus():
    (z, labels), y = scores(), Xor()(X)
    rows, t = np.arange(len(z)), np.eye(3)[labels]
    for loss in (
        (t * np.log(tx.softmax(z))).sum(),
        (t * tx.log_softmax(z)).sum(1).mean(),
        np.log(tx.softmax(z)[rows, labels]).mean(),
        np.log(tx.softmax(z)[rows, labels] + 1e-9).mean(),
        tx.log_softmax(z)[rows, labels].mean(),
        (z[rows, labels] - tx.logsumexp(z, 1)).mean(),
        -tx.cross_entropy(z, labels),
        (T * np.log(y) + (1 - T) * np.log(1 - y)).mean(),
        (-T * np.log(y) + (1 - T) * np.log(1 - y)).mean(),
        sum(1 * tx.sigmoid(Scalar()(x)).log() for x in ([0, 1], [1, 0])),
    ):
        only("missing-minus", loss)


def test_softmax_over_the_batch():
    z, labels = scores()
    t = np.eye(3)[labels]
    for p in (tx.softmax(z, 0), np.exp(z) / np.exp(z).sum(0), np.exp(z) / np.exp(z).sum()):
        assert "along axis 1 alone" in only("softmax-over-batch", -(t * np.log(p)).mean())
    assert "softmax-over-batch" in kinds(tx.nll_loss(tx.log_softmax(z, 0), labels))
    tokens = nn.Linear(4, 5)(tx.randn(2, 5, 4))
    assert "transpose" in only("softmax-over-batch", tx.cross_entropy(tokens, np.ones((2, 5), int)))


def test_relu_on_the_logits():
    z, labels = scores(output=nn.ReLU)
    assert kinds(tx.cross_entropy(z, labels))[0] == "relu-on-logits"
    assert kinds(tx.cross_entropy(tx.dropout(z, 0.2), labels))[0] == "relu-on-logits"
    z, _ = scores(1)
    loss = tx.binary_cross_entropy(tx.sigmoid(np.maximum(z, 0)).ravel(), labels)
    assert kinds(loss)[0] == "relu-on-logits"


@pytest.mark.parametrize(
    ("output", "targets"), [(nn.Sigmoid, 2 * T - 1), (nn.Tanh, 5 * T), (nn.Softplus, T - 3)]
)
def test_targets_out_of_reach(output, targets):
    y = nn.MLP([3, 8, 1], nn.Tanh, output=output)(X)
    for loss in (tx.mse_loss(y, targets), ((y - targets) ** 2).sum(), tx.l1_loss(y, targets)):
        only("unreachable-targets", loss)
    assert not tx.diagnose(tx.mse_loss(y, T))


def test_targets_out_of_reach_of_values():
    model = Scalar()
    only("unreachable-targets", sum((model(x).tanh() - 3 * x[0]) ** 2 for x in ([0, 1], [1, 0])))


def test_a_first_loss_far_above_chance():
    z, labels = scores(10)
    assert "ln(10) = 2.3" in only("overconfident", tx.cross_entropy(60 * z, labels, "sum"))
    only("overconfident", -tx.log_softmax(60 * z)[np.arange(len(z)), labels].mean())
    assert not tx.diagnose(tx.cross_entropy(z, labels, "sum"))
    only("overconfident", tx.binary_cross_entropy_with_logits(z[:, 0] + 30, labels))


def test_row_sums_without_keepdims():
    counts = nn.Parameter(tx.randn(4, 4)) ** 2
    for wrong in (counts / counts.sum(1), counts / (counts.sum(1) + 1e-9), counts - counts.max(1)):
        assert "keepdims=True" in only("missing-keepdims", (wrong * tx.rand(4, 4)).sum())
    for right in (counts / counts.sum(1, keepdims=True), counts / counts.sum(0)):
        assert not tx.diagnose((right * tx.rand(4, 4)).sum())


def test_a_solved_hinge_loss_is_no_dead_layer():
    model = nn.MLP([3, 8, 1], nn.Tanh)
    model[2].bias.data = [9.0]
    assert not tx.diagnose(tx.relu(1 - model(X)).mean())
    model[2].bias.data = [-9.0]
    only("dead-units", tx.mse_loss(tx.relu(model(X)), T))


def log_shares(z, axis=1):
    z = z - z.max(axis, keepdims=True)
    return z - np.log(np.exp(z).sum(axis, keepdims=True))


@pytest.mark.parametrize(
    ("loss_of", "expected"),
    [
        (lambda z, at: -log_shares(z)[at].mean(), []),
        (lambda z, at: log_shares(z)[at].mean(), ["missing-minus"]),
        (lambda z, at: np.log2(tx.softmax(z).clip(1e-9, 1)[at]).mean(), ["missing-minus"]),
        (lambda z, at: -log_shares(z, 0)[at].mean(), ["softmax-over-batch"]),
        (lambda z, at: -log_shares(z * (z > 0))[at].mean(), ["relu-on-logits"]),
        (lambda z, at: -log_shares(np.where(z > 0, z, 0))[at].mean(), ["relu-on-logits"]),
        (lambda z, at: -log_shares(300 * z)[at].mean(), ["overconfident"]),
        (lambda z, at: np.linalg.norm(tx.sigmoid(z) - 5), ["unreachable-targets"]),
        (lambda z, at: ((c := np.exp(z[:3])) * c.sum(1) ** -1).std(), ["missing-keepdims"]),
    ],
)
def test_faults_that_are_spelled_by_hand(loss_of, expected):
    z, labels = scores()
    assert [x.kind for x in tx.diagnose(loss_of(z, (np.arange(len(z)), labels)))] == expected


def test_a_straight_through_rounding_is_a_nonlinearity():
    (x, labels), model = moons(), nn.MLP([2, 8, 2], None)
    u = model[0](x)
    assert not tx.diagnose(tx.cross_entropy(model[1](u + (np.round(u) - u).detach()), labels))


def test_a_recurrence_of_values_is_one_layer():
    w, u, h = tx.Value(0.3), tx.Value(0.5), tx.Value(0.0)
    for step in range(40):
        h = (w * h + u * np.sin(step)).tanh()
    assert "first of the 40 steps" in only("vanishing-gradient", (h + 0.9) ** 2)
