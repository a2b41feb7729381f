"""An eager optimizer that has moved to native code gives the very same bits."""

import copy

import numpy as np
import pytest

import tinygrad_xor as tx
from tinygrad_xor.optim import hot

OPTIMIZERS = [
    lambda p: tx.optim.SGD(p, 0.1, 0.9, weight_decay=0.01, nesterov=True),
    lambda p: tx.optim.Adagrad(p, lr_decay=0.1),
    lambda p: tx.optim.RMSprop(p, momentum=0.5, centered=True),
    lambda p: tx.optim.Adam(p, weight_decay=0.01),
    lambda p: tx.optim.AdamW(p),
]


def trajectory(make):
    rng = np.random.default_rng(0)
    kinds = [((37,), "f4"), ((3, 5), "f8"), ((), "f4"), ((), "f8")]
    params = [tx.nn.Parameter(rng.normal(size=shape), dtype=dtype) for shape, dtype in kinds]
    optimizer, seen = make(params), []
    for step in range(200):
        for p in params:
            p.grad = rng.normal(size=p.shape) * 10.0 ** rng.integers(-30, 3)
        params[0].grad = None if step % 7 == 0 else params[0].grad
        optimizer.lr *= 0.99
        optimizer.step()
        seen.append([p.detach() for p in params])
    tensors = [*(p for row in seen for p in row), *optimizer.named_state().values()]
    return [tensor.numpy().tobytes() for tensor in tensors], optimizer


@pytest.mark.parametrize("make", OPTIMIZERS)
def test_the_switch_changes_no_bit(make, monkeypatch):
    monkeypatch.setattr(hot, "_PATIENCE", np.inf)
    expected, cold = trajectory(make)
    monkeypatch.setattr(hot, "_PATIENCE", 0)
    actual, warm = trajectory(make)
    assert actual == expected
    assert cold._hot.compiled is None and "native code" in warm._hot.compiled.report()
    assert copy.deepcopy(warm)._hot.compiled is None


def test_a_rule_of_the_users_stays_in_numpy(monkeypatch):
    class SignDescent(tx.optim.SGD):
        def update(self, p, g, state, lr, **settings):
            return p - lr * np.tanh(g)

    monkeypatch.setattr(hot, "_PATIENCE", 0)
    assert trajectory(SignDescent)[1]._hot.compiled is None
