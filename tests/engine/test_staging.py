"""A staged function has the values and the derivatives of the function itself."""

import numpy as np
import pytest

import tinygrad_xor as tx
from tinygrad_xor.staging.staged import stage


def staged(fn):
    def call(x):
        made = stage(lambda u: [fn(u)], [x])
        return made.program.evaluate([x, *made.captured], tx.Tensor)[0]

    return call


FUNCTIONS = {
    "capture": lambda w, x: np.tanh(w * x) * w,
    "detach": lambda w, x: w.detach() * w.copy() * x.detach() * x,
    "data": lambda w, x: w.data * w * x,
    "no_grad": lambda w, x: tx.no_grad()(np.exp)(w * x) * w * x,
    "grad": lambda w, x: tx.grad(lambda u: np.sin(w * u).sum())(x),
    "logits": lambda w, x: tx.binary_cross_entropy(tx.sigmoid(90 * w * x)[::-1], [0, 1]),
    "nested": lambda w, x: staged(lambda u: u * w * x)(np.cos(x)),
}


@pytest.mark.parametrize("run", [lambda fn: fn, tx.compile])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients(name, run):
    def outcome(prepare):
        w = tx.nn.Parameter([0.1, 0.2])

        def step(x):
            w.grad = None
            fn = prepare(lambda u: FUNCTIONS[name](w, u))
            value, slope = tx.value_and_grad(lambda u: fn(u).sum())(x)
            value.backward()
            return np.concatenate([value.detach()[None], slope.detach(), w.grad])

        step = run(step)
        step(tx.Tensor([1.0, 1.0]))
        w.data = [0.5, -2.0]
        return step(tx.Tensor([3.0, 0.7])).numpy()

    np.testing.assert_allclose(outcome(staged), outcome(lambda fn: fn), rtol=1e-12)
