"""The graph, the modes, and numbers that change between the two passes."""

import copy
import gc
import pickle
import threading
import tracemalloc
import weakref

import numpy as np
import pytest

import tinygrad_xor as tx
from tinygrad_xor.autograd.node import ancestors
from tinygrad_xor.inspection.gradients import gradients

scalars = pytest.mark.parametrize("leaf", [tx.Value, tx.nn.Parameter])


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@scalars
def test_a_result_used_twice(leaf):
    x = leaf(2)
    h = x * x
    (3 * h + h * h).backward()
    assert float(x.grad) == 44


@scalars
def test_only_leaves_add_up_over_two_passes(leaf):
    x = leaf(1)
    y = (x * 3) * 2
    y.backward()
    y.backward()
    assert float(x.grad) == 12


def test_intermediate_gradients():
    h = tx.Value(1) * 3
    for _ in range(2):
        (h * 2).backward()
    assert h.grad == 2
    dropped = tx.nn.Parameter(1) * 3
    kept = (dropped * 5).retain_grad()
    (kept * 2).backward()
    assert (dropped.grad, kept.grad.item()) == (None, 2)


@scalars
def test_a_deep_graph_is_walked_and_freed_without_recursion(leaf, no_collector):
    y = x = leaf(1)
    for _ in range(20_000):
        y = y + x
    y.backward()
    assert float(x.grad) == 20_001
    oldest = weakref.ref(ancestors(y)[-2])
    del y
    assert oldest() is None


@pytest.mark.parametrize("transform", [tx.grad, tx.hessian, lambda fn: lambda x: tx.vjp(fn, x)])
def test_a_transform_frees_its_graph(transform, no_collector):
    seen = []

    def fn(x):
        seen.append(weakref.ref(hidden := np.sin(x)))
        return np.sum(hidden**2)

    transform(fn)(np.ones(2))
    assert seen[0]() is None


def test_memory_stays_flat_over_eager_steps(no_collector):
    model = tx.nn.Sequential(tx.nn.Linear(2, 4), tx.nn.BatchNorm1d(4), tx.nn.Dropout(0.1))
    optimizer, x, labels = tx.optim.Adam(model.parameters()), np.eye(4, 2), np.arange(4)

    def train(steps, correct=0, total=0):
        for _ in range(steps):
            optimizer.zero_grad()
            scores = model(x)
            loss = tx.cross_entropy(scores, labels)
            loss.backward()
            optimizer.step()
            correct, total = correct + (scores.argmax(1) == labels).sum(), total + loss.detach()
        return sum(isinstance(x, tx.Tensor) for x in gc.get_objects())

    alive = train(150)
    assert train(450) <= alive


@scalars
def test_no_grad_ends_with_an_exception(leaf):
    with pytest.raises(KeyError), tx.no_grad():
        raise KeyError
    x = leaf(1)
    (x * 2).backward()
    assert float(x.grad) == 2


@scalars
def test_no_grad_is_per_thread(leaf):
    x = leaf(1)
    with tx.no_grad():
        thread = threading.Thread(target=lambda: (x * 2).backward())
        thread.start()
        thread.join()
        with pytest.raises(tx.Error, match="no_grad"):
            (x * 2).backward()
    assert float(x.grad) == 2


@pytest.mark.parametrize("decorator", [tx.no_grad, tx.no_grad()])
def test_no_grad_decorates(decorator):
    double, x = decorator(lambda x: 2 * x), tx.nn.Parameter(1)
    assert [double(x).requires_grad, double(x).requires_grad, (2 * x).requires_grad] == [0, 0, 1]


@scalars
def test_detach_cuts_the_graph(leaf):
    x = leaf(3)
    (x * x.detach()).backward()
    assert float(x.grad) == 3


def test_values_and_tensors_share_a_graph():
    a, w = tx.Value(2), tx.nn.Parameter([1, 2])
    (a * w + [a, a * a]).sum().backward()
    assert (a.grad, w.grad.tolist()) == (8, [2, 2])


def test_a_replay_reports_the_gradient_at_a_sigmoid_that_the_loss_goes_round():
    z = tx.nn.Parameter(0.0)
    y = tx.sigmoid(z)
    found = gradients(tx.binary_cross_entropy(y, 1) + y)
    assert (found[y], found[z], z.grad) == (-1, -0.25, None)


def test_a_failed_pass_changes_no_gradient():
    broken = tx.primitive(np.sin, lambda g, out, x: 1 / 0)
    a, b = tx.nn.Parameter(1), tx.nn.Parameter(1)
    with pytest.raises(ZeroDivisionError):
        (broken(a) + b).backward()
    assert a.grad is b.grad is None


def test_iterating_over_a_long_axis_takes_linear_time():
    x = tx.nn.Parameter(np.arange(1000.0))
    total = sum(entry * entry for entry in x)
    total.backward()
    assert x.grad.tolist() == (2 * x).tolist()
    cuts = [node for node in ancestors(total) if node.op and node.op.name == "getitem"]
    assert sum(node.inputs[0].size for node in cuts) < 100 * x.size


def test_a_long_sum_of_values_takes_little_memory():
    x = tx.Value(1)
    tracemalloc.start()
    total = sum(x * i for i in range(2000))
    total.backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak / 4000 < 1000  # bytes for each node


# Numbers that change


def test_an_overwritten_operand_leaves_the_gradient_alone():
    source, factors, index = np.ones(3), np.array([2.0, 3.0]), np.array([0, 1])
    x = tx.nn.Parameter(source)
    loss = np.dot(x[index] ** 2, factors)
    source[:], factors[:], index[:], x.numpy()[:] = 9, 9, 2, 9
    loss.backward()
    assert (x.tolist(), x.grad.tolist()) == ([1, 1, 1], [4, 6, 0])


@pytest.mark.parametrize("way", ["Value", "Tensor", "compiled"])
def test_a_step_between_the_passes_leaves_the_gradient_alone(way):
    w = tx.Value(3) if way == "Value" else tx.nn.Parameter(3)
    optimizer = tx.optim.SGD([w], lr=1)

    def step():
        optimizer.zero_grad()
        (w * 1).backward()
        optimizer.step()

    step = tx.compile(step) if way == "compiled" else step
    step(), step()
    loss = w * w * w
    step(), step()
    optimizer.zero_grad()
    loss.backward()
    assert (w.item(), float(w.grad)) == (-1, 3)


@scalars
def test_gradients_do_not_alias(leaf):
    a, b = leaf(1), leaf(1)
    (a + b).backward()
    (3 * a).backward()
    a.grad *= 2
    assert (float(a.grad), float(b.grad)) == (8, 1)


@scalars
def test_both_spellings_of_an_update_reach_the_parameter(leaf):
    parameters = [leaf(1)]
    (parameters[0] * 2).backward()
    for p in parameters:
        p.data -= 0.25 * p.grad
        with tx.no_grad():
            p -= 0.25 * p.grad
            p += 3
            p *= 4
            p /= 2
    assert parameters[0].item() == 6


@scalars
def test_adding_in_place_inside_a_graph_builds_on_it(leaf):
    x = leaf(3)
    h = x * x
    h += x
    h *= x
    h.backward()
    assert (h.item(), float(x.grad)) == (36, 33)


def test_a_running_sum_that_starts_from_a_value_leaves_it_alone():
    total = bias = tx.Value(1)
    with tx.no_grad():
        total += tx.Value(2) * 3
    assert (total.data, bias.data) == (7, 1)


def test_data_follows_updates_but_not_replacement():
    p, q = tx.nn.Parameter([1, 2]), tx.nn.Parameter([7, 8])
    old = p.data
    p.data += 1
    old[0] = 0
    assert old.tolist() == p.tolist() == [0, 3]
    p.data = [5, 5]
    p.data = old
    p.data, q.data = q.data, p.data
    assert (p.tolist(), q.tolist()) == ([7, 8], [0, 3])


def test_items_can_be_set_outside_a_graph():
    t = tx.Tensor(np.zeros((2, 2)))
    earlier = t.reshape(4)
    t[0], t[1, 1] = [1, 2], 5
    t[t > 4] += 1
    assert (t.tolist(), earlier.tolist()) == ([[1, 2], [0, 6]], [0, 0, 0, 0])


def test_values_compare_by_number_and_hash_by_identity():
    a, b = tx.Value(1), tx.Value(2)
    assert (max(a, b), a < 2, a >= b, len({a, b, tx.Value(1)})) == (b, True, False, 3)


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
@scalars
def test_a_copy_is_a_separate_leaf(leaf, clone):
    x = leaf(2).named("x")
    (x * x).backward()
    twin, result = clone(x), clone(x * x)
    assert (type(twin), twin.label, twin.item(), float(twin.grad)) == (leaf, "x", 2, 4)
    (twin * result).backward()
    twin.data = 5.0
    assert (float(twin.grad), float(result.grad), x.item(), float(x.grad)) == (8, 2, 2, 4)
