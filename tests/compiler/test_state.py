"""Parameters, gradients and optimizer state go through compiled steps as through eager ones."""

import copy
import pickle

import numpy as np
import pytest

import tinygrad_xor as tx
from tests.compiler.support import WAYS, assert_same, compile_for, state_of, training_step
from tinygrad_xor import nn

rng = np.random.default_rng(0)
X, Y = rng.normal(size=(6, 5, 4)), rng.integers(0, 3, (6, 5))


def setup(seed=0):
    tx.manual_seed(seed)
    model = nn.MLP([4, 7, 3])
    optimizer = tx.optim.Adam(model.parameters(), lr=0.01)
    return model, optimizer, training_step(model, tx.cross_entropy, optimizer)


def everyday():
    """Dropout, batch norm, shared weights, a custom op, clipping and a schedule in one step."""
    tx.manual_seed(0)
    cube = tx.primitive(lambda x: x**3, lambda g, out, x: 3 * g * x * x)
    shared = nn.Linear(6, 6)
    model = nn.Sequential(
        nn.Linear(4, 6, bias=False),
        nn.BatchNorm1d(6),
        nn.GELU(),
        nn.Dropout(0.3),
        shared,
        cube,
        shared,
        nn.Linear(6, 3),
    )
    optimizer = tx.optim.SGD(model.parameters(), 0.1, 0.9, weight_decay=0.01)
    schedules = tx.optim.StepLR(optimizer, 2, 0.5), tx.optim.CosineAnnealingLR(optimizer, 9)

    def step(x, y):
        model.train()
        model.zero_grad()
        loss = tx.cross_entropy(model(x), y, label_smoothing=0.1)
        loss.backward()
        norm = tx.optim.clip_grad_norm(model.parameters(), 0.5)
        optimizer.step()
        for schedule in schedules:
            schedule.step()
        return {"loss": loss.detach(), "norm": norm, "rate": tx.Tensor(optimizer.lr)}

    return model.eval(), optimizer, step


@pytest.mark.parametrize("way", WAYS)
def test_everyday_code_compiles_and_agrees(way):
    model, optimizer, step = everyday()
    eager = [step(x, y) for x, y in zip(X, Y, strict=True)]
    expected = {key: np.stack([row[key] for row in eager]) for key in eager[0]}
    twin, twin_optimizer, step = everyday()
    assert_same(compile_for(step, way).scan(X, Y), expected, ulps=2000)
    assert_same(state_of(twin, twin_optimizer), state_of(model, optimizer), ulps=2000)
    assert twin.training


def test_eager_steps_loading_and_a_short_batch_mix_with_compiled_steps():
    def run(wrap):
        model, optimizer, eager = setup()
        step, saved = wrap(eager), model.state_dict()
        losses = [step(X[0], Y[0]), eager(X[1], Y[1]), step(X[2, :3], Y[2, :3]), step(X[3], Y[3])]
        model.load_state_dict(saved)
        return [*losses, step(X[4], Y[4])], state_of(model, optimizer)

    assert_same(run(tx.compile), run(lambda step: step))


def test_a_new_rate_needs_no_new_trace():
    w = nn.Parameter(0.0)
    optimizer = tx.optim.SGD([w], lr=0.1)
    step = tx.compile(lambda: (optimizer.zero_grad(), (w * 1).backward(), optimizer.step()))
    step()
    optimizer.lr = 0.01
    step()
    assert (w.item(), step.traces) == (pytest.approx(-0.11), 1)


def test_gradients_add_up_without_zero_grad():
    w = nn.Parameter([1.0, 2.0])
    step = tx.compile(lambda x: (w * x).sum().backward())
    step.scan(np.ones((3, 2)))
    held = w.grad
    step(np.ones(2))
    assert (held.tolist(), w.grad.tolist()) == ([3, 3], [4, 4])
    w.grad = None
    step(np.ones(2))
    assert w.grad.tolist() == [1, 1]


def test_dropout_draws_new_masks_until_eval():
    layer = nn.Dropout()
    compiled = tx.compile(layer)
    assert len({tuple(compiled(np.ones(64)).tolist()) for _ in range(4)}) == 4
    layer.eval()
    assert compiled(np.ones(64)).tolist() == [1] * 64


def test_results_snapshots_and_graphs_outlive_later_steps():
    model, _, step = setup()
    step = tx.compile(step)
    losses = [step(X[0], Y[0]) for _ in range(4)]
    assert len({loss.item() for loss in losses}) == 4
    weight = model[0].weight
    then, view, square = weight.numpy(), weight.T, (weight * weight).sum()
    step(X[0], Y[0])
    weight.grad = None
    square.backward()
    np.testing.assert_array_equal(view.numpy(), then.T)
    np.testing.assert_array_equal(weight.grad.numpy(), 2 * then)


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_state_can_be_swapped_turned_and_returned(backend):
    a, b = tx.Tensor([[1.0, 2.0], [3.0, 4.0]]), tx.Tensor(np.zeros((2, 2)))

    def swap():
        old = a.copy()
        a.assign(b.T + 1)
        b.assign(old[::-1])
        return old

    compiled = tx.compile(swap, backend=backend)
    assert [compiled().tolist() for _ in range(3)] == [
        [[1, 2], [3, 4]],
        [[1, 1], [1, 1]],
        [[4, 2], [5, 3]],
    ]


@pytest.mark.parametrize("backend", ["native", "numpy"])
@pytest.mark.parametrize("label", [-1, 3, 10**12])
def test_a_bad_label_leaves_the_state_of_the_last_good_step(label, backend):
    model, optimizer, step = setup()
    good = np.stack([step(x, y).detach() for x, y in zip(X[:4], Y[:4], strict=True)])
    twin, twin_optimizer, step = setup()
    step, labels = tx.compile(step, backend=backend), Y.copy()
    labels[4, 2] = label
    with pytest.raises(tx.Error, match=f"label {label} ") as caught:
        step.scan(X, labels)
    with pytest.raises(tx.Error, match=f"label {label} "):
        step(X[4], labels[4])
    assert caught.value.step == 4
    assert_same(caught.value.results, good)
    assert_same(state_of(twin, twin_optimizer), state_of(model, optimizer))


@pytest.mark.parametrize("index", [3, -4, 2**62, -(2**63)])
def test_an_index_out_of_range_is_refused_even_after_an_update(index):
    total = tx.Tensor(np.zeros(3))

    @tx.compile
    def step(i):
        total.assign(total + 1)
        total[i]  # its result is not even used

    step(np.array([0, -3]))
    with pytest.raises(IndexError, match="out of bounds") as caught:
        step(np.array([0, index]))
    assert isinstance(caught.value, tx.Error)
    assert total.tolist() == [1, 1, 1]


def test_tensor_arguments_are_updated_and_may_alias():
    captured = tx.Tensor([1.0])

    @tx.compile
    def bump(a, b):
        a += 1
        return b * 10 + captured

    p, q = tx.Tensor([1.0]), tx.Tensor([5.0])
    calls = [(p, q), (q, p), (p, p), (captured, q), (p, q)]
    assert [bump(*args).item() for args in calls] == [51, 21, 31, 62, 62]
    assert (p.item(), q.item(), captured.item()) == (4, 6, 2)


def test_a_leaf_argument_gets_its_gradient():
    step = tx.compile(lambda x: (x * x).sum().backward())
    for start in (1.0, 2.0):
        x = tx.Tensor([start], requires_grad=True)
        step(x)
        assert x.grad.item() == 2 * start
    assert step.traces == 1


def test_no_gradient_crosses_the_boundary_silently():
    w = nn.Parameter(2.0)
    with pytest.raises(tx.Error, match="compiled function"):
        (tx.compile(lambda x: w * x)(np.ones(())) + w).backward()
    with pytest.raises(tx.Error, match="compiled function"):
        tx.compile(lambda h: (h * h).backward())(w * 3)
    assert w.grad is None


def test_under_a_transform_or_a_trace_it_runs_inline():
    cube = tx.compile(lambda x: x**3)
    assert tx.grad(cube)(2.0) == 12
    assert tx.compile(lambda x: cube.scan(x).sum())(np.arange(3.0)).item() == 9
    assert cube.traces == 0


def test_a_sigmoid_keeps_its_logits_across_the_boundary():
    z, t = np.array([60.0]), np.array([0.0])
    assert tx.binary_cross_entropy(tx.compile(tx.sigmoid)(z), t).item() == 60
    assert tx.compile(tx.binary_cross_entropy)(tx.sigmoid(z), t).item() == 60


def test_a_primitive_that_needs_real_arrays_runs_in_numpy():
    def rule(g, out, x):
        return g * np.sinc(np.asarray(x))

    op = tx.primitive(lambda x: np.i0(x), rule, name="bessel")
    compiled, x = tx.compile(tx.value_and_grad(lambda x: op(x).sum())), np.array([0.5, 2.0])
    compiled(x + 1)
    assert_same(compiled(x), (tx.Tensor(np.i0(x).sum()), tx.Tensor(np.sinc(x))))
    assert "bessel (1)" in compiled.report()


def test_data_as_users_hold_it():
    import pandas as pd

    double, grid = tx.compile(lambda x: x * 2), np.arange(12.0).reshape(3, 4)
    for x in (
        grid[::-1, ::2],
        grid.T,
        pd.DataFrame(grid),
        grid.astype(">f8"),
        grid > 3,
        np.float32(2),
    ):
        np.testing.assert_array_equal(double(x).numpy(), np.asarray(x) * 2)
    assert double.scan([[1, 2], [3, 4]]).tolist() == [[2, 4], [6, 8]]
    with pytest.raises(tx.Error, match=r"\(3,\), \(2,\)"):
        tx.compile(np.add).scan(np.ones(3), np.ones(2))


class Trainer:
    def __init__(self):
        self.model, self.optimizer, _ = setup()
        self.step = tx.compile(self._step)

    def _step(self, x, y):
        return training_step(self.model, tx.cross_entropy, self.optimizer)(x, y)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_carry_on_by_themselves(clone):
    trainer = Trainer()
    trainer.step(X[0], Y[0])
    twin = clone(trainer)
    assert_same(twin.step.scan(X, Y), trainer.step.scan(X, Y), ulps=0)
    assert_same(twin.model.state_dict(), trainer.model.state_dict(), ulps=0)


@tx.compile
def decorated(x):
    return x * 2


def test_a_decorated_function_pickles():
    assert pickle.loads(pickle.dumps(decorated))(np.ones(())).item() == 2
