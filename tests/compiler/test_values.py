"""Steps on Values give compiled what they give plainly."""

import math
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tinygrad_xor as tx
from tests.compiler.support import WAYS, assert_same, compile_for
from tinygrad_xor import places

X = np.random.default_rng(0).normal(size=(20, 2))
Y = np.sign(X[:, 0] * X[:, 1])


class Network:
    """As a student writes it after micrograd, with no base class of ours."""

    def __init__(self, sizes=(2, 4, 4, 1), wraps=False):
        r, self.wraps = random.Random(0), wraps
        self.layers = [
            [[tx.Value(r.uniform(-1, 1)) for _ in range(n + 1)] for _ in range(m)]
            for n, m in zip(sizes, sizes[1:], strict=False)  # noqa: RUF007
        ]

    def __call__(self, xs):
        xs = [tx.Value(x) for x in xs] if self.wraps else xs
        for depth, layer in enumerate(self.layers):
            sums = [sum((w * x for w, x in zip(ws, xs, strict=True)), b) for *ws, b in layer]
            xs = [s.relu() for s in sums] if depth == 0 else tx.tanh(sums)
        return xs[0]

    def parameters(self):
        return [w for layer in self.layers for neuron in layer for w in neuron]

    def numbers(self):
        assert {type(x) for p in self.parameters() for x in (p.data, p.grad)} == {float}
        return np.array([(p.data, p.grad) for p in self.parameters()])


def by_hand(model):
    def step(xs, ys):
        loss = sum((model(x) - y) ** 2 for x, y in zip(xs, ys, strict=True)) / len(xs)
        for p in model.parameters():
            p.grad = 0
        loss.backward()
        for p in model.parameters():
            old = p.data
            p.data -= 0.1 * p.grad
            p.data += (p.data - old) / 2
        return loss, loss.data, loss.grad

    return step


def by_optimizer(model):
    optimizer = tx.optim.Adam(model.parameters(), 0.1)

    def step(xs, ys):
        optimizer.zero_grad()
        loss = tx.mse_loss([model(x) for x in xs], ys)
        loss.backward()
        tx.optim.clip_grad_value(model.parameters(), 0.5)
        optimizer.step()
        return loss, loss.item()

    return step


def adding_up(model):
    def step(xs, ys):
        (loss := model(xs[0]).exp() * ys[0]).backward()
        with tx.no_grad():
            for p in model.parameters():
                p -= 0.01 * p.grad
        return (loss,)

    return step


@pytest.mark.parametrize("way", ["numpy", "host"])
@pytest.mark.parametrize("make", [by_hand, by_optimizer, adding_up])
def test_a_step_that_updates_values(make, way):
    model, twin = Network(), Network(wraps=True)
    plain, compiled = make(model), compile_for(make(twin), way)
    batches = X.reshape(5, 4, 2), Y.reshape(5, 4)
    for batch in zip(*batches, strict=True):
        (loss, *numbers), (expected, *wanted) = compiled(*batch), plain(*batch)
        assert type(loss) is tx.Value
        np.testing.assert_allclose([float(loss), *numbers], [expected.data, *wanted], rtol=1e-9)
        model.layers[0][0][0].data = twin.layers[0][0][0].data = 1
    losses = [plain(*batch)[0].data for batch in zip(*batches, strict=True)]
    np.testing.assert_allclose(compiled.scan(*batches)[0].numpy(), losses, rtol=1e-9)
    np.testing.assert_allclose(twin.numbers(), model.numbers(), atol=1e-9)
    assert compiled.traces <= 2
    with pytest.raises(tx.Error, match="compiled function"):
        (2 * loss).backward()


@pytest.mark.parametrize("wraps", [False, True])
def test_fit_compiles_a_students_network(wraps):
    model, twin = Network(wraps=wraps), Network()
    optimizer = tx.optim.SGD(twin.parameters(), 0.1, momentum=0.5)
    expected = []
    for _ in range(5):
        optimizer.zero_grad()
        loss = sum((twin(x) - y) ** 2 for x, y in zip(X.tolist(), Y, strict=True)) / len(X)
        loss.backward()
        optimizer.step()
        expected.append(loss.data)
    optimizer = tx.optim.SGD(model.parameters(), 0.1, momentum=0.5)
    history = tx.fit(model, tx.mse_loss, optimizer, X, Y, 5, validation=(X, Y))
    assert history.compiled
    np.testing.assert_allclose(history.loss, expected, rtol=1e-9)
    np.testing.assert_allclose(history["val_loss"][:-1], expected[1:], rtol=1e-9)
    np.testing.assert_allclose(model.numbers()[:, 0], twin.numbers()[:, 0], atol=1e-9)


@pytest.mark.parametrize(
    "row_model",
    [
        lambda w, x: w * x[0] if x[0] > 0 else w * x[1],
        lambda w, x: w * math.sin(x[0]),
        lambda w, x: max(w * x[0], w * x[1]),
        lambda w, x: np.array([w * x[0], w * x[1]]).sum(),
        lambda w, x: w * x[0].__floor__(),
    ],
)
def test_fit_trains_eagerly_what_needs_real_floats(row_model):
    def train(compiled):
        w = tx.Value(0.5)
        optimizer = tx.optim.SGD([w], 0.1)
        return tx.fit(lambda x: row_model(w, x), tx.mse_loss, optimizer, X, Y, 3, compile=compiled)

    with pytest.warns(RuntimeWarning, match="training eagerly"):
        assert train(True) == train(False)


def test_a_wide_network_becomes_few_ops():
    compiled = tx.compile(Network((2, 16, 16, 1)))
    compiled(X[0])
    assert compiled.source.count(" = ") < 200  # of 650 ops on Values


def test_a_refusal_leaves_the_values_as_they_were():
    w = tx.Value(2.0)
    earlier = w * w

    def step():
        w.data += 1
        (earlier * w).backward()

    with pytest.raises(tx.CompileError, match="worked out beforehand"):
        tx.compile(step)()
    assert (type(w.data), w.data, w.grad) == (float, 2, 0)


OPS = [
    lambda a, b: a + b, lambda a, b: a * b, lambda a, b: 2 - a, lambda a, b: a * 0.3,
    lambda a, b: a * 7, lambda a, b: (a - b).tanh(), lambda a, b: a.relu(), lambda a, b: a**2,
    lambda a, b: a.sigmoid() / (1 + b * b), lambda a, b: tx.softmax([a, b])[0],
    lambda a, b: a * b.data, lambda a, b: a.arctan(),
]  # fmt: skip


@given(st.randoms(), st.sampled_from(WAYS))
def test_random_graphs_of_values(r, way):
    plan = [(r.choice(OPS), r.randrange(n), r.randrange(n)) for n in range(4, 40)]

    def outcome(run):
        leaves = [tx.Value(x) for x in (0.3, -0.7, 0.0, 0.9)]

        def step():
            values = list(leaves)
            for op, i, j in plan:
                values.append(op(values[i], values[j]))
            sum(values).backward()
            return [(x.data, x.grad) for x in values]

        return np.array(run(step)()), np.array([x.grad for x in leaves])

    assert_same(outcome(lambda step: compile_for(step, way)), outcome(lambda step: step), ulps=1e4)


def test_traced_values_and_floats_act_as_pythons():
    w = tx.Value(0.7)

    def step(x):
        w.grad, a, own = 0, w * x, tx.Value(x)
        own.data -= 0.1
        a = a if isinstance(a, tx.Value) else tx.Value(a)
        (loss := a * a).grad = 1.0
        loss.backward()
        kinds = isinstance(w.data, float), isinstance(a > 0, bool), a == w * x, a != a
        return w.grad, (own * x).data, (a > 0) + (a > -1), (a > 0) - (a > 9), -(a > 0), *kinds

    assert tx.compile(step)(np.float64(0.5)) == step(np.float64(0.5))
    for refused in (lambda: round(w.data, 1), lambda: setattr(w * w, "data", 1)):
        with pytest.raises(tx.CompileError):
            tx.compile(refused)()


def test_a_users_rule_compares_numbers():
    relu = tx.primitive(lambda x: np.maximum(x, 0), lambda g, out, x: g * (out != 0))
    off, on = tx.Value(-0.5), tx.Value(0.5)
    tx.compile(lambda: (relu(off * 2) + relu(on * 2)).backward())()
    assert (off.grad, on.grad) == (0, 2)


def test_a_comparison_of_values_compiles_at_the_first_try():
    places.is_users.cache_clear()
    places.is_ours.cache_clear()
    p, q = tx.Value(0.5), tx.Value(0.2)
    tx.compile(lambda: np.maximum(p, q).backward())()
    assert (p.grad, q.grad) == (1, 0)
