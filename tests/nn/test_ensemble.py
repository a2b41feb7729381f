"""Each member of an Ensemble learns as it would alone."""

import copy
import pickle

import numpy as np
import pytest

import tinygrad_xor as tx
from tests.compiler.support import assert_same
from tinygrad_xor import nn

rng = np.random.default_rng(0)
X = rng.normal(size=(22, 3))
LABELS, Y = (X[:, 0] * X[:, 1] > 0).astype(int), X[:, :1] * 3


def models(count, make=lambda: nn.MLP([3, 4, 1], None)):
    tx.manual_seed(0)
    return [make() for _ in range(count)]


def classifier():
    return nn.Sequential(nn.Linear(3, 20), nn.BatchNorm1d(20), lambda h: h.relu(), nn.Linear(20, 2))


@pytest.mark.parametrize(("count", "compiled"), [(3, True), (3, False), (18, True), (18, False)])
def test_members_learn_as_they_would_alone(count, compiled):
    def train(model, rate):
        tx.manual_seed(1)
        optimizer = tx.optim.RMSprop(model.parameters(), rate, eps=1e-3, weight_decay=0.1)
        options = {"validation": (X[::2], LABELS[::2]), "metrics": "accuracy", "compile": compiled}
        schedule = tx.optim.StepLR(optimizer, 2, 0.5)
        return tx.fit(
            model, tx.cross_entropy, optimizer, X, LABELS, 3, 8, schedule=schedule, **options
        )

    members, rates = models(count, classifier), np.linspace(0.001, 0.01, count)
    ensemble = nn.Ensemble(members)
    history = train(ensemble, rates)
    assert (history.compiled, history.epochs, history.loss.shape) == (compiled, 3, (3, count))
    for i in (0, -1):
        alone = train(members[i], rates[i])
        assert_same({name: curve[:, i] for name, curve in history.items()}, dict(alone), ulps=1e6)
        assert_same(ensemble[i].state_dict(), members[i].state_dict(), ulps=1e6)
    assert len(history.plot().collections) == 2


@pytest.mark.parametrize("compiled", [True, False])
def test_a_member_that_diverges_does_not_stop_the_rest(compiled):
    def train(model, rate):
        optimizer = tx.optim.SGD(model.parameters(), rate, momentum=0.5)
        return tx.fit(model, tx.mse_loss, optimizer, X, Y, 30, 11, False, compile=compiled)

    members, rates = models(4), [50, 0.01, 0.6, 0.02]
    ensemble = nn.Ensemble(members)
    history = train(ensemble, rates)
    for i, member in enumerate(members):
        try:
            alone = train(member, rates[i]).loss
        except tx.training.NonFiniteLoss as error:
            alone = np.append(error.history.loss, [np.nan] * 30)[:30]
        assert np.isnan(alone[-1]) == (i in (0, 2))
        np.testing.assert_allclose(history.loss[:, i], alone, rtol=1e-6)
        assert_same(ensemble[i].state_dict(), member.state_dict(), ulps=1e10)
    assert "nan" not in repr(history)
    with pytest.raises(tx.training.NonFiniteLoss, match="at step"):
        train(nn.Ensemble(models(2)), 50)


def test_a_run_resumes_with_its_rates_and_its_losses(tmp_path):
    def train(*stops):
        for epochs in stops:
            ensemble = nn.Ensemble(models(3))
            optimizer = tx.optim.SGD(ensemble.parameters(), [50, 0.01, 0.02], momentum=0.5)
            options = {"checkpoint": tmp_path / str(stops), "resume": True}
            history = tx.fit(ensemble, tx.mse_loss, optimizer, X, Y, epochs, 11, **options)
        return history.loss, ensemble.state_dict()

    assert_same(train(10, 14), train(14), ulps=1e3)


def test_it_is_a_module_like_any_other():
    members = models(20, lambda: nn.Sequential(nn.Linear(3, 50), nn.Dropout(), nn.Linear(50, 1)))
    ensemble = nn.Ensemble([*members, members[0]])
    assert list(ensemble.state_dict()) == list(members[0].state_dict())
    assert not np.allclose(*ensemble(X).numpy()[[0, -1]])  # each draws its own mask
    outputs = pickle.loads(pickle.dumps(copy.deepcopy(ensemble.eval())))(X)
    assert_same(outputs[:20], np.stack([member.eval()(X) for member in members]))
    assert_same([model(X) for model in ensemble][3], outputs[3])
    doubled = {name: 2 * x for name, x in ensemble.state_dict().items() if name[0] == "2"}
    assert_same(tx.functional_call(ensemble, doubled, X), 2 * outputs)
    assert "21 members" in repr(ensemble)


def test_validation_leaves_a_functionally_called_module_its_own_weights():
    (model,) = models(1)
    weights = model.parameters()

    def forward(x):
        return tx.functional_call(model, {n: 2 * p for n, p in model.named_parameters()}, x)

    tx.fit(forward, tx.mse_loss, tx.optim.SGD(weights), X, Y, 2, validation=(X, Y))
    assert list(map(id, model.parameters())) == list(map(id, weights))


@pytest.mark.parametrize("count", [2, 18])
def test_a_penalty_on_the_parameters_is_each_members_own(count):
    def train(model, weights):
        def loss(y, t):
            penalty = sum((w**2).sum() for w in weights())
            return tx.mse_loss(y, t) + penalty, {"penalty": penalty}

        return tx.fit(model, loss, tx.optim.SGD(model.parameters(), 0.05), X, Y, 5)

    members = models(count)
    ensemble = nn.Ensemble(members)
    together, alone = (train(model, model.parameters) for model in (ensemble, members[1]))
    assert_same({name: curve[:, 1] for name, curve in together.items()}, dict(alone))
    assert_same(ensemble[1:][0].state_dict(), members[1].state_dict())
    with pytest.raises(tx.Error, match="closure"):
        train(ensemble, ensemble.parameters().copy)


class Detour(nn.Module):
    def __init__(self, by_lambda):
        self.layer = nn.Linear(3, 1)
        self.way = (lambda x: self.layer(x)) if by_lambda else self.layer.forward

    def forward(self, x):
        return self.way(x)


def test_a_member_may_hold_its_own_methods_but_no_closure_on_itself():
    members = models(2, lambda: Detour(by_lambda=False))
    assert_same(nn.Ensemble(members)(X)[1], members[1](X))
    with pytest.raises(tx.Error, match="through a lambda"):
        nn.Ensemble(models(2, lambda: Detour(by_lambda=True)))


class Counts(nn.Linear):
    def forward(self, x):
        self.in_features += 1
        return super().forward(x)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: nn.Ensemble([]), "one or more"),
        (lambda: nn.Ensemble(nn.MLP([1, 1])), "one or more"),
        (lambda: nn.Ensemble([nn.MLP([1, 2]), nn.MLP([1, 3])]), "member 1 differs"),
        (lambda: nn.Ensemble(nn.MLP([1, 1], output=f) for f in (nn.ReLU, nn.Tanh)), "in '1'"),
        (lambda: nn.Ensemble(nn.MLP([1, 1], output=f) for f in (np.sin, np.cos)), "differs"),
        (lambda: nn.Ensemble(nn.MLP([1, 1], output=nn.Dropout(p)) for p in (0, 1)), "'1.p'"),
        (lambda: nn.Ensemble([Counts(3, 1)])(X), "'in_features'"),
        (lambda: nn.Ensemble(models(2))[2], "no member 2"),
        (lambda: tx.optim.SGD(nn.Ensemble(models(2)).parameters(), [1, 2, 3]), "3 rates"),
        (lambda: tx.optim.SGD(nn.Ensemble(models(2)).parameters(), [1, -2]), "not -2"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(tx.Error, match=cause):
        call()


@pytest.mark.parametrize("count", [2, 18])
def test_a_loss_that_calls_the_ensemble_calls_one_member(count):
    def losses(model):
        def loss_fn(prediction, target):
            return tx.mse_loss(prediction, target) + (model(-X) ** 2).mean()

        return tx.fit(model, loss_fn, tx.optim.SGD(model.parameters(), 0.01), X, Y, 3).loss

    members = models(count)
    assert losses(nn.Ensemble(members))[:, 1] == pytest.approx(losses(members[1]))


@pytest.mark.parametrize("count", [2, 18])
def test_a_metric_cannot_mix_the_members(count):
    ensemble = nn.Ensemble(models(count))
    stacks = ensemble.parameters()
    with pytest.raises(tx.Error, match="closure"):
        tx.fit(
            ensemble, tx.mse_loss, tx.optim.SGD(stacks), X, Y,
            metrics={"size": lambda prediction, target: stacks[0].sum()},
        )  # fmt: skip


def test_an_initialiser_goes_by_one_members_weight():
    ensemble = nn.Ensemble(nn.Linear(100, 50) for _ in range(20))
    nn.init.kaiming_normal_(ensemble.parameters()[0])
    assert ensemble[0].weight.std().item() == pytest.approx(0.02**0.5, rel=0.05)
    assert type(ensemble[0].weight) is nn.Parameter
