"""Update rules, groups, clipping and schedules, for Values and Tensors, eager and compiled."""

import functools

import numpy as np
import pytest

import tinygrad_xor as tx
from tinygrad_xor import optim

# Each rule, and where it stands after two steps from 1 at rate 0.1, with gradients 3 and then 4.
RULES = [
    (optim.SGD, 1 - 0.3 - 0.4),
    (functools.partial(optim.SGD, momentum=0.9), 1 - 0.3 - 0.67),
    (functools.partial(optim.SGD, momentum=0.5, nesterov=True), 1 - 0.45 - 0.675),
    (functools.partial(optim.SGD, weight_decay=1), 1 - 0.4 - 0.46),
    (functools.partial(optim.Adagrad, lr_decay=1), 1 - 0.1 - 0.05 * 4 / 5),
    (functools.partial(optim.RMSprop, alpha=0.75), 1 - 0.3 / 1.5 - 0.4 / 5.6875**0.5),
    (functools.partial(optim.Adam, betas=(0.5, 0.5)), 1 - 0.1 - 0.1 * (11 / 3) / (41 / 3) ** 0.5),
    (functools.partial(optim.AdamW, betas=(0, 0), weight_decay=1), 0.8 * 0.9 - 0.1),
]
rules = pytest.mark.parametrize("rule", [rule for rule, _ in RULES])
LEAVES = {
    "Value": tx.Value,
    "Tensor": tx.nn.Parameter,
    "float32": lambda x: tx.nn.Parameter([x], dtype="float32"),
    "compiled": tx.nn.Parameter,
}


def descend(optimizer, slope, *leaves):
    optimizer.zero_grad()
    (slope * sum(leaves)).backward()
    optimizer.step()


@pytest.mark.parametrize("kind", LEAVES)
@pytest.mark.parametrize(("rule", "expected"), RULES)
def test_two_steps(rule, expected, kind):
    """Every parameter moves alike and once, and one that the loss did not use stays."""
    a, b, unused = (LEAVES[kind](1.0) for _ in range(3))
    optimizer = rule([a, b, a, unused], lr=0.1)
    step = lambda slope: descend(optimizer, slope, a, b)  # noqa: E731
    step = tx.compile(step) if kind == "compiled" else step
    for slope in (3.0, 4.0):
        step(np.float32(slope))
    assert a.item() == b.item() == pytest.approx(expected, abs=1e-6 if kind == "float32" else 1e-8)
    assert (unused.item(), float(a.grad)) == (1, 4)
    assert kind != "float32" or a.dtype == np.float32


@rules
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_zero_gradient_gives_no_nan(rule, dtype):
    w = tx.nn.Parameter([0.0], dtype=dtype)
    descend(rule([w], lr=0.1), 0.0, w)
    assert w.item() == 0


@rules
def test_a_saved_state_resumes_exactly(rule):
    a = tx.nn.Parameter(1.0)
    first = rule([a], lr=0.1)
    descend(first, 3.0, a)
    b, saved = tx.nn.Parameter(a), first.state_dict()
    descend(first, 4.0, a)
    second = rule([b], lr=5)
    second.load_state_dict(saved)
    descend(second, 4.0, b)
    assert a.item() == b.item()


def test_groups_have_their_own_settings():
    a, b = tx.Value(0), tx.nn.Parameter(0)
    optimizer = optim.SGD([{"params": [a], "lr": 1}, {"params": b}], lr=0.5)
    descend(optimizer, 1, a, b)
    optimizer.param_groups[1]["lr"] *= 4
    descend(optimizer, 1, a, b)
    optimizer.lr = 0.25
    descend(optimizer, 1, a, b)
    assert (a.item(), b.item()) == (-2.25, -2.75)


@pytest.mark.parametrize("leaf", [tx.Value, tx.nn.Parameter])
@pytest.mark.parametrize("size", [1, 1e200])
def test_clipping(leaf, size):
    a, b, unused = leaves = [leaf(0) for _ in range(3)]
    (size * (3 * a - 4 * b)).backward()
    assert optim.clip_grad_norm([*leaves, a], 1).item() == pytest.approx(5 * size)
    assert optim.clip_grad_norm(leaves, 10).item() == pytest.approx(1)
    optim.clip_grad_value(leaves, 0.7)
    assert (float(a.grad), float(b.grad)) == pytest.approx((0.6, -0.7))
    assert not unused.grad


@pytest.mark.parametrize(
    ("make", "rates"),
    [
        (lambda optimizer: optim.StepLR(optimizer, 2, 0.5), [2, 1, 1, 0.5]),
        (lambda optimizer: optim.CosineAnnealingLR(optimizer, 3, 1), [1.75, 1.25, 1, 1.25]),
    ],
)
def test_schedules_resume_and_compile(make, rates):
    optimizer = optim.SGD([tx.nn.Parameter(0)], lr=2)
    first, second, found = make(optimizer), make(optimizer), []
    first.step()
    found += first.get_last_lr()
    second.load_state_dict(first.state_dict())
    for step in [second.step, *[tx.compile(second.step)] * 2]:
        step()
        found.append(optimizer.lr)
    assert found == pytest.approx(rates)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda w: optim.SGD([]), "no parameters"),
        (lambda w: optim.SGD(tx.nn.Linear(1, 1)), "not a Linear"),
        (lambda w: optim.SGD([np.ones(2)]), "not ndarray"),
        (lambda w: optim.SGD([w * 2]), "leaf"),
        (lambda w: optim.SGD([w], lr=-1), "lr must"),
        (lambda w: optim.SGD([w], nesterov=True), "momentum"),
        (lambda w: optim.Adam([w], betas=(0.9, 1)), "betas must"),
        (lambda w: optim.SGD([{"params": [w]}, {"params": [w]}]), "two groups"),
        (lambda w: optim.SGD([{"params": [w], "rate": 1}]), "rate"),
        (lambda w: setattr(optim.SGD([w]), "lr", float("nan")), "nan"),
        (lambda w: optim.Adam([w]).load_state_dict(optim.SGD([w]).state_dict()), "betas"),
        (lambda w: optim.Adam([w]).load_state_dict({"weight": w}), "optimizer's state"),
        (lambda w: optim.StepLR(optim.SGD([w]), 0), "step_size"),
        (lambda w: optim.clip_grad_norm([w], -1), "-1"),
    ],
)
def test_refusal(call, message):
    with pytest.raises(tx.Error, match=message):
        call(tx.nn.Parameter(1.0))
