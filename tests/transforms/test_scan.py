"""`tx.scan`: eagerly against a loop written out, and compiled against that."""

import numpy as np
import pytest

import tinygrad_xor as tx
from tests.compiler.support import WAYS, assert_same, compile_for

rng = np.random.default_rng(0)
W, XS = rng.normal(size=(3, 3)) / 2, rng.normal(size=(6, 3))
opaque = tx.primitive(lambda x: np.sin(np.array(x)), lambda g, out, x: g * np.cos(np.array(x)))


@pytest.mark.parametrize("reverse", [False, True])
def test_it_is_the_plain_loop(reverse):
    def body(carry, x):
        h = np.tanh(W @ carry["h"] + x[0]) * x[1]
        return {"n": carry["n"] + 1, "h": h}, (h, None, carry["n"])

    h, ys = np.ones(3), []
    for x in XS[:: -1 if reverse else 1]:
        ys.append(h := np.tanh(W @ h + x) * x[0])
    carry, stacks = tx.scan(body, {"h": np.ones(3), "n": 0}, (XS, XS[:, 0]), reverse=reverse)
    order = slice(None, None, -1 if reverse else 1)
    assert_same(
        (carry, stacks), ({"h": h, "n": 6}, (np.array(ys)[order], None, np.arange(6)[order]))
    )
    assert type(stacks[0]) is np.ndarray


def rnn(w, xs, **how):
    return tx.scan(lambda h, x: (np.tanh(w @ h + x), h * h), xs[0], xs, **how)


def nested(w, xs):
    def outer(h, x):
        h, ys = tx.scan(lambda c, row: (np.sin(c * row + x), c @ row), h, w, reverse=True)
        return h, ys

    return tx.scan(outer, xs[1], xs)


def writes(w, xs):
    def body(carry, x):
        table, i = carry
        table[i % 3] = np.tanh(table[(i + 1) % 3] * x)
        x += table[0]
        x[0] = 5
        return (table, i + 1), x

    (table, _), ys = tx.scan(body, (w, 0), xs)
    return table, ys


def probabilities(w, xs):
    last, ys = tx.scan(lambda h, x: (p := tx.sigmoid(90 * (w @ h + x)), p), xs[0], xs)
    return [tx.binary_cross_entropy(p, np.zeros(p.shape)) for p in (last, ys)]


LOOPS = {
    "rnn": rnn,
    "reversed": lambda w, xs: rnn(w, xs, reverse=True),
    "one turn": lambda w, xs: rnn(w, xs[:1]),
    "strided": lambda w, xs: rnn(w.T, xs[::-2, ::-1]),
    "no xs": lambda w, xs: tx.scan(lambda h, _: (np.sin(h @ w), None), xs, length=4)[:1],
    "no carry": lambda w, xs: tx.scan(lambda c, x: (c, np.exp(w * x)), None, xs)[1:],
    "a sum from 0": lambda w, xs: tx.scan(lambda c, x: (c + w * x, c.sum()), 0, xs),
    "swapped": lambda w, xs: tx.scan(lambda c, x: ((c[1], c[0] * x), c[0]), (w, w.T), xs)[0],
    "kept": lambda w, xs: tx.scan(lambda c, x: (c, c * x), w, xs),
    "the same twice": lambda w, xs: tx.scan(lambda c, x: (x, (x, x)), w[0], xs)[1],
    "late gradient": lambda w, xs: tx.scan(
        lambda c, x: ((c[1], c[2], c[0] * w[0] + x), None), (XS[0], XS[1], XS[2]), xs
    )[0],
    "constants": lambda w, xs: [tx.scan(lambda c, x: (c + x, 1.0), 0.0, XS[0])[0] * w],
    "cut": lambda w, xs: tx.scan(lambda h, x: (h.detach() * w[0] + x, h), xs[0], xs),
    "gradient inside": lambda w, xs: tx.scan(
        lambda p, x: (p - 0.1 * tx.grad(lambda p: np.sin(p @ x).sum())(p), None), w, xs
    )[:1],
    "solves": lambda w, xs: tx.scan(
        lambda h, x: (np.linalg.solve(w + np.diag(4 + x), h), np.cumsum(h)), xs[0], xs
    ),
    "large carry": lambda w, xs: tx.scan(
        lambda h, x: (np.tanh(h.T @ h / 9 + x[0]).T, h.T), np.tile(w, (5, 5)), xs
    ),
    "needs real numbers": lambda w, xs: [
        np.linalg.cholesky((ys := rnn(w, xs)[1]).T @ ys - 1e-9 * np.eye(3))
    ],
    "nested": nested,
    "writes": writes,
    "logits": probabilities,
}


def total(fn):
    def loss(w, xs):
        return sum((y * np.cos(np.arange(y.size)).reshape(y.shape)).sum() for y in fn(w, xs))

    return loss


@pytest.mark.parametrize("name", LOOPS)
def test_compiled_values_and_two_derivatives(name):
    def everything(w, xs):
        gradient = tx.grad(total(LOOPS[name]), (0, 1))
        return LOOPS[name](w, xs), *tx.jvp(gradient, (w, xs), (w * w, xs[::-1]))

    args = tx.Tensor(W), tx.Tensor(XS)
    expected = everything(*args)
    for way in ("numpy", "host"):
        assert_same(compile_for(everything, way)(*args), expected, ulps=1e5)


@pytest.mark.parametrize("way", WAYS)
def test_a_training_step_with_noise_state_and_a_users_op(way):
    def train(run):
        tx.manual_seed(0)
        model = tx.nn.Sequential(tx.nn.Linear(3, 3), tx.nn.BatchNorm1d(3), tx.nn.Dropout(0.3))
        optimizer = tx.optim.SGD(model.parameters(), 0.1)

        def step(xs):
            optimizer.zero_grad()
            loss = tx.scan(lambda h, x: (opaque(model(h) + x), h), W, xs)[1].var()
            loss.backward()
            optimizer.step()
            return loss

        return run(step)(np.stack([XS, -XS, XS])), model.state_dict(), tx.rand()

    plain = train(lambda step: lambda all_xs: np.stack([step(xs) for xs in all_xs]))
    assert_same(train(lambda step: compile_for(step, way).scan), plain, ulps=1e4)


def test_the_program_does_not_grow_with_the_length():
    def size(length):
        compiled = tx.compile(tx.grad(lambda w, xs: rnn(w, xs)[0].sum()))
        compiled(W, np.zeros((length, 3)))
        assert "2 native scans" in compiled.report()
        return compiled.source.count("\n"), compiled._variants[0].backend.plan.scratch_size

    (lines, _), (more_lines, memory) = size(10), size(200_000)
    assert lines == more_lines
    assert memory < 2.1 * 200_000 * 3 * 8  # each turn's carry, and its tanh


def test_without_a_gradient_nothing_is_stacked():
    w = tx.nn.Parameter(W)
    compiled = tx.compile(lambda h: tx.scan(lambda h, _: (np.tanh(w @ h), h), h, length=10**6)[0])
    compiled(XS[0])
    assert compiled._variants[0].backend.plan.scratch_size < 1000


def test_a_tall_jacobian_and_float32():
    def path(w):
        return rnn(w, tx.Tensor(np.tile(XS, (3, 1)), dtype="float32"))[1]

    w = tx.Tensor(W, dtype="float32")
    assert_same(tx.compile(tx.jacobian(path))(w), tx.jacobian(path)(w))
    assert tx.scan(lambda c, x: (c + x, c), 0.0, np.ones(3, "float32"))[1].dtype == np.float32


def test_eagerly_it_is_an_ordinary_graph():
    tx.testing.check_gradients(total(nested), W, XS)
    assert "tanh" in tx.draw(total(rnn)(tx.nn.Parameter(W), XS[:2])).source


def test_an_index_that_goes_wrong_late_is_refused():
    table = tx.Tensor(XS)
    compiled = tx.compile(lambda rows: tx.scan(lambda c, i: (c, table[i]), None, rows)[1])
    assert_same(compiled(np.array([0, 5])), XS[[0, 5]])
    with pytest.raises(IndexError, match="Bad index"):
        compiled(np.array([0, 6]))


def counts():
    calls = 0

    def body(c, x):
        nonlocal calls
        calls += 1
        return c + calls, c

    return body


def logs():
    log = []
    return lambda c, x: (log.append(x) or c + len(log), c)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: lambda c, x: (c + x if c[0] > 0 else c, c), "reads a Tensor's numbers"),
        (counts, "changes `calls`"),
        (logs, "changes `log`"),
        (lambda: lambda c, x: (c + np.random.rand(), c), "a random generator"),
        (lambda: lambda c, x: (np.append(c, x), None), "keeps changing"),
    ],
)
def test_what_one_turn_cannot_stand_for_runs_eagerly_and_is_refused_compiled(make, cause):
    def fn(xs):
        return tx.scan(make(), np.ones(3), xs)[0]

    assert len(fn(XS)) >= 3
    with pytest.raises(tx.CompileError, match=rf"(?s){cause}.*test_scan.py"):
        tx.compile(fn)(XS)


def test_a_global_that_only_the_body_reads_is_guarded():
    knobs = {"gain": 1.0}
    compiled = tx.compile(lambda xs: tx.scan(lambda c, x: (c + knobs["gain"], x), 0.0, xs)[0])
    assert compiled(XS) == 6
    knobs["gain"] = 2.0
    assert compiled(XS) == 12


@pytest.mark.parametrize("run", [lambda fn: fn, tx.compile])
@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: tx.scan(lambda c, x: c, XS[0], XS), "returns a pair"),
        (lambda: tx.scan(lambda c, x: ((c, c), x), 0.0, XS), "nested as the one"),
        (lambda: tx.scan(lambda c, x: (c, x), 0.0), "length=None"),
        (lambda: tx.scan(lambda c, x: (c, x), 0.0, XS, length=5), "length=5"),
        (lambda: tx.scan(lambda c, x: (c, x), 0.0, (XS, W)), "agree"),
        (lambda: tx.scan(lambda c, x: (c, x), 0.0, [1, 2]), "make it an array"),
    ],
)
def test_bad_input(run, call, cause):
    with pytest.raises(tx.Error, match=cause):
        run(call)()


@pytest.mark.parametrize("run", [lambda fn: fn, tx.compile])
def test_a_weight_that_no_gradient_reaches_gets_none(run):
    cut, unread, used = weights = [tx.nn.Parameter([1.0]) for _ in range(3)]

    def body(c, x):
        inner = tx.scan(lambda d, _: (d * used, d * unread), c, length=2)
        return inner[0] + (x * cut).detach(), inner[1]

    run(lambda xs: tx.scan(body, np.zeros(1), xs)[0].backward())(np.ones(3))
    assert [w.grad is None for w in weights] == [True, True, False]
