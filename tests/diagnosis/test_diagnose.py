import numpy as np
import pytest

import tinygrad_xor as tx
from tests.diagnosis.false_alarms import diagnoses
from tests.diagnosis.networks import HEALTHY, Scalar, T, X, Xor, moons, train
from tinygrad_xor import nn


def kinds(*args, **options):
    return [finding.kind for finding in tx.diagnose(*args, **options)]


def only(kind, *args, **options):
    (finding,) = tx.diagnose(*args, **options)
    assert finding.kind == kind
    return str(finding)


def fitting(model, scale=1):
    x, labels = moons()
    return tx.mse_loss(model(scale * x), labels[:, None])


@pytest.mark.parametrize("build", HEALTHY)
def test_silent_on_healthy_networks(build):
    assert {*map(str, diagnoses(build))} == {"No problems found."}


def test_saturation_is_no_fault_once_the_task_is_learnt():
    model = Xor()
    model.V.data = [[-10, -30, 10, -9], [20, 20, 0, 0], [20, 20, 0, 0]]
    model.W.data = [[20], [-20], [-10], [0]]
    assert not tx.diagnose(tx.binary_cross_entropy(model(X), T))
    only("saturated-units", tx.binary_cross_entropy(model(X), 1 - T))


def test_the_linear_xor_network():
    loss = 0.5 * ((Xor(activation=lambda u: u)(X) - T) ** 2).sum()
    assert "no nonlinearity between V and W" in only("no-nonlinearity", loss)


@pytest.mark.parametrize("steps", [0, 50])
@pytest.mark.parametrize("start", [0, 0.5])
def test_the_xor_network_that_starts_from_one_value(start, steps):
    model = Xor(scale=0)
    model.V.data = model.W.data = start
    train(tx.optim.SGD(model.parameters(), 0.11), lambda: tx.mse_loss(model(X), T), steps)
    assert "4 of the 4 units of V are identical" in only(
        "identical-units", tx.mse_loss(model(X), T)
    )


def test_equal_units_that_will_part_are_fine():
    model = Xor()
    model.V.data = 0
    assert not tx.diagnose(tx.mse_loss(model(X), T))


@pytest.mark.parametrize(
    "model",
    [
        nn.Sequential(nn.Linear(2, 8), nn.Dropout(), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 1)),
        nn.Sequential(
            lambda x: x.reshape(-1, 1, 1, 2), nn.Conv2d(1, 2, 1), nn.Flatten(), nn.Linear(4, 1)
        ),
    ],
)
def test_no_nonlinearity(model):
    only("no-nonlinearity", fitting(model))


def test_networks_of_values():
    only("no-nonlinearity", Scalar(activation=lambda a: a).loss())
    only("identical-units", Scalar(scale=0).loss())
    only("saturated-units", Scalar(scale=30).loss())
    only("dead-units", dead_values().loss())


def dead_values():
    model = Scalar(activation=tx.relu)
    for bias, *_ in model.layers[0]:
        bias.data = -5.0
    return model


@pytest.mark.parametrize(
    ("loss", "words"),
    [
        (lambda z: tx.cross_entropy(tx.softmax(z), [0, 1]), "softmax is applied twice"),
        (lambda z: tx.nll_loss(tx.log_softmax(tx.softmax(z)), [0, 1]), "softmax is applied twice"),
        (lambda z: tx.cross_entropy(np.exp(z) / np.exp(z).sum(1)[:, None], [0, 1]), "twice"),
        (lambda z: tx.cross_entropy(tx.sigmoid(z), [0, 1]), "softmax is applied after sigmoid"),
        (lambda z: tx.binary_cross_entropy_with_logits(tx.sigmoid(z)[0], [0, 1]), "sigmoid is"),
        (lambda z: tx.sigmoid(1 / (1 + np.exp(-z))).sum(), "sigmoid is applied twice"),
    ],
)
def test_applied_twice(loss, words):
    assert words in only("applied-twice", loss(nn.Linear(3, 2)(X[:2])))


def test_softmax_over_one_output():
    model = nn.MLP([2, 4, 1], nn.Tanh, output=nn.Softmax)
    assert "(in Softmax '3')" in only("single-output-softmax", fitting(model))
    only("single-output-softmax", tx.cross_entropy(nn.Linear(3, 1)(X), [0, 0, 0, 0]))


def test_crossed_broadcast():
    y = Xor()(X)
    assert "(4, 1) and (4,) to (4, 4)" in only("broadcast", ((y - T.ravel()) ** 2).mean())
    only("broadcast", -(T * np.log(y.ravel())).mean())
    centres = nn.Parameter(np.arange(4.0))
    assert not tx.diagnose(((y - y.ravel()) ** 2).mean() + np.exp(-((T - centres) ** 2)).sum())


def test_saturated_units():
    assert "tanh values after 0.weight" in only(
        "saturated-units", fitting(nn.MLP([2, 16, 1], nn.Tanh), 100)
    )
    model = Xor()
    model.W.data = model.W.detach() + 10
    assert "use cross-entropy" in only("saturated-units", tx.mse_loss(model(X), T))
    assert not tx.diagnose(tx.binary_cross_entropy(model(X), T))


@pytest.mark.parametrize("dead", [8, 16])
def test_dead_units(dead):
    model = nn.MLP([2, 16, 1])
    model[0].bias.data = np.where(np.arange(16) < dead, -20, 1)
    assert f"{dead} of the 16 after 0.weight" in only("dead-units", fitting(model))


def test_vanishing_and_exploding_gradients():
    deep = nn.MLP([2, *[16] * 8, 1], nn.Sigmoid)
    assert "at 0.weight they are" in only("vanishing-gradient", fitting(deep))
    wild = nn.MLP([2, *[32] * 6, 1])
    for layer in wild[::2]:
        nn.init.normal_(layer.weight)
    assert "at 0.weight they are" in only("exploding-gradient", fitting(wild))


def test_the_first_nan_of_the_forward_pass():
    class Logarithm(nn.Module):
        def forward(self, x):
            return np.log(x - 5)

    with np.errstate(all="ignore"):
        loss = fitting(nn.Sequential(nn.Linear(2, 2), Logarithm(), nn.Linear(2, 1)))
        overflow = tx.Value(1000.0).exp() * 2
    assert "log (in Logarithm '1') made the first NaN of the forward" in only("non-finite", loss)
    assert "exp made the first infinity of the forward pass, from 1000" in only(
        "non-finite", overflow
    )


def test_a_nan_in_the_data_or_a_parameter():
    model = Xor()
    x = tx.Tensor(np.where(X == 0, np.nan, X), label="x")
    assert "The data (x) that goes into matmul" in only("non-finite", model(x).sum())
    model.W.data = np.nan
    assert "A parameter (W, in Xor) already holds NaN" in only("non-finite", model(X).sum())


def test_a_mask_is_not_blamed():
    w = nn.Parameter([-1.0, 1.0])
    with np.errstate(all="ignore"):
        loss = tx.softmax(tx.Tensor([0, -np.inf]) + np.sqrt(w))[0]
    assert only("non-finite", loss).startswith("sqrt made the first NaN")


def test_the_first_infinity_of_the_backward_pass():
    w = nn.Parameter([0.0, 4.0])
    text = only("non-finite-gradient", (np.sqrt(2 * w) + 1).sum(), names=locals())
    assert (
        "sqrt made the first infinity of the backward pass, at 0. It reaches the gradient of w"
        in text
    )
    assert not tx.diagnose(np.where(w > 1, np.sqrt(w), w).sum())


def test_parameters_that_are_left_out():
    model = nn.MLP([2, 4, 1], nn.Tanh)
    optimizer = tx.optim.SGD(model[0].parameters(), 0.1)
    for given in [(optimizer,), (model, optimizer), (optimizer, model), (None, optimizer)]:
        assert "not hold 2.weight and 2.bias" in only("not-in-optimizer", fitting(model), *given)
    model[2].requires_grad_(False)
    assert not tx.diagnose(fitting(model), model, optimizer)
    model.spare = nn.Linear(1, 1, bias=False)
    assert "not reach spare.weight" in only("unreached-parameter", fitting(model), model)
    with tx.no_grad():
        only("no-gradient", fitting(model), model)


def test_the_result_and_that_nothing_changes():
    model = Xor(scale=0, activation=lambda u: u)
    loss = tx.mse_loss(model(X), T)
    diagnosis = tx.diagnose(loss)
    assert diagnosis and kinds(loss) == ["no-nonlinearity", "identical-units"]
    assert str(diagnosis).startswith("1. There is no") and "\n   Fix: " in repr(diagnosis)
    assert diagnosis[1].node is model.V and model.V.grad is None
    model.V.data = tx.rand(3, 4)  # the graph still holds the numbers of its forward pass
    assert tx.diagnose(loss) == diagnosis


def test_bad_arguments():
    with pytest.raises(tx.Error, match="not a float"):
        tx.diagnose(0.5)
    with pytest.raises(tx.Error, match=r"Module, an Optimizer.*not list"):
        tx.diagnose(tx.Value(1.0), [])
