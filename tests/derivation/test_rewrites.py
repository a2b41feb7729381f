"""Each identity is checked on numbers: it must apply to its examples, and keep their values."""

import numpy as np
import pytest

import tinygrad_xor as tx
from tinygrad_xor.derivation import algebra, by_hand, rewrites
from tinygrad_xor.derivation.formulas import DEFINITIONS, spell_out
from tinygrad_xor.derivation.terms import apply, filled, fit, leaf, make, trace
from tinygrad_xor.ops import arithmetic, indexing, losses, reductions, shapes

A, B, V = (3, 4), (4, 2), (3,)
EXAMPLES = {
    by_hand.spot_sigmoid: [
        (lambda u: 1 / (1 + np.exp(-u)), A),
        (lambda u: (np.exp(u) + 1) ** -1, A),
        (lambda u: np.exp(u) / (1 + np.exp(u)), A),
        (lambda x, w: 1 / (1 + np.exp(-x @ w)), A, B),
        (lambda x, k: 1 / (1 + np.exp(-k * x)), A, A),
    ],
    by_hand.spot_tanh: [
        (lambda u: (np.exp(2 * u) - 1) / (1 + np.exp(2 * u)), A),
        (lambda u: (np.exp(u) - np.exp(-u)) / (np.exp(u) + np.exp(-u)), A),
    ],
    by_hand.spot_softmax: [
        (lambda u: np.exp(u) / np.exp(u).sum(0), A),
        (lambda u: np.exp(u) / np.exp(u).sum(1)[:, None], A),
    ],
    by_hand.spot_log_softmax: [
        (lambda u: u - np.log(np.exp(u).sum(0)), A),
        (lambda u: u - np.log(np.exp(u).sum(1))[:, None], A),
    ],
    by_hand.drop_shift: [
        (lambda u, c: tx.softmax(u - c), A, (3, 1)),
        (lambda u, c: tx.log_softmax(u - c), A, (3, 1)),
    ],
    rewrites.drop_reshape: [(lambda a: a.reshape(12).reshape(2, 6), A), (lambda v: v[None], V)],
    rewrites.pull_out_numbers: [
        (lambda a: (-a / 3).sum(1), A),
        (lambda a, b: (2 * a) @ (b * 0.7), A, B),
    ],
    rewrites.sum_rows: [(lambda a: (tx.one_hot(a.argmax(1), 4) / 3).sum(1), A)],
    rewrites.join_sums: [
        (lambda a: a.sum(0).sum(1, keepdims=False), (2, *A)),
        (lambda a: a.sum(1, keepdims=True).sum(0, keepdims=True), A),
        (lambda a: a.sum(1)[:, None], A),
        (lambda a: a.sum(0).reshape(3), (2, 3, 1, 1)),
    ],
    rewrites.unscatter: [
        (lambda v: indexing.scatter_add(v, key=(slice(None), None), shape=V), (3, 1))
    ],
    rewrites.pick_entry: [(lambda v: v[-2:-1].reshape(()), V)],
    rewrites.undo_log_softmax: [(lambda u: np.exp(tx.log_softmax(u, 0)), A)],
    rewrites.push_transpose: [
        (lambda a, b: (a @ b).T, A, B),
        (lambda x, b: (x @ b).mT, (2, *A), B),
        (lambda a: a.T.T, A),
    ],
    rewrites.spot_outer: [
        (lambda v, w: v[:, None] * w, V, (5,)),
        (lambda v, w: v.reshape(1, 3).T @ w.reshape(1, 5), V, (5,)),
    ],
    rewrites.spot_matrix_times_vector: [
        (lambda v, a: (v[..., None] * a).sum(0), V, A),
        (lambda v, a: (v.reshape(1, 3) @ a).reshape(4), V, A),
    ],
    rewrites.push_slice: [(lambda a, v: (a.T @ v)[1:4], A, V), (lambda a, b: (a @ b)[::-2], A, B)],
    rewrites.drop_unit_matrix: [(lambda a: a @ np.full((1, 1), 3.0), (4, 1))],
    by_hand.drop_zero: [(lambda a: sum([a]), A)],
    rewrites.keep_batch_axes: [(lambda x, b: (x.reshape(6, 4) @ b).reshape(2, 3, 2), (2, *A), B)],
    algebra.gather: [
        (lambda g, x: g * x + x * g - 0.3 * x, A, A),
        (lambda g, x: -(g - x) * x**3 / (4 * x), A, (4,)),
        (lambda g, x: 2 * (g > 0) - 2 * (x > 0) + 0 * x, A, A),
    ],
    algebra.cancel: [
        (lambda y, t: ((1 - t) / (1 - y) - t / y) * y * (1 - y), A, A),
        (lambda y, t: (y - t) / (y - y * y) * y * (1 - y), A, A),
        (lambda x, y: (x * x - y * y) / (x + y), A, A),
    ],
}
NEAR_MISSES = [
    (lambda u: 1 / (2 + np.exp(-u)), A),
    (lambda u: 2 / (1 + np.exp(-u)), A),
    (lambda u: np.exp(-u) / (1 + np.exp(u)), A),
    (lambda u: (np.exp(3 * u) - 1) / (np.exp(3 * u) + 1), A),
    (lambda u: np.exp(u) / np.exp(u).sum(1), (3, 3)),
    (lambda u, c: tx.softmax(u - c), A, (4,)),
    (lambda a: tx.one_hot(a.argmax(1), 4).sum(0), A),
    (lambda x, y: (x * x + y * y) / (x + y), A, A),
]


def term_of(function, *sizes):
    rng = np.random.default_rng(0)
    args = [leaf(rng.normal(size=size), f"x{i}") for i, size in enumerate(sizes)]
    return apply(trace(function, args), args, lambda term: term)


def assert_equal(new, old):
    np.testing.assert_allclose(fit(new, old).sample, old.sample, 1e-11, 1e-13, strict=True)


def test_every_identity_has_examples():
    assert {*by_hand.FORWARD, *rewrites.BACKWARD} == {*EXAMPLES, rewrites.fold_numbers}


@pytest.mark.parametrize("identity", EXAMPLES, ids=lambda identity: identity.__name__)
def test_identity(identity):
    for example in EXAMPLES[identity]:
        old = term_of(*example)
        new = identity(old)
        assert new is not None and new is not old
        assert_equal(new, old)


def test_numbers_fold():
    quarters = filled(0.25, A, np.dtype(float))
    for op, settings in [
        (reductions.total, {"axis": (1,), "keepdims": True}),
        (shapes.reshape, {"shape": (2, 6)}),
        (arithmetic.astype, {"dtype": np.dtype("float32")}),
    ]:
        old = make(op, quarters, settings=settings)
        assert_equal(rewrites.fold_numbers(old), old)


@pytest.mark.parametrize("example", NEAR_MISSES)
def test_near_misses_keep_their_value(example):
    old = term_of(*example)
    assert_equal(rewrites.rewrite(old, by_hand.FORWARD + rewrites.BACKWARD), old)


def test_textbook_definitions_equal_their_ops():
    examples = [
        (tx.linear, A, (2, 4), (2,)),
        (tx.linear, (4,), (2, 4)),
        (losses.squared_error, A, A),
        (lambda u, t: losses.binary_cross_entropy(tx.sigmoid(u), t), A, A),
        (lambda u, t: losses.sigmoid_cross_entropy(tx.sigmoid(u), t, u), A, A),
        (losses.logit_cross_entropy, A, A),
        (lambda u, t: losses.cross_entropy(u, t, axis=(1,)), A, A),
        (lambda a: (-a.sum(1)).sum(), A),
    ]
    terms = [term_of(*example) for example in examples]
    assert {term.op for term in terms} > set(DEFINITIONS)
    for old in terms:
        assert spell_out(old) is not old
        assert_equal(spell_out(old), old)
