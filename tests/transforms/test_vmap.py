"""`tx.vmap` against a loop over the rows."""

import random

import numpy as np
import pytest

import tinygrad_xor as tx
from tests.compiler.support import assert_same, compile_for
from tests.op_table import ROWS
from tinygrad_xor.staging import batching
from tinygrad_xor.transforms.rows import FEW_ROWS
from tinygrad_xor.trees import flatten, map_leaves, unflatten

MANY = FEW_ROWS + 3
rng = np.random.default_rng(0)


def looped(f, in_axes):
    def call(*args):
        pairs = list(zip(args, in_axes, strict=True))
        count = next(x.shape[axis] for x, axis in pairs if axis is not None)
        rows = [
            flatten(f(*(x if axis is None else np.take(x, i, axis) for x, axis in pairs)))
            for i in range(count)
        ]
        columns = zip(*(leaves for leaves, _ in rows), strict=True)
        return unflatten(rows[0][1], [np.stack(column) for column in columns])

    return call


@pytest.fixture
def no_loops(monkeypatch):
    """Eagerly, a fault in batching could hide behind the loop that takes over."""
    monkeypatch.setattr("tinygrad_xor.transforms.rows.FEW_ROWS", 0)
    monkeypatch.setattr("tinygrad_xor.transforms.rows._looped", None)


def with_gradients(fn, positions):
    def weighted(*args):
        out = fn(*args)
        return (out * np.cos(np.arange(out.size)).reshape(out.shape)).sum(), out

    return tx.grad(weighted, positions, has_aux=True) if positions else fn


def other_rows(r, name, x, count):
    """Operands that are as valid as `x`."""
    if x.dtype.kind == "f":
        return [x * (1 - 0.01 * i) for i in range(count)]
    if x.dtype == np.uint64:
        return [x + np.uint64(i) for i in range(count)]
    return [np.reshape(r.sample(list(x.flat), x.size), x.shape) for _ in range(count)]


@pytest.mark.parametrize("name", ROWS)
def test_each_op_on_any_axis(name, no_loops):
    row, r = ROWS[name], random.Random(name)
    for attempt in range(40 if name in ("getitem", "setitem", "scatter_add", "matmul") else 6):
        operands, settings = row.draw(r)
        count, mapped = r.choice([1, 2, 3, 5]), r.randrange(len(operands))
        axes = [
            r.randint(-x.ndim - 1, x.ndim) if i == mapped or r.random() < 0.6 else None
            for i, x in enumerate(operands)
        ]
        args = [
            tx.Tensor(x if axis is None else np.stack(other_rows(r, name, x, count), axis))
            for x, axis in zip(operands, axes, strict=True)
        ]
        floats = tuple(i for i, x in enumerate(args) if x.dtype.kind == "f")

        def fn(*row_args, settings=settings):
            return row.op(*row_args, **settings)

        expected = with_gradients(looped(fn, axes), floats)(*args)
        batched = with_gradients(tx.vmap(fn, axes), floats)
        assert_same(batched(*args), expected)
        if not attempt:
            assert_same(compile_for(batched, "host")(*args), expected)


W, X = rng.normal(size=(20, 30)), rng.normal(size=(MANY, 30))
soft = tx.primitive(lambda x, k: np.tanh(k * x), lambda g, out, x, k: 7 * g * out, lambda g, *a: g)
opaque = tx.primitive(lambda x: np.sort(np.array(x)), lambda g, out, x: g * np.array(x))
pair = tx.primitive(lambda x: (x * x, x.sum()), lambda g, out, x: 2 * x * g[0] + g[1])


def masked(w, x):
    h = w @ x
    h[h < 0] = w[0, 0]
    h[np.argmax(x[:5])] = x[1]
    return h


FUNCTIONS = {
    "a matrix times each row": lambda w, x: np.tanh(w @ x),
    "each row times a matrix": lambda w, x: x.reshape(1, 30) @ w.T,
    "a matrix for each row": lambda w, x: (w * x) @ (w * x).T,
    "a shared result": lambda w, x: w.sum(),
    "gradient": lambda w, x: tx.grad(lambda w: np.sin(w @ x).sum())(w),
    "jvp": lambda w, x: tx.jvp(lambda u: np.sin(w @ u), (x,), (x * x,))[1],
    "jacobian": lambda w, x: tx.jacobian(lambda u: np.sin(w[:3] @ u))(x),
    "vmap": lambda w, x: tx.vmap(lambda row: np.sin(row @ x))(w),
    "scan": lambda w, x: tx.scan(lambda h, row: (np.tanh(h + row * x), h[0]), w[0], w)[1],
    "compile": lambda w, x: tx.compile(lambda u: w @ u)(x),
    "detach": lambda w, x: (w @ x.detach()) * tx.no_grad()(np.sin)(w @ x) * (w.data @ x),
    "a user's rule": lambda w, x: soft(x, w[0]),
    "an op for arrays alone": lambda w, x: opaque(w @ x),
    "several outputs": lambda w, x: np.add(*pair(w @ x)),
    "writes": masked,
    "logits": lambda w, x: tx.binary_cross_entropy(tx.sigmoid(90 * w @ x), np.ones(20)),
    "labels": lambda w, x: tx.cross_entropy((w * x)[:2], np.argsort(x[:2])),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients(name, no_loops):
    fn, args = FUNCTIONS[name], (tx.Tensor(W), tx.Tensor(X))
    batched = with_gradients(tx.vmap(fn, (None, 0)), (0, 1))
    expected = with_gradients(looped(fn, (None, 0)), (0, 1))(*args)
    for way in (batched, compile_for(batched, "host"), compile_for(batched, "numpy")):
        assert_same(way(*args), expected, ulps=5000)


@pytest.mark.parametrize("run", [lambda fn: fn, tx.compile])
@pytest.mark.parametrize("count", [3, MANY])
def test_rows_draw_what_a_loop_would(run, count):
    def noisy(x):
        return (
            tx.dropout(x)
            + tx.randn(3) * tx.scan(lambda c, _: (c + tx.rand(), None), x, length=3)[0]
        )

    def outcome(fn):
        tx.manual_seed(0)
        return fn(tx.Tensor(X[:count, :3])), fn(tx.Tensor(X[:count, :3])), tx.rand()

    assert_same(outcome(run(tx.vmap(noisy))), outcome(looped(noisy, [0])))


@pytest.mark.parametrize("count", [3, MANY])
def test_nests_axes_and_kinds_of_result(count):
    def fn(p, scale, text, *, shift):
        return {"y": p["a"] * p["b"][0] * scale + shift, "same": scale * 2, "none": None}

    given = {"a": X[:count, :4].T, "b": (X[:count, 0], None)}
    mapped = tx.vmap(fn, ({"b": 0, "a": 1}, None, None), {"y": -1, "same": None, "none": 0})
    found = mapped(given, 3.0, "text", shift=np.arange(count))
    assert_same(found["y"], given["a"] * given["b"][0] * 3 + np.arange(count))
    assert (type(found["y"]), found["same"], found["none"]) == (np.ndarray, 6, None)
    assert type(tx.vmap(np.sin)(tx.Tensor(X[:count]))) is tx.Tensor
    with pytest.raises(tx.Error, match="depends on the rows"):
        tx.vmap(np.sin, out_axes=None)(X[:count])


def test_per_example_gradients_of_a_module(no_loops):
    model, labels = tx.nn.MLP([30, 4, 3]), np.arange(MANY) % 3

    def loss(weights, x, label):
        return tx.cross_entropy(tx.functional_call(model, weights, x), label)

    found = tx.vmap(tx.grad(loss), (None, 0, 0))(model.state_dict(), X, labels)
    tx.cross_entropy(model(X), labels).backward()
    expected = {name: p.grad for name, p in model.named_parameters()}
    assert_same(map_leaves(lambda g: g.mean(0), found), expected)


def test_logits_pass_in_and_out(no_loops):
    y = tx.vmap(tx.sigmoid)(tx.Tensor([60.0, 70.0]))
    assert tx.vmap(lambda p: tx.binary_cross_entropy(p, 0.0))(y).tolist() == [60, 70]


def impure_bodies():
    log, total, generator = [], tx.Tensor(0.0), np.random.default_rng(0)

    def branches(x):
        return x if x.sum() > 0 else -x

    def logs(x):
        log.append(1)
        return x * len(log)

    def adds(x):
        total.assign(total + x.sum())
        return x * total

    def draws(x):
        return x + generator.normal()

    def selects(x):
        return x[x > 0].sum()

    return {f.__name__: f for f in (branches, logs, adds, draws, selects)}


@pytest.mark.parametrize("name", impure_bodies())
def test_what_cannot_be_batched_gives_the_loops_result_or_is_refused(name):
    body, twin = impure_bodies()[name], impure_bodies()[name]
    with pytest.raises(tx.CompileError, match=r"test_vmap.py.*line"):
        tx.compile(tx.vmap(body))(X)
    for _ in range(2):
        assert_same(tx.vmap(body)(tx.Tensor(X)), looped(twin, [0])(tx.Tensor(X)))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: tx.vmap(np.add)(X, X[1:]), "one number of rows"),
        (lambda: tx.vmap(np.sin, None)(X), "one number of rows"),
        (lambda: tx.vmap(np.sin)([1.0, 2.0]), "make it an array"),
        (lambda: tx.vmap(np.add, (0,))(X, X), "2 parts"),
        (lambda: tx.vmap(np.sin, 2)(X), "no axis 2"),
        (lambda: tx.vmap(lambda x: x[x > 0])(X), "cannot be stacked"),
        (lambda: tx.vmap(lambda i: tx.Tensor(X)[i])(np.arange(99)), "Bad index"),
        (lambda: tx.vmap(3), "takes a function"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(tx.Error, match=cause):
        call()


@pytest.mark.parametrize("run", [lambda fn: fn, tx.compile])
def test_matrices_of_derivatives_come_in_chunks(run, monkeypatch):
    monkeypatch.setattr(batching, "_ENTRIES_AT_ONCE", 1)
    x, t = X[0], W @ X[0]
    assert_same(run(tx.jacobian(lambda x: np.sin(W @ x)))(x), np.cos(t)[:, None] * W)
    tall = run(tx.jacobian(lambda u: np.tile(np.sin(u), 3)))(x)
    assert_same(tall, np.tile(np.diag(np.cos(x)), (3, 1)))
    assert_same(run(tx.hessian(lambda x: np.sin(W @ x).sum()))(x), -W.T * np.sin(t) @ W)


@pytest.mark.parametrize("count", [3, MANY])
def test_a_rule_that_clips_and_an_error_that_is_caught_go_row_by_row(count):
    clip = tx.primitive(lambda x: x * 1, lambda g, out, x: np.clip(g, -1, 1))
    slope = tx.grad(lambda w, xs: tx.vmap(lambda x: clip(w) * x)(xs).sum())
    assert slope(1.0, np.ones(count)) == tx.compile(slope)(1.0, np.ones(count)) == count

    def root(x):
        try:
            return np.linalg.cholesky(x)
        except tx.Error:
            return 0 * x

    assert tx.vmap(root)((1.0 - np.arange(count)).reshape(-1, 1, 1)).sum() == 1


def test_validation_reaches_a_module_that_only_a_mapped_body_calls():
    model = tx.nn.MLP([30, 8, 1], tx.nn.Dropout)
    optimizer, y = tx.optim.SGD(model.parameters(), 0), X[:, :1]
    history = tx.fit(tx.vmap(model), tx.mse_loss, optimizer, X, y, validation=(X, y))
    assert model.training
    assert_same(history["val_loss"][0], tx.mse_loss(model.eval()(X), y))
