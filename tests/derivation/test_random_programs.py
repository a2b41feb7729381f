"""The generated source against `backward()`, on inputs that the derivation never saw."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tinygrad_xor as tx
from tests.derivation.helpers import assert_source_matches, load

SCALAR_STEPS = [
    lambda a, b: a + b,
    lambda a, b: a - b,
    lambda a, b: a * b,
    lambda a, b: a / (1 + b * b),
    lambda a, b: -a,
    lambda a, b: 1 - a,
    lambda a, b: 0.3 * a - b / 3,
    lambda a, b: a**2,
    lambda a, b: (a * a + 1) ** -1.5,
    lambda a, b: (2 + np.sin(a)) ** np.tanh(b),
    lambda a, b: np.log(1 + a * a),
    lambda a, b: np.sqrt(1 + a**2) * b,
    lambda a, b: np.exp(np.cos(a)),
    lambda a, b: 1 / (1 + np.exp(-np.tanh(a) * 3)),
    lambda a, b: tx.sigmoid(a),
    lambda a, b: tx.relu(a),
    lambda a, b: tx.gelu(a) + tx.softplus(b),
    lambda a, b: tx.leaky_relu(a, 0.2),
    lambda a, b: np.maximum(a, b),
    lambda a, b: abs(a),
    lambda a, b: b * np.log(y := tx.sigmoid(np.tanh(a))) + (1 - b) * np.log(1 - y),
]
STEPS = [  # each keeps the shape (3, 3)
    *SCALAR_STEPS,
    lambda a, b: a @ b,
    lambda a, b: (a @ b.T).T,
    lambda a, b: a.T,
    lambda a, b: a + b[0],
    lambda a, b: a * b.sum(1, keepdims=True),
    lambda a, b: a - b.mean(),
    lambda a, b: a + a @ b[1],
    lambda a, b: b * (a[2] @ b)[:, None],
    lambda a, b: np.outer(a[0], b[:, 1]),
    lambda a, b: a * (b[0] @ b[1]),
    lambda a, b: tx.linear(a, b, a[0]),
    lambda a, b: a + tx.linear(a[0], b),
    lambda a, b: a[[2, 0, 2]],
    lambda a, b: a[::-1] * b.max(0),
    lambda a, b: np.concatenate([np.ones((1, 3)), a[1:]]) @ b,
    lambda a, b: a + b @ np.concatenate([[1.0], a[0, 1:]]),
    lambda a, b: a.reshape(9)[::-1].reshape(3, 3),
    lambda a, b: np.cumsum(a, 1),
    lambda a, b: np.where(a > 0.25, np.sqrt(a), b),
    lambda a, b: a * (b > 0) - (b < 0) * a,
    lambda a, b: a * a.detach(),
    lambda a, b: tx.softmax(a, 0),
    lambda a, b: b * np.log(tx.softmax(np.tanh(a))),
    lambda a, b: (e := np.exp(np.tanh(a))) / e.sum(1, keepdims=True),
    lambda a, b: (e := np.exp(np.tanh(a))) / e.sum(1),  # not a softmax: the axes cross
    lambda a, b: tx.log_softmax(a) + tx.logsumexp(b, 0),
    lambda a, b: a * tx.cross_entropy(b, [0, 2, 1]),
    lambda a, b: tx.binary_cross_entropy(tx.sigmoid(a), tx.sigmoid(b), "none"),
    lambda a, b: tx.huber_loss(a, b, "none") + tx.mse_loss(a, b),
    lambda a, b: a / (1 + np.linalg.norm(b, axis=0)),
    lambda a, b: np.einsum("ij,kj->ki", a, b),
]
ENDS = [np.sum, np.mean, lambda x: x, lambda x: x[1, 2], lambda x: (x * x).sum(0).mean()]


def programs(steps):
    position = st.integers(0, 20)
    return st.lists(
        st.tuples(st.sampled_from(steps), position, position, st.booleans()), min_size=1, max_size=7
    )


def run(program, *inputs):
    results = list(inputs)
    for number, (step, i, j, is_named) in enumerate(program):
        results.append(step(results[-1 - i % 2], results[j % len(results)]))
        results[-1].label = f"r{number}" if is_named else None
    return results[-1]


@settings(max_examples=6 * settings.default.max_examples)
@given(programs(STEPS), st.sampled_from(ENDS), st.integers(0, 2**32), st.booleans())
def test_tensor_programs(program, end, seed, has_zeros):
    def function(data, a, b):
        return end(run(program, data, a, b) + a * b * data)

    rng = np.random.default_rng(seed)
    first, second = ({k: rng.normal(size=(3, 3)) for k in ("data", "a", "b")} for _ in range(2))
    if has_zeros:
        second["b"][rng.random((3, 3)) < 0.3] = 0
    assert_source_matches(function, first, second)


@settings(max_examples=3 * settings.default.max_examples)
@given(programs(SCALAR_STEPS), st.integers(0, 2**32))
def test_value_programs(program, seed):
    def build(numbers):
        a, b = tx.Value(numbers[0], "a"), tx.Value(numbers[1], "b")
        return a, b, run(program, a, b) + a * b

    first, second = np.random.default_rng(seed).normal(size=(2, 2)).tolist()
    gradients = load(tx.explain(build(first)[2]).numpy_source)
    a, b, out = build(second)
    out.backward()
    assert gradients(a=a.data, b=b.data) == pytest.approx({"a": a.grad, "b": b.grad}, 1e-9, 1e-9)
