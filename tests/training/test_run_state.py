"""Whatever a run touches is its state, and whatever it measures is measured rightly."""

import copy
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import tinygrad_xor as tx
from tinygrad_xor import nn
from tinygrad_xor.training import CheckpointError, NonFiniteLoss, accuracy

X = np.random.default_rng(0).normal(size=(9, 2))
Y = X @ [[1.0], [-2.0]]
both_ways = pytest.mark.parametrize("compiled", [True, False])


@pytest.fixture
def saving(tmp_path):
    return {"checkpoint": tmp_path / "run.safetensors", "resume": True}


def line(lr=0.1):
    tx.manual_seed(0)
    model = nn.Linear(2, 1)
    return model, tx.optim.SGD(model.parameters(), lr)


def numbers(model):
    return {name: x.tolist() for name, x in model.state_dict().items()}


class Noisy(nn.Module):
    def __init__(self):
        self.norm, self.out = nn.BatchNorm1d(2), nn.Linear(2, 1)

    def forward(self, x):
        return self.out(tx.dropout(self.norm(x), 0.3, self.training))


@both_ways
@pytest.mark.parametrize("asleep", [False, True])
@pytest.mark.parametrize(
    "wrap",
    [lambda net: lambda x: net(x), lambda net: net.forward, lambda net: lambda x: net.forward(x)],
)
def test_a_function_trains_and_validates_as_its_module(wrap, asleep, compiled):
    def run(wrap):
        tx.manual_seed(0)
        net = Noisy().train(not asleep)
        optimizer, options = tx.optim.SGD(net.parameters(), 0.1), {"compile": compiled}
        history = tx.fit(
            wrap(net), tx.mse_loss, optimizer, X, Y, 3, validation=(X + 50, Y), **options
        )
        assert history.compiled is compiled and net.training is net.norm.training is not asleep
        return history, numbers(net)

    assert run(wrap) == run(lambda net: net)


def test_a_teacher_and_a_frozen_backbone_stay_in_evaluation_mode():
    teacher, backbone, head = Noisy().eval(), Noisy().eval(), nn.Linear(1, 1)
    optimizer = tx.optim.SGD(backbone.parameters() + head.parameters(), 0.01)
    tx.fit(lambda x: head(backbone(x)) - teacher(x), tx.mse_loss, optimizer, X, Y, 2)
    assert teacher.norm.num_batches_tracked.item() == backbone.norm.num_batches_tracked.item() == 0


@pytest.mark.filterwarnings("ignore:fit is training eagerly")
def test_what_a_module_assigns_to_itself_is_resumed(saving):
    class Warming(nn.Module):
        def __init__(self):
            self.line, self.calls, self.mean, self.last = nn.Linear(2, 1), 0, np.zeros(2), None
            self.register_buffer("peak", 0.0)

        def forward(self, x):
            self.calls += 1
            self.mean += x.numpy().mean(0) / 10
            self.peak = self.peak + 1
            before, self.last = 0 if self.last is None else self.last, x.sum().detach()
            return self.line(x - self.mean) * min(self.calls / 5, 1) + (before + self.peak) / 50

    def run(*stops, **options):
        for epochs in stops:
            tx.manual_seed(0)
            model = Warming()
            optimizer = tx.optim.SGD(model.parameters(), 0.1)
            tx.fit(model, tx.mse_loss, optimizer, X, Y, epochs, 3, **options)
        return numbers(model), model.calls, model.mean.tolist()

    assert run(1, 2, 4, **saving) == run(4)


def test_a_run_with_other_state_than_its_file_is_refused(saving):
    (model, _), scale = line(), nn.Parameter(1.0)
    optimizer, total = tx.optim.SGD([*model.parameters(), scale], 0.01), tx.Tensor(0.0)
    tx.fit(model, lambda y, t: tx.mse_loss(y * scale, t), optimizer, X, Y, 1, **saving)

    def counting(y, t):
        total.assign(total + 1)
        return tx.mse_loss(y * scale, t)

    tx.fit(model, counting, optimizer, X, Y, 2, **saving)
    with pytest.raises(CheckpointError, match="Beside the model"):
        tx.fit(model, tx.mse_loss, optimizer, X, Y, 3, **saving)


@pytest.mark.parametrize(
    "freeze",
    [
        lambda m: m.requires_grad_(False),
        lambda m: m.w.requires_grad_(False),
        lambda m: setattr(m, "requires_grad", False),
    ],
)
def test_a_frozen_tensor_stays_a_parameter(freeze):
    model = nn.Module()
    model.w = tx.Tensor([1.0], requires_grad=True)
    freeze(model)
    assert not model.w.requires_grad
    assert list(model.state_dict()) == list(copy.deepcopy(model).state_dict()) == ["w"]
    assert model.requires_grad_().w.requires_grad


def test_the_scripts_schedule_and_rate_count_on_a_resume(saving):
    def run(epochs, lr):
        model, optimizer = line(lr)
        schedule = tx.optim.CosineAnnealingLR(optimizer, epochs)
        tx.fit(model, tx.mse_loss, optimizer, X, Y, epochs, schedule=schedule, **saving)
        return optimizer.lr, schedule.base_lrs.item()

    assert [run(4, 0.1), run(8, 0.1), run(9, 0.05)] == [(0, 0.1), (0, 0.1), (0, 0.05)]


def test_a_new_rate_or_momentum_counts_on_a_resume(saving):
    model, optimizer = line()
    tx.fit(model, tx.mse_loss, optimizer, X, Y, 2, **saving)
    optimizer = tx.optim.SGD(model.parameters(), 0.001, momentum=0.5)
    tx.fit(model, tx.mse_loss, optimizer, X, Y, 3, **saving)
    assert (optimizer.lr, optimizer.param_groups[0]["momentum"]) == (0.001, 0.5)


def test_the_same_objects_go_back_to_the_files_epoch(saving):
    model, optimizer = line()
    options = {"schedule": tx.optim.StepLR(optimizer, 1, 0.5)}
    tx.fit(model, tx.mse_loss, optimizer, X, Y, 2, **options, **saving)
    tx.fit(model, tx.mse_loss, optimizer, X, Y, 3, **options)  # as if stopped before the next save
    tx.fit(model, tx.mse_loss, optimizer, X, Y, 4, **options, **saving)
    assert optimizer.lr == 0.1 / 16


@both_ways
def test_an_infinite_gradient_stops_before_its_step(compiled, saving):
    w = nn.Parameter(1.0)
    optimizer = tx.optim.SGD([w], 2.0)
    with pytest.raises(NonFiniteLoss, match="a gradient became inf at step 2") as caught:
        tx.fit(lambda x: np.sqrt(w), lambda y, t: y, optimizer, X, Y, 3, compile=compiled, **saving)
    assert caught.value.step == 1 and w.item() == 0
    saved = tx.load({"model": [nn.Parameter(9.0)], "epoch": 0}, saving["checkpoint"])
    assert (saved["model"][0].item(), saved["epoch"]) == (0, 1)


def test_weights_spoilt_by_the_update_are_neither_saved_nor_returned(saving):
    w = nn.Parameter([1.0, 1.0])
    optimizer = tx.optim.Adam([w], eps=0)
    with pytest.raises(NonFiniteLoss, match="eps above 0"):
        tx.fit(lambda x: w[0], lambda y, t: y, optimizer, X, Y, **saving)
    assert not saving["checkpoint"].exists()


def test_a_nan_in_the_validation_data_is_refused_unless_it_is_expected():
    (model, optimizer), gappy = line(), Y.copy()
    gappy[5], before = np.nan, numbers(model)
    with pytest.raises(tx.Error, match="Row 5 of the validation y"):
        tx.fit(model, tx.mse_loss, optimizer, X, Y, 9, validation=(X, gappy), patience=2)
    assert numbers(model) == before

    def masked(y, t):
        return np.where(np.isnan(t), 0, y - t).var()

    history = tx.fit(model, masked, optimizer, X, Y, validation=(X, gappy))
    assert np.isfinite(history["val_loss"]).all()


def test_accuracy_of_several_answers_and_of_bad_labels():
    assert accuracy([[0.8, 0.9], [0.1, 0.2]], [[1, 1], [0, 0]]) == 1
    assert accuracy([[0.8, 0.1], [0.1, 0.2]], [[1, 1], [0, 0]]) == 0.75
    assert accuracy([[np.nan, 0.0]], [0]) == 0
    for scores, labels in [(np.eye(2), [1, 2]), ([0.2, 0.9], [1, 2]), (np.eye(2), [0.5, 1])]:
        with pytest.raises(tx.Error, match=r"not valid|from 0 to 1"):
            accuracy(scores, labels)


@pytest.mark.parametrize(
    "loss_fn",
    [
        tx.binary_cross_entropy_with_logits,
        lambda z, t: tx.binary_cross_entropy_with_logits(z, t, pos_weight=2),
        lambda z, t: tx.binary_cross_entropy(tx.sigmoid(z), t),
    ],
)
def test_accuracy_cuts_logits_at_zero(loss_fn):
    model, optimizer = line(lr=0)
    model.load_state_dict({"weight": [[0.0, 0.0]], "bias": [0.2]})  # which could be a probability
    history = tx.fit(model, loss_fn, optimizer, X, np.ones((9, 1)), metrics="accuracy")
    assert history["accuracy"].tolist() == [1]


@both_ways
def test_a_change_in_place_does_not_reach_the_data(compiled):
    def run(halve):
        layer, optimizer = line()

        def loss_fn(y, t):
            return tx.mse_loss(y, halve(t))

        options = {"validation": (X, Y), "metrics": loss_fn, "compile": compiled}
        return tx.fit(lambda x: layer(halve(x)), loss_fn, optimizer, X, Y, 3, **options)

    assert run(lambda x: x.__itruediv__(2)) == run(lambda x: x / 2)


def test_validation_columns_are_matched_by_name():
    frame = pd.DataFrame(X, columns=["a", "b"])

    def run(validation):
        model, optimizer = line()
        return tx.fit(model, tx.mse_loss, optimizer, frame, Y, validation=(validation, Y))

    assert run(frame[["b", "a"]]) == run(frame) == run(X)
    with pytest.raises(tx.Error, match=r"\['a', 'c'\].*\['a', 'b'\]"):
        run(frame.rename(columns={"b": "c"}))


@pytest.mark.parametrize("is_module", [True, False])
def test_a_last_batch_of_one_row_names_the_fix(is_module):
    net = Noisy()
    before, model = numbers(net), net if is_module else lambda x: net(x)
    with pytest.raises(tx.Error, match="drop_last=True"):
        tx.fit(model, tx.mse_loss, tx.optim.SGD(net.parameters()), X, Y, 1, 4)
    assert (numbers(net) == before) is is_module


@pytest.mark.parametrize("setting", [{"dampening": 0.9}, {"maximize": True}, {"amsgrad": True}])
def test_a_setting_that_we_lack_is_refused(setting):
    optimizer = line()[1]
    state = optimizer.state_dict()
    state["param_groups"][0] |= {"dampening": 0, "maximize": False, "foreach": None, "fused": True}
    optimizer.load_state_dict(state)
    state["param_groups"][0] |= setting
    with pytest.raises(tx.Error, match=next(iter(setting))):
        optimizer.load_state_dict(state)


def test_a_schedule_goes_on_from_a_rate_set_by_hand():
    optimizer = line(lr=1.0)[1]
    schedule = tx.optim.CosineAnnealingLR(optimizer, T_max=10)
    schedule.step()
    optimizer.lr = 0.01
    schedule.step()
    assert optimizer.lr == pytest.approx(0.0092719, abs=1e-7)


def test_wide_predictions_are_scored_in_pieces():
    rng, classes = np.random.default_rng(0), 1500
    x, y = rng.normal(size=(4000, 2)), rng.integers(0, classes, 4000)
    model = nn.Linear(2, classes)

    def run(**metrics):
        optimizer = tx.optim.SGD(model.parameters(), 0)
        options = {"validation": (x, y), "metrics": metrics or None, "compile": False}
        return tx.fit(model, tx.cross_entropy, optimizer, x[:8], y[:8], **options)

    tracemalloc.start()
    history = run(accuracy="accuracy", total=lambda z, t: z.sum())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    scores = model(x).detach()
    assert peak < scores.numpy().nbytes
    assert history["val_loss"] == pytest.approx(tx.cross_entropy(scores, y).item(), rel=1e-12)
    assert history["val_total"] == pytest.approx(scores.sum().item(), rel=1e-9)
    assert history["val_accuracy"] == pytest.approx(accuracy(scores, y), rel=1e-12)
    assert run(spread=lambda z, t: z.std())["val_spread"] == scores.std().item()


@pytest.mark.parametrize("kind", ["step", "cosine"])
def test_the_same_optimizer_resumes_under_a_new_schedule(kind, saving):
    def run(model, optimizer, epochs):
        schedule = tx.optim.StepLR(optimizer, 2, 0.5)
        if kind == "cosine":
            schedule = tx.optim.CosineAnnealingLR(optimizer, epochs)
        tx.fit(model, tx.mse_loss, optimizer, X, Y, epochs, schedule=schedule, **saving)
        return numbers(model), optimizer.lr

    run(*line(), 4)
    in_a_new_process = run(*line(), 8)
    saving["checkpoint"].unlink()
    same = line()
    run(*same, 4)
    assert run(*same, 8) == in_a_new_process


class Lookahead(tx.optim.SGD):
    def __init__(self, params):
        super().__init__(params, 0.1)
        self.slow = [p.detach() for p in self.parameters()]

    def step(self):
        super().step()
        with tx.no_grad():
            for p, slow in zip(self.parameters(), self.slow, strict=True):
                slow.assign(0.9 * slow + 0.1 * p)
                p.assign((p + slow) / 2)


class Remembering(nn.Linear):
    def __init__(self):
        super().__init__(2, 1)
        self.hidden, self.mean, self.counts = None, np.zeros(2), {"calls": 0}
        self.rng, self.log = np.random.default_rng(0), []

    def forward(self, x):
        self.mean[:] = 0.9 * self.mean + 0.1 * self.rng.normal(size=2)
        self.counts["calls"] += 1
        self.log.append(1)
        out = super().forward(x - self.mean) + 1 / self.counts["calls"]
        out = out if self.hidden is None else out + 0.1 * self.hidden[0] * self.hidden[1]
        self.hidden = out.detach(), np.tanh(out).detach()
        return out


@pytest.mark.parametrize("as_function", [False, True])
def test_nested_and_undeclared_state_resumes(as_function, saving):
    def run(epochs):
        tx.manual_seed(0)
        model = Remembering()
        called = (lambda x: model(x)) if as_function else model
        optimizer = Lookahead(model.parameters())
        tx.fit(called, tx.mse_loss, optimizer, X, Y, epochs, compile=False, **saving)
        return numbers(model)

    whole = run(6)
    saving["checkpoint"].unlink()
    run(3)
    assert run(6) == whole


def test_patience_on_a_resume_is_named(saving):
    model, optimizer = line()
    tx.fit(model, tx.mse_loss, optimizer, X, Y, 2, validation=(X, Y), **saving)
    with pytest.raises(CheckpointError, match="had no patience"):
        tx.fit(model, tx.mse_loss, optimizer, X, Y, 4, validation=(X, Y), patience=2, **saving)


def test_validation_leaves_a_running_tensor_alone():
    def run(**options):
        (model, optimizer), mean = line(), tx.Tensor(np.zeros(2))

        def centred(x):
            mean.assign(0.9 * mean + 0.1 * x.mean(0))
            return model(x - mean)

        tx.fit(centred, tx.mse_loss, optimizer, X, Y, 3, **options)
        return mean.tolist()

    assert run(validation=(X + 5, Y)) == run()


def test_a_list_of_outputs_is_validated_as_a_tuple_is():
    def val_loss(kind):
        model, optimizer = line(0.0)
        rows = np.linspace(0, 1, 2050).reshape(-1, 2), np.zeros((1025, 1))
        return tx.fit(
            lambda x: kind([model(x), 2 * model(x)]),
            lambda p, t: (p[0] ** 2).mean() + (p[1] ** 2).mean(),
            *(optimizer, X, Y),
            validation=rows,
        )["val_loss"]

    assert val_loss(list) == val_loss(tuple)


def test_an_unrelated_softplus_does_not_make_outputs_logits():
    tx.manual_seed(0)
    model, s = nn.Sequential(nn.Linear(2, 1), nn.Sigmoid()), nn.Parameter(0.0)
    history = tx.fit(
        model,
        lambda p, t: tx.binary_cross_entropy(p, t) + 0.01 * tx.softplus(s),
        *(tx.optim.Adam([*model.parameters(), s], 0.3), X, (Y > 0) * 1.0, 200),
        metrics="accuracy",
    )
    assert history["accuracy"][-1] == 1


def test_rounded_soft_labels_are_classes():
    assert accuracy([[0.4, 0.3, 0.3]], [[0.03, 0.93, 0.03]]) == 0


def test_a_native_step_cancels_as_an_eager_one_does():
    w = nn.Parameter([0.1])
    history = tx.fit(lambda x: x * w, tx.l1_loss, tx.optim.SGD([w], 0.5), [[0.1]], [[0.1 * 0.1]])
    assert history.compiled and w.item() == 0.1


@pytest.mark.parametrize(
    "mix",
    [
        lambda h: np.cumsum(h, 0),
        lambda h: h - h.mean(0),
        lambda h: np.eye(1500)[::-1] @ h,
    ],
)
def test_rows_that_affect_each_other_are_measured_together(mix):
    x, layer = np.linspace(0, 1, 1500)[:, None], nn.Linear(1, 1)
    history = tx.fit(
        lambda x: mix(layer(x)), tx.mse_loss, tx.optim.SGD(layer.parameters(), 0), x, x,
        metrics={"error": tx.mse_loss}, compile=False,
    )  # fmt: skip
    assert history["error"] == pytest.approx(history.loss, rel=1e-12)


def test_data_that_ought_to_learn_is_refused():
    z, model, encoder = nn.Parameter(X), nn.Linear(2, 1), nn.Linear(2, 2)
    optimizer = tx.optim.SGD([z, *model.parameters(), *encoder.parameters()], 0.1)
    for x in z, encoder(X):
        with pytest.raises(tx.Error, match="takes data as fixed"):
            tx.fit(model, tx.mse_loss, optimizer, x, Y)
    tx.fit(model, tx.mse_loss, optimizer, nn.Linear(2, 2)(X), Y)
    assert np.array_equal(z.numpy(), X)
    tx.fit(lambda rows: model(z[rows]), tx.mse_loss, optimizer, np.arange(9), Y)
    assert not np.array_equal(z.numpy(), X)
