import gc
import io
import signal
import sys
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest

import tinygrad_xor as tx
from tinygrad_xor import terminal
from tinygrad_xor.training import NonFiniteLoss, accuracy
from tinygrad_xor.training.steps import Steps

RNG = np.random.default_rng(0)
X = RNG.normal(size=(11, 3))
LABELS = (X[:, 0] > 0).astype(int)
Y = X @ [[1.0], [-2.0], [0.5]]
both_ways = pytest.mark.parametrize("compiled", [True, False])


def network(seed=0, dtype=None):
    tx.manual_seed(seed)
    model = tx.nn.Sequential(
        tx.nn.Linear(3, 5, bias=False, dtype=dtype),
        tx.nn.BatchNorm1d(5, dtype=dtype),
        tx.nn.Dropout(0.2),
        tx.nn.Linear(5, 2, dtype=dtype),
    )
    return model, tx.optim.Adam(model.parameters(), lr=0.02)


def line(lr=0.05):
    tx.manual_seed(0)
    model = tx.nn.Linear(3, 1)
    return model, tx.optim.SGD(model.parameters(), lr=lr)


def weights(model):
    return np.concatenate([np.ravel(x.numpy()) for x in model.state_dict().values()])


def noting(seen):
    """A loss that notes its targets, for eager runs."""

    def loss_fn(prediction, target):
        seen.append(target.numpy())
        return tx.mse_loss(prediction, target)

    return loss_fn


@both_ways
@pytest.mark.parametrize("batch_size", [None, 1, 4, 100])
def test_equals_gradient_descent_in_numpy(compiled, batch_size):
    model, optimizer = line()
    w, b, size, expected = model.weight.numpy(), model.bias.numpy(), batch_size or 11, []
    for _ in range(3):
        total = 0
        for i in range(0, 11, size):
            error = X[i : i + size] @ w.T + b - Y[i : i + size]
            total += (error**2).sum()
            w = w - 0.05 * 2 * error.T @ X[i : i + size] / len(error)
            b = b - 0.05 * 2 * error.mean()
        expected.append(total / 11)
    history = tx.fit(model, tx.mse_loss, optimizer, X, Y, 3, batch_size, False, compile=compiled)
    np.testing.assert_allclose(weights(model), np.append(w, b), rtol=1e-12)
    np.testing.assert_allclose(history.loss, expected, rtol=1e-12)
    assert (history.epochs, history.steps) == (3, 3 * -(-11 // size))
    assert history.compiled is compiled


@pytest.mark.parametrize("drop_last", [False, True])
def test_runs_in_parts_and_eager_runs_follow_the_same_path(drop_last):
    def run(parts, **options):
        model, optimizer = network()
        options |= {"batch_size": 4, "drop_last": drop_last}
        fits = [tx.fit(model, tx.cross_entropy, optimizer, X, LABELS, n, **options) for n in parts]
        return np.concatenate([weights(model), *(history.loss for history in fits)])

    whole = run([10])
    np.testing.assert_array_equal(run([5, 5]), whole)
    np.testing.assert_array_equal(run([10], validation=(X, LABELS), metrics="accuracy"), whole)
    np.testing.assert_allclose(run([10], compile=False), whole, rtol=1e-9)


def test_a_rare_short_batch_is_trained_on_like_any_other():
    def run(parts, **options):
        model, optimizer = line()
        for epochs in parts:
            tx.fit(model, tx.mse_loss, optimizer, x, y, epochs, 2, **options)
        return weights(model)

    x, y = np.tile(X, (3, 1)), RNG.normal(size=(33, 1))
    np.testing.assert_array_equal(run([1, 3]), run([4]))
    np.testing.assert_allclose(run([4]), run([4], compile=False), rtol=1e-12)


def test_each_epoch_sees_each_row_once_in_a_new_order():
    def orders(seed):
        (model, optimizer), seen = line(), []
        tx.manual_seed(seed)
        tx.fit(model, noting(seen), optimizer, X, np.arange(11)[:, None], 3, 4, compile=False)
        return np.concatenate(seen).reshape(3, 11)

    first = orders(1)
    assert (np.sort(first) == np.arange(11)).all()
    assert len(np.unique(first, axis=0)) == 3
    assert (orders(1) == first).all() and (orders(2) != first).any()


@pytest.mark.parametrize(
    "form", [np.ndarray.tolist, pd.DataFrame, tx.Tensor, np.asfortranarray, np.uint8, np.bool_]
)
def test_data_in_any_form_takes_the_models_dtype(form):
    def run(x, y):
        tx.manual_seed(0)
        layer = tx.nn.Linear(2, 1, dtype="float32")

        def model(batch):
            assert batch.dtype == np.float32
            return layer(batch - 1)

        def loss_fn(prediction, target):
            assert target.dtype == np.float32
            return ((-target + prediction) ** 2).mean()

        optimizer = tx.optim.SGD(layer.parameters(), lr=0.1)
        tx.fit(model, loss_fn, optimizer, x, y, 2, 3, validation=(x, y), compile=False)
        return weights(layer)

    x, y = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]]), np.array([[0.0], [1], [1], [0]])
    np.testing.assert_array_equal(run(form(x), form(y)), run(x, y))


def test_indices_and_labels_stay_integers():
    def loss_fn(scores, labels):
        assert labels.dtype.kind == "i"
        return tx.cross_entropy(scores, labels)

    table = tx.nn.Parameter(np.zeros((3, 3), np.float32))
    optimizer = tx.optim.SGD([table], lr=1.0)
    history = tx.fit(lambda i: table[i], loss_fn, optimizer, [0, 1, 2], [1, 2, 0], epochs=5)
    assert history.compiled and table.numpy().argmax(axis=1).tolist() == [1, 2, 0]


def test_validation_and_metrics_are_measured_in_evaluation_mode():
    model, optimizer = network()
    x, y = np.tile(X, (100, 1)) + 0.5, np.tile(LABELS, 100)  # more rows than one prediction takes
    metrics = ["accuracy", lambda scores, _: scores.max()]
    history = tx.fit(
        model, tx.cross_entropy, optimizer, X, LABELS, 3, validation=(x, y), metrics=metrics
    )
    assert model.training
    model.eval()
    assert list(history) == "loss accuracy lambda val_loss val_accuracy val_lambda".split()  # noqa: SIM905
    assert history["val_loss"][-1] == pytest.approx(tx.cross_entropy(model(x), y).item())
    assert history["accuracy"][-1] == (model(X).numpy().argmax(1) == LABELS).mean()
    assert history["val_lambda"][-1] == pytest.approx(model(x).max().item())


def test_accuracy_takes_labels_rows_and_probabilities():
    scores = [[2.0, 1.0], [0.0, 3.0], [1.0, 0.0]]
    assert accuracy(scores, [0, 1, 1]) == accuracy(scores, np.eye(2)[[0, 1, 1]]) == 2 / 3
    assert accuracy([[0.9], [0.2]], [1, 1]) == 0.5
    with pytest.raises(tx.Error, match="logits"):
        accuracy([[3.0], [0.2]], [1, 1])
    with pytest.raises(tx.Error, match=r"\(3, 1\)"):
        accuracy(scores, [[0], [1], [1]])


def test_modes_are_restored_and_a_frozen_layer_stays_frozen():
    model, optimizer = network()
    tx.fit(model.eval(), tx.cross_entropy, optimizer, X, LABELS, 2, compile=False)
    assert not model.training and model[1].num_batches_tracked.item() == 2
    model.train()[1].eval()
    tx.fit(model, tx.cross_entropy, optimizer, X, LABELS, 2, metrics="accuracy", compile=False)
    assert model.training and not model[1].training and model[1].num_batches_tracked.item() == 2


def test_schedule_steps_after_each_epoch():
    model, optimizer = line()
    schedule = tx.optim.StepLR(optimizer, 1, 0.5)
    tx.fit(model, tx.mse_loss, optimizer, X, Y, 3, schedule=schedule)
    twin, by_hand = line()
    for by_hand.lr in (0.05, 0.025, 0.0125):
        tx.fit(twin, tx.mse_loss, by_hand, X, Y, compile=False)
    np.testing.assert_allclose(weights(model), weights(twin), rtol=1e-12)


def test_early_stopping_ends_with_the_best_weights():
    model, optimizer = line()
    history = tx.fit(model, tx.mse_loss, optimizer, X, Y, 500, validation=(X, Y / 2), patience=3)
    best = history["val_loss"].argmin() + 1
    assert history.stopped_early and 1 < history.best_epoch == best == history.epochs - 3
    assert tx.mse_loss(model(X), Y / 2).item() == history["val_loss"].min()


def test_early_stopping_without_validation_watches_the_training_loss():
    model, optimizer = line()
    history = tx.fit(model, tx.mse_loss, optimizer, X, Y, 5000, patience=4, min_delta=1e-3)
    gains = -np.diff(history.loss)
    assert history.stopped_early and (gains[-4:] <= 1e-3).all() and gains[-5] > 1e-3


@both_ways
def test_a_non_finite_loss_stops_at_its_step_and_leaves_the_last_good_state(compiled):
    x = X.copy()
    x[9, 1] = np.nan
    model, optimizer = network()
    with pytest.raises(NonFiniteLoss, match=r"nan at step 3, in epoch 1. Row 9 of x") as caught:
        tx.fit(model, tx.cross_entropy, optimizer, x, LABELS, 5, 4, False, compile=compiled)
    assert caught.value.step == 2 and caught.value.rows.tolist() == [8, 9, 10]
    assert "tx.diagnose" in str(caught.value)
    draw = tx.rand().item()
    twin, optimizer = network()
    tx.fit(twin, tx.cross_entropy, optimizer, X[:8], LABELS[:8], 1, 4, False, compile=compiled)
    np.testing.assert_array_equal(weights(model), weights(twin))
    assert draw == tx.rand().item()


def test_divergence_keeps_the_history_so_far():
    def diverge(compiled):
        model, optimizer = line(lr=20.0)
        with pytest.raises(NonFiniteLoss, match="lower learning rate") as caught:
            tx.fit(model, tx.mse_loss, optimizer, X, Y, 10_000, compile=compiled)
        assert np.isfinite(weights(model)).all()
        return caught.value.history.loss

    eager = diverge(False)
    assert len(eager) > 50
    np.testing.assert_allclose(diverge(True), eager, rtol=1e-9)


@both_ways
def test_ctrl_c_lets_the_steps_in_hand_finish(monkeypatch, compiled):
    calls, take = [], Steps.take

    def pressing(*args):
        calls.append(args)
        if len(calls) == 30:
            signal.raise_signal(signal.SIGINT)
        take(*args)

    monkeypatch.setattr(Steps, "take", pressing)
    model, optimizer = network()
    with pytest.raises(KeyboardInterrupt) as caught:
        tx.fit(model, tx.cross_entropy, optimizer, X, LABELS, 10**9, 4, compile=compiled)
    error = caught.value
    assert error.step == optimizer.state[model[0].weight]["step"].item() >= 30
    assert error.history.epochs == error.step // 3 and len(calls) == 30
    assert f"after step {error.step}," in error.__notes__[-1]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_model_that_cannot_be_compiled_trains_eagerly_and_says_why_once():
    def branching(prediction, target):
        loss = tx.mse_loss(prediction, target)
        return loss if loss.item() > 1 else 2 * loss

    model, optimizer = line()
    with pytest.warns(RuntimeWarning, match=r"(?s)eagerly.*if loss\.item\(\) > 1") as said:
        history = tx.fit(model, branching, optimizer, X, Y, 6, 4)
    assert len(said) == 1 and said[0].filename == __file__ and not history.compiled
    twin, optimizer = line()
    with warnings.catch_warnings(action="error"):
        assert tx.fit(twin, branching, optimizer, X, Y, 6, 4, compile=False) == history


@pytest.mark.parametrize("takes_batches", [False, True])
def test_a_model_of_values_trains_as_its_tensor_twin(takes_batches):
    twin, twins_optimizer = line()
    *w, b = values = [tx.Value(number) for number in weights(twin)]

    def one(row):
        return [sum(wi * xi for wi, xi in zip(w, row, strict=True)) + b]

    model = (lambda batch: [one(row) for row in batch]) if takes_batches else one
    history = tx.fit(model, tx.mse_loss, tx.optim.SGD(values, 0.05), X, Y, 2, 4, False)
    assert history.compiled
    expected = tx.fit(twin, tx.mse_loss, twins_optimizer, X, Y, 2, 4, False, compile=False)
    np.testing.assert_allclose([value.data for value in values], weights(twin), rtol=1e-12)
    np.testing.assert_allclose(history.loss, expected.loss, rtol=1e-12)


def test_more_epochs_take_no_more_memory():
    x = RNG.normal(size=(20_000, 3))

    def peak(epochs):
        model, optimizer = line()
        gc.collect()
        tracemalloc.start()
        tx.fit(model, tx.mse_loss, optimizer, x, x[:, :1], epochs, 10_000, compile=False)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(60) < 1.5 * peak(10)


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "delay", "wanted", "shown"),
    [
        (Terminal, 0, None, True),
        (Terminal, 3600, None, False),
        (Terminal, 0, False, False),
        (io.StringIO, 0, None, False),
        (io.StringIO, 3600, True, True),
    ],
)
def test_progress_shows_on_long_runs_in_a_terminal(monkeypatch, stream, delay, wanted, shown):
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setattr(terminal, "_DELAY", delay)
    model, optimizer = line()
    tx.fit(model, tx.mse_loss, optimizer, X, Y, 3, compile=False, progress=wanted)
    assert ("epoch 3 loss=" in sys.stderr.getvalue()) if shown else not sys.stderr.getvalue()


def test_history_plots_its_losses():
    from matplotlib.figure import Figure

    model, optimizer = line()
    history = tx.fit(model, tx.mse_loss, optimizer, X, Y, 4, validation=(X, -Y), compile=False)
    history.plot(ax=(ax := Figure().subplots()))
    assert [list(curve.get_ydata()) for curve in ax.lines] == [list(c) for c in history.values()]
    with pytest.raises(tx.Error, match=r"'accuracy'.*'val_loss'"):
        history.plot("accuracy")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": Y[:5]}, r"\(11, 3\) and \(5, 1\)"),
        ({"x": X[:0], "y": Y[:0]}, "at least one sample"),
        ({"y": Y.ravel()}, r"\(11, 1\).*\(11,\)"),
        ({"y": ["a"] * 11}, "real numbers"),
        ({"epochs": 2.5}, "epochs"),
        ({"epochs": -1}, "epochs"),
        ({"batch_size": 0}, "batch_size"),
        ({"patience": 0}, "patience"),
        ({"patience": 1, "min_delta": -1}, "min_delta"),
        ({"validation": X}, "pair"),
        ({"validation": (X[:, :2], Y)}, r"\(\d+, 2\)"),
        ({"validation": (X, Y.ravel())}, "target has shape"),
        ({"metrics": ["f1"]}, "'f1'"),
        ({"metrics": {"loss": tx.l1_loss}}, "'loss'"),
        ({"schedule": tx.optim.StepLR(line()[1], 1)}, "this optimizer"),
        ({"optimizer": line()[1]}, "none of the optimizer's parameters"),
        ({"optimizer": tx.optim.SGD}, "an optimizer such as"),
        ({"model": tx.nn.Linear}, "Module"),
        ({"loss_fn": "mse"}, "loss_fn"),
        ({"loss_fn": lambda y, t: y - t}, "one number"),
        ({"resume": True}, "checkpoint="),
        ({"checkpoint": "no/such/folder/run.safetensors"}, "folder"),
    ],
)
def test_bad_arguments_are_refused_and_change_nothing(change, message):
    model, optimizer = line()
    before = weights(model)
    arguments = {"model": model, "loss_fn": tx.mse_loss, "optimizer": optimizer, "x": X, "y": Y}
    with pytest.raises(tx.Error, match=message):
        tx.fit(**arguments | change)
    np.testing.assert_array_equal(weights(model), before)


@both_ways
@pytest.mark.parametrize("trained", [slice(None), slice(1)])
def test_a_backward_pass_after_fit_gives_its_own_gradients(compiled, trained):
    model, _ = line()
    optimizer = tx.optim.SGD(model.parameters()[trained], lr=0.05)
    tx.fit(model, tx.mse_loss, optimizer, X, Y, epochs=3, compile=compiled)
    tx.mse_loss(model(X), Y).backward()
    slope = 2 * (model(X).numpy() - Y) / len(X)
    np.testing.assert_allclose(model.weight.grad.numpy(), slope.T @ X)
    np.testing.assert_allclose(model.bias.grad.numpy(), slope.sum(axis=0))
