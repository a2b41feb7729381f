"""`fit` with several inputs, with no target, with a loss of named terms, and with a callback."""

import numpy as np
import pandas as pd
import pytest

import tinygrad_xor as tx
from tests.compiler.support import assert_same
from tinygrad_xor import nn

pytestmark = pytest.mark.filterwarnings("error:fit is training eagerly")
rng = np.random.default_rng(0)
A, KINDS, Y = rng.normal(size=(10, 2)), rng.integers(3, size=10), rng.normal(size=(10, 1))


class Two(nn.Module):
    def __init__(self):
        tx.manual_seed(0)
        self.line, self.table = nn.Linear(2, 1), nn.Embedding(3, 1)

    def forward(self, a, kinds):
        return self.line(a) + self.table(kinds)


def by_hand(loss_of, epochs=3):
    model, curve = Two(), []
    optimizer = tx.optim.SGD(model.parameters(), 0.1)
    for rows in [slice(5), slice(5, 10)] * epochs:
        optimizer.zero_grad()
        loss = loss_of(model(A[rows], KINDS[rows]), Y[rows])
        loss.backward()
        optimizer.step()
        curve.append(loss.item())
    return np.reshape(curve, (-1, 2)).mean(1), loss_of(model(A, KINDS), Y).item()


def fit(loss, x, y=Y, epochs=3, wrap=lambda model: model, **options):
    model = Two()
    optimizer = tx.optim.SGD(model.parameters(), 0.1)
    return tx.fit(wrap(model), loss, optimizer, x, y, epochs, 5, False, **options)


FRAME = pd.DataFrame(A, columns=["u", "v"])


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize(
    ("x", "held", "wrap"),
    [
        ((A, KINDS), (A, KINDS), lambda m: m),
        ((A.tolist(), KINDS.tolist()), (A, KINDS), lambda m: m),
        ({"kinds": KINDS, "a": FRAME}, {"a": FRAME[["v", "u"]], "kinds": KINDS}, lambda m: m),
        ((A, pd.Series(KINDS)), (A, KINDS), lambda m: lambda both: m(*both)),
        ({"p": A, "q": KINDS}, {"p": A, "q": KINDS}, lambda m: lambda d: m(d["p"], d["q"])),
    ],
)
def test_several_inputs(x, held, wrap, compiled):
    history = fit(tx.mse_loss, x, wrap=wrap, validation=(held, Y), compile=compiled)
    curve, last = by_hand(tx.mse_loss)
    assert_same(history.loss, curve)
    assert history["val_loss"][-1] == pytest.approx(last)
    assert history.compiled == compiled


def test_a_tuple_of_rows_is_still_one_input_and_targets_can_be_several():
    model = nn.Linear(2, 1)
    optimizer = tx.optim.SGD(model.parameters(), 0)
    for rows in (tuple(A), tuple(map(tuple, A)), tuple(A[:2])):
        history = tx.fit(model, tx.mse_loss, optimizer, rows, tuple(Y[: len(rows)]))
        assert_same(history.loss[0], tx.mse_loss(model(np.array(rows)), Y[: len(rows)]))
    history = fit(
        lambda p, t: tx.mse_loss(p, t["y"] * t["w"]), (A, KINDS), {"y": Y / 2, "w": 2 + 0 * Y}
    )
    assert_same(history.loss, by_hand(tx.mse_loss)[0])


def test_no_target():
    def size(prediction, target=None):
        return (prediction**2).mean()

    history = fit(lambda p: size(p), (A, KINDS), None, validation=(A, KINDS))
    curve, last = by_hand(size)
    assert_same(history.loss, curve)
    assert history["val_loss"][-1] == pytest.approx(last)
    model = nn.Linear(2, 2)
    optimizer = tx.optim.SGD(model.parameters(), 0)
    history = tx.fit(model, tx.mse_loss, optimizer, A, validation=(A[:3], None))
    assert_same(history["val_loss"][0], tx.mse_loss(model(A[:3]), A[:3]))


def with_terms(prediction, target):
    error, size = tx.mse_loss(prediction, target), abs(prediction).mean()
    return error + size, {"error": error, "size": size}


@pytest.mark.parametrize("as_dict", [False, True])
def test_named_terms_are_kept_and_resumed(as_dict, tmp_path):
    def loss(*args):
        total, terms = with_terms(*args)
        return terms | {"loss": total} if as_dict else (total, terms)

    options = {"validation": ((A, KINDS), Y), "checkpoint": tmp_path / "run", "resume": True}
    fit(loss, (A, KINDS), epochs=1, **options)
    history = fit(loss, (A, KINDS), **options)
    assert_same(history.loss, by_hand(lambda *args: with_terms(*args)[0])[0])
    for prefix in ("", "val_"):
        assert_same(history[f"{prefix}error"] + history[f"{prefix}size"], history[f"{prefix}loss"])
    with pytest.raises(tx.Error, match="same loss"):
        fit(tx.mse_loss, (A, KINDS), **options)


def test_a_callback_sees_each_epoch_and_can_stop_the_run(tmp_path):
    seen = []

    def callback(history):
        seen.append(history.epochs)
        return history.loss[-1] < by_hand(tx.mse_loss)[0][1] if history.epochs > 2 else "no answer"

    history = fit(
        tx.mse_loss,
        (A, KINDS),
        epochs=9,
        callback=callback,
        checkpoint=tmp_path / "run",
        checkpoint_every=5,
    )
    assert (seen, history.stopped_early, history.compiled) == ([1, 2, 3], True, True)
    assert tx.load({"epoch": 0}, tmp_path / "run") == {"epoch": 3}


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: fit(tx.mse_loss, (A, KINDS[1:])), r"\(10, 2\) and \(9,\)"),
        (lambda: fit(tx.mse_loss, (A, KINDS, A)), "cannot take 3 inputs"),
        (lambda: fit(tx.mse_loss, {"a": A, "b": KINDS}), r"\['a', 'b'\]"),
        (lambda: fit(tx.mse_loss, (A, KINDS), validation=(A, Y)), "same parts"),
        (lambda: fit(lambda p, t: (p.sum(), 1), (A, KINDS)), "none of those"),
        (lambda: fit(lambda p, t: (p.sum(), {"all": p}), (A, KINDS)), "'all' must be one number"),
        (lambda: fit(with_terms, (A, KINDS), metrics={"size": tx.l1_loss}), "called 'size'"),
        (lambda: fit(tx.mse_loss, (A, KINDS), callback=3), "a function of the history"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(tx.Error, match=cause):
        call()
