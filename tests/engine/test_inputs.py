"""Data as people hold it is taken, and what cannot work is refused with the cause."""

import math

import numpy as np
import pandas as pd
import pytest

import tinygrad_xor as tx

X = [[1, 0], [0, 1], [1, 1]]


@pytest.mark.parametrize(
    "data",
    [
        X,
        tuple(map(tuple, X)),
        np.array(X, bool),
        np.array(X, ">f8"),
        np.array(X, object),
        np.array(X).T.copy().T,
        [np.array(row) for row in X],
        pd.DataFrame({"a": [1, 0, 1], "b": [False, True, True]}),
    ],
)
def test_any_form_of_data(data):
    w = tx.nn.Parameter([2, 3])
    (tx.linear(data, w[None]).sum() + np.dot(data, w).sum() + (w * data).sum()).backward()
    assert w.grad.tolist() == [6, 6]
    assert tx.Tensor(data, requires_grad=True).dtype == np.float64


def test_float32_stays_float32():
    x = tx.nn.Parameter(np.float32([1, 4]))
    loss = x.max() + (x**2).mean()
    loss.backward()
    assert (x.grad.tolist(), x.grad.dtype, loss.dtype) == ([1, 5], np.float32, np.float32)
    (x * np.ones(2)).sum().backward()
    loss += np.float64(1)
    assert x.grad.dtype == loss.dtype == np.float32


@pytest.mark.parametrize(
    "fn",
    [
        *(tx.sigmoid, tx.tanh, tx.relu, tx.leaky_relu, tx.gelu, tx.softplus, tx.dropout),
        *(tx.softmax, tx.log_softmax, tx.logsumexp),
        lambda x: tx.gelu(x, "tanh"),
        lambda x: tx.mse_loss(x, [0, 1]) + tx.l1_loss(x, [0, 1]) + tx.huber_loss(x, [0, 1]),
        lambda x: tx.cross_entropy(x, 1, weight=[1.0, 2.0], label_smoothing=0.1),
        lambda x: tx.nll_loss(x, 1) + tx.binary_cross_entropy(tx.sigmoid(x), [0, 1]),
        lambda x: tx.binary_cross_entropy_with_logits(x, [0, 1], pos_weight=2.0, weight=0.5),
    ],
)
def test_functions_keep_float32(fn):
    assert fn(tx.Tensor([1, 2], dtype="float32")).dtype == np.float32


def test_a_tensor_reads_as_numbers():
    t = tx.nn.Parameter([2.5])
    assert (t.item(), float(t.detach()), int(t), bool(t), f"{t:.2f}") == (2.5, 2.5, 2, True, "2.50")
    assert t.detach() == pytest.approx([2.5])
    assert "abc"[tx.Tensor(1)] == "b"
    assert t.requires_grad_(False).is_leaf and np.asarray(t).tolist() == [2.5]


def set_item(t, index, value):
    t[index] = value


def add_in_place(a, b):
    a += b


def zeros(*shape):
    return tx.Tensor(np.zeros(shape))


REFUSALS = [
    # Data
    (lambda w: tx.Tensor("abc"), "real numbers"),
    (lambda w: tx.Tensor([[1, 2], [3]]), "ragged"),
    (lambda w: tx.Tensor([1, None]), "None"),
    (lambda w: tx.Tensor([1j]), "complex"),
    (lambda w: tx.Tensor(np.ma.array([1, 2], mask=[0, 1])), "mask"),
    (lambda w: tx.Tensor([1], True, dtype=int), "float dtype"),
    (lambda w: tx.Tensor([1], dtype="nonsense"), "not a NumPy dtype"),
    (lambda w: tx.Value([1, 2]), "one real number"),
    (lambda w: tx.Value("1"), "one real number"),
    (lambda w: tx.Value(1) + "1", "real numbers"),
    (lambda w: w + None, "None"),
    # The graph is never cut silently
    (lambda w: np.fft.fft(w), "np.fft.fft gives complex numbers"),
    (lambda w: np.unique(w), "np.unique cannot be differentiated"),
    (lambda w: np.cbrt(w), "np.cbrt cannot be differentiated"),
    (lambda w: np.add.reduce(w), r"np.add.reduce is not supported"),
    (lambda w: np.exp(w, dtype=float), "with dtype="),
    (lambda w: np.asarray(w), "cut the graph"),
    (lambda w: np.array([w[0], w[1]]), "np.stack"),
    (lambda w: tx.nn.BatchNorm1d(1).register_buffer("b", [w, w]), "cut the graph"),
    (lambda w: np.ones(3).dot(w), r"np.dot\(a, t\)"),
    (lambda w: add_in_place(np.ones(3), w), r"a = a \+ t"),
    (lambda w: tx.grad(math.sin)(1.0), "np.sin for math.sin"),
    (lambda w: set_item(w, 0, w[1]), "no_grad"),
    (lambda w: zeros(2).assign([w[0], tx.Value(1)]), "copy"),
    (lambda w: set_item(w, 0, 1), "no_grad"),
    (lambda w: set_item(zeros(2, 2)[0], 0, 1), r"t\[i, j\]"),
    (lambda w: set_item(w[:2].data, 0, 1), "cut from another"),
    (lambda w: tx.nn.init.zeros_(w.data[:2]), "cut from another"),
    (lambda w: add_in_place(w, 1), "no_grad"),
    (lambda w: add_in_place(tx.Tensor([1]), 0.5), "truncated"),
    (lambda w: setattr(w, "data", [1, 2]), r"\(3,\), not \(2,\)"),
    (lambda w: setattr(w, "grad", 1.0), r"\(3,\), not \(\)"),
    (lambda w: (w * 2).requires_grad_(False), "detach"),
    (lambda w: w.backward(), r"shape \(3,\)"),
    (lambda w: w.backward([1, 2]), r"\(3,\), not \(2,\)"),
    (lambda w: zeros().backward(), "requires_grad=True"),
    # Shapes
    (lambda w: w + np.ones(2), r"\(3,\) and \(2,\)"),
    (lambda w: w @ np.ones((2, 3)), r"\(3,\) and \(2, 3\).*transpose"),
    (lambda w: w.reshape(2, 2), r"\(3,\)"),
    (lambda w: w.sum(1), "no axis 1"),
    (lambda w: w.sum((0, -1)), "twice"),
    (lambda w: w.sum(dim=0), "axis"),
    (lambda w: zeros(2, 3, 4).transpose(0, 1), "swapaxes"),
    (lambda w: w[3], r"shape \(3,\)"),
    (lambda w: w[[0.5]], "integers or booleans"),
    (lambda w: w.item(), r"shape \(3,\)"),
    (lambda w: np.stack([w, w[:2]]), r"\(2,\) and \(3,\)"),
    (lambda w: np.linalg.inv(zeros(2, 2)), "full rank"),
    (lambda w: np.linalg.det(np.outer(w, w * 0)).backward(), "inverse"),
    (lambda w: tx.linear(w, np.ones((3, 2))), r"\(3, 2\).*\(3,\)"),
    (lambda w: tx.conv2d(zeros(1, 1, 2, 2), zeros(1, 1, 3, 3)), "at least as large"),
    (lambda w: tx.conv2d(zeros(1, 2, 4, 4), zeros(1, 1, 3, 3)), "channels"),
    (lambda w: tx.max_pool2d(zeros(1, 4, 4), 2, padding=2), "only padding"),
    # Targets and settings
    *[
        (lambda w, loss=loss: loss(zeros(4, 1), np.zeros(4)), r"\(4, 1\).*\(4,\)")
        for loss in (tx.mse_loss, tx.l1_loss, tx.huber_loss, tx.binary_cross_entropy_with_logits)
    ],
    *[
        (lambda w, loss=loss, label=label: loss(w[None], [label]), f"label {label} is not")
        for loss in (tx.cross_entropy, tx.nll_loss)
        for label in (-1, 3, 1.5, math.nan)
    ],
    *[
        (lambda w, loss=loss, t=t: loss(tx.sigmoid(tx.Value(0)), t), f"not {t}")
        for loss in (tx.binary_cross_entropy, tx.binary_cross_entropy_with_logits)
        for t in (-1.0, 2.0, math.nan)
    ],
    (lambda w: tx.binary_cross_entropy(w, [0, 0, 0]), "sigmoid"),
    (lambda w: tx.cross_entropy(zeros(4, 3), np.zeros((4, 1))), r"\(4,\).*\(4, 1\)"),
    (lambda w: tx.cross_entropy(w, 0, weight=[1, 2]), "3 classes"),
    (lambda w: tx.cross_entropy(w, 0, np.ones(3)), "reduction"),
    (lambda w: tx.cross_entropy(w, 0, label_smoothing=2), "label_smoothing"),
    (lambda w: tx.dropout(w, 1.5), "1.5"),
    (lambda w: tx.rand(2.5), "2.5"),
    (lambda w: tx.manual_seed(-1), "-1"),
]


@pytest.mark.parametrize(("call", "message"), REFUSALS, ids=[message for _, message in REFUSALS])
def test_refusal(call, message):
    w = tx.nn.Parameter([1, 2, 3])
    with pytest.raises(tx.Error, match=message) as caught:
        call(w)
    assert isinstance(caught.value, ValueError | TypeError | IndexError | RuntimeError)
    assert (w.tolist(), w.grad) == ([1, 2, 3], None)


def test_filling_an_array_does_not_cut_a_derivative():
    with pytest.raises((tx.Error, ValueError)):  # NumPy rewords the refusal
        tx.grad(lambda x: set_item(np.zeros(2), 0, x) or x)(1.0)


def test_random_numbers_have_their_distributions():
    uniform, normal = tx.rand(20_000).numpy(), tx.randn(100, 200).numpy()
    np.testing.assert_allclose(np.histogram(uniform, 5, (0, 1))[0], 4000, rtol=0.05)
    assert abs(np.corrcoef(uniform[1:], uniform[:-1])[0, 1]) < 0.03
    np.testing.assert_allclose([np.mean(normal**k) for k in (1, 2, 4)], [0, 1, 3], 0.05, 0.03)
