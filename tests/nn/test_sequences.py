"""Sequence layers, ignored labels and draws. tests/nn/test_torch.py has their numbers."""

import numpy as np
import pytest

import tinygrad_xor as tx
from tests.compiler.support import assert_same
from tinygrad_xor import nn

rng = np.random.default_rng(0)
X, LENGTHS = rng.normal(size=(5, 3, 4)), np.array([5, 0, 2])
IS_PADDING = np.arange(5)[:, None] >= LENGTHS
MODELS = {
    "RNN(4, 3, 2, dropout=0.3)": lambda m, x: m(x, lengths=LENGTHS)[0],
    "LSTM(4, 3, bidirectional=True)": lambda m, x: m(x, lengths=LENGTHS)[1][1],
    "GRU(4, 3, batch_first=True)": lambda m, x: m(x)[0],
    "MultiheadAttention(4, 2, 0.3)": lambda m, x: m(x, x, x, IS_PADDING.T, is_causal=True)[0],
    "Conv1d(3, 2, 2)": lambda m, x: m(x) + tx.randn(3, dtype=x.dtype),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("layer", MODELS)
def test_a_layer_compiles_maps_differentiates_twice_and_keeps_its_dtype(layer, dtype):
    model = eval(layer, vars(nn)).astype(dtype)

    def everything(xs):
        model.zero_grad()
        slopes = tx.vmap(tx.grad(lambda x: np.sum(MODELS[layer](model, x) ** 2)))(xs)
        np.sum(slopes**2).backward()
        return [slopes.detach(), *(p.grad for p in model.parameters())]

    def outcome(fn):
        tx.manual_seed(0)
        return fn(tx.Tensor([X, -X], dtype=dtype))

    expected = outcome(everything)
    assert_same(outcome(tx.compile(everything)), expected, ulps=5000)
    assert all(x.dtype == dtype and np.isfinite(x).all() for x in expected)
    assert MODELS[layer](model, tx.Tensor(X, dtype=dtype)).dtype == dtype


def test_padding_changes_nothing_even_if_it_is_nan():
    layer = nn.LSTM(4, 3, 2, bidirectional=True)
    out, (h, _) = layer(np.where(IS_PADDING[..., None], np.nan, X), lengths=LENGTHS)
    alone, (h_alone, _) = layer(X[:2, 2])
    assert_same([out[:2, 2], h[:, 2]], [alone, h_alone])
    assert not out.numpy()[IS_PADDING].any() and not h[:, 1].any()


@pytest.mark.parametrize("run", [lambda fn: fn, tx.compile])
def test_ignored_labels_count_for_nothing(run):
    both, scores = run(tx.value_and_grad(tx.cross_entropy)), X[0]
    assert both(scores, np.array([1, 3, 2]))[0] == pytest.approx(
        tx.cross_entropy(scores, [1, 3, 2]).item()
    )
    loss, slopes = both(np.where([[0], [1], [0]], np.nan, scores), np.array([1, -100, 2]))
    kept, kept_slopes = tx.value_and_grad(tx.cross_entropy)(scores[::2], np.array([1, 2]))
    assert_same(
        [np.array(loss), slopes[::2], slopes[1]], [np.array(kept), kept_slopes, np.zeros(4)]
    )
    assert tx.training.accuracy(np.eye(3), [0, -100, 1]) == 0.5


def test_draws():
    def draws():
        weights = np.array([1.0, 0, 3, 4])
        return (
            tx.randint(-2, 3, 20_000),
            tx.multinomial(weights, 20_000),
            tx.multinomial(np.tile(weights, (20_000, 1)), 1)[:, 0],
            tx.multinomial(np.tile(weights, (20_000, 1)), 3, replacement=False),
            tx.rand(20_000, dtype="float16"),
        )

    tx.manual_seed(0)
    integers, *picks, distinct, small = found = draws()
    tx.manual_seed(0)
    assert_same(tx.compile(draws)(), found)
    np.testing.assert_allclose(np.bincount(integers.numpy() + 2) / 20_000, [0.2] * 5, atol=0.015)
    for pick in *picks, distinct[:, 0]:
        shares = np.bincount(pick.numpy()) / 20_000
        np.testing.assert_allclose(shares, [1 / 8, 0, 3 / 8, 1 / 2], rtol=0.08)
    assert (np.sort(distinct.numpy()) == [0, 2, 3]).all()
    assert small.dtype == np.float16 and 0.99 < small.max() < 1


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: nn.GRU(5, 3)(X), r"\(steps, batch, 5\)"),
        (lambda: nn.GRU(4, 3)(X, np.zeros((3, 3))), r"shape \(1, 3, 3\)"),
        (lambda: nn.LSTM(4, 3)(X, np.zeros((1, 3, 3))), r"a pair \(h, c\)"),
        (lambda: nn.RNN(4, 3)(X, lengths=[6, 1, 1]), "not 6"),
        (lambda: nn.RNN(4, 3)(X, lengths=[1, 1]), "one length for each"),
        (lambda: nn.MultiheadAttention(4, 3), "must divide"),
        (lambda: nn.MultiheadAttention(4, 2)(X, X, X[1:]), "as many keys as values"),
        (lambda: nn.MultiheadAttention(4, 2)(X, X, X, IS_PADDING), r"shape \(3, 5\)"),
        (lambda: nn.MultiheadAttention(4, 2)(X, X, X, IS_PADDING.T * 1), "Give booleans"),
        (lambda: nn.Conv1d(3, 2, 5)(X), "no shorter"),
        (lambda: nn.BatchNorm2d(3)(X), "height, width"),
        (lambda: tx.randint(3, 3), "high must be"),
        (lambda: tx.randint(0, 300, dtype="uint8"), "fit uint8"),
        (lambda: tx.rand(dtype=int), "tx.randint"),
        (lambda: tx.multinomial([1, -1]), "not -1"),
        (lambda: tx.multinomial([1, 0], 2, replacement=False), "2 or more"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(tx.Error, match=cause):
        call()
