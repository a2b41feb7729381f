"""Only a call that says so cuts the graph, and no write is lost."""

import logging
import math
import pickle

import numpy as np
import pytest
import scipy.optimize

import tinygrad_xor as tx
from tinygrad_xor import nn

each_way = pytest.mark.parametrize("run", [lambda fn: fn, tx.compile], ids=["eager", "compiled"])
each_kind = pytest.mark.parametrize("leaf", [tx.Value, nn.Parameter])


@each_kind
def test_a_float_that_would_cut_the_graph_is_refused(leaf):
    w = leaf(1.0)
    for attempt in math.exp, float, lambda x: np.zeros(2).__setitem__(0, x * x):
        with pytest.raises((tx.Error, ValueError)) as caught:  # NumPy wraps a Tensor's in its own
            attempt(w)
        assert "cut the graph" in str(caught.value.__cause__ or caught.value)
    (w * w).backward()
    with pytest.raises(tx.Error, match=r"\.item\(\)"):  # the next step would lose it too
        math.exp(w)


@each_kind
def test_reading_a_number_goes_on_working(leaf, caplog):
    loss = leaf(3.0) ** 2
    logging.getLogger().warning("%.1f", loss)
    assert (f"{loss:.1f}", "%.1f" % loss, caplog.messages[0]) == ("9.0",) * 3  # noqa: UP031
    assert loss.item() == float(loss.detach()) == tx.no_grad()(float)(loss) == 9
    loss.backward()
    assert float(loss) == 9


def test_a_compiled_steps_loss_is_a_float_once_it_has_been_walked():
    w = nn.Parameter(3.0)

    def step(walks):
        loss = w * w
        if walks:
            loss.backward()
        return loss

    assert float(tx.compile(step)(True)) == 9
    with pytest.raises(tx.Error, match="cut the graph"):
        float(tx.compile(step)(False))


def filled(w):
    out = tx.Tensor(np.zeros(2))
    for i in range(2):
        out[i] = w[i] ** 2
    return out.sum() + w.sum()


def overwritten(w):
    h = np.exp(w)
    early = h * h
    h[0] = h[1] * w[0]
    h[1] += w[0]
    h[[0, 0]] = np.stack([w[1], h[0] ** 2])  # only the last write counts
    return (early * h).sum()


def spelled_out(w):
    a, b = np.exp(w[0]), np.exp(w[1])
    return a * a * (b * w[0]) ** 2 + b * b * (b + w[0])


@each_way
def test_a_write_is_differentiated(run):
    assert run(tx.grad(filled))(tx.Tensor([1.0, 2.0])).tolist() == [3, 5]
    w = tx.Tensor([0.3, -0.7])
    for transform in tx.grad, tx.hessian, lambda f: tx.jacobian(tx.hessian(f)):
        ours, plain = run(transform(overwritten))(w), transform(spelled_out)(w)
        np.testing.assert_allclose(ours.numpy(), plain.numpy(), rtol=1e-12)
    assert tx.testing.check_gradients(overwritten, w.numpy(), order=2)


def test_earlier_uses_of_a_constant_stay_constant():
    w, out = nn.Parameter([1.0, 2.0]), tx.Tensor([5.0, 7.0])
    before = (out * w).sum()
    out[0] = w[1] * 3
    (before + out.sum()).backward()
    assert w.grad.tolist() == [5, 7 + 3]


def test_a_function_may_write_to_its_argument():
    def f(x):
        x[0] = x[1] ** 2
        return x.sum()

    assert tx.grad(f)(nn.Parameter([1.0, 3.0]) * 1).tolist() == [0, 7]


def test_a_write_can_be_drawn_and_explained():
    w = nn.Parameter([1.0, 2.0], label="w")
    assert "setitem" in tx.draw(filled(w)).source
    scope = {}
    exec(tx.explain(filled(w)).numpy_source, scope)
    assert scope["gradients"](w=[2.0, 3.0])["w"].tolist() == [5, 7]


@pytest.mark.parametrize("target", [nn.Parameter([0.0]), nn.module.Buffer([0.0]), tx.Tensor([0])])
def test_what_cannot_join_a_graph_refuses_the_write(target):
    with pytest.raises(tx.Error):
        target[0] = nn.Parameter(1.5) * 1
    assert target.tolist() == [0]


def test_a_compiled_function_gives_no_graph_to_an_outside_tensor():
    out = tx.Tensor([0.0])
    with pytest.raises(tx.CompileError, match="from outside"):
        tx.compile(lambda w: out.__setitem__(0, w * w))(nn.Parameter(2.0))
    assert out.is_leaf and out.tolist() == [0]


def test_a_derivative_that_depends_on_a_weight_keeps_its_graph():
    w = nn.Parameter(1.0)
    slope = tx.grad(lambda x: (w * x * x).sum())
    (slope(np.ones(1)).sum() + w).backward()
    assert w.grad.item() == 3
    assert type(tx.no_grad()(slope)(np.ones(1))) is np.ndarray
    with pytest.raises(tx.Error, match="no_grad"):
        scipy.optimize.minimize(lambda x: x @ x, [1.0], jac=slope)


@pytest.mark.parametrize(
    "cut",
    [
        lambda model, v: model.load_state_dict({"weight": v}, strict=False),
        lambda model, v: setattr(model.weight, "data", v),
        lambda model, v: tx.Tensor(v),
        lambda model, v: nn.Parameter(v),
    ],
)
def test_taking_a_variables_numbers_is_refused(cut):
    model = nn.Linear(1, 1)
    with pytest.raises(tx.Error, match=r"detach.*functional_call"):
        tx.grad(lambda v: (cut(model, v), model([1.0]).sum())[1])(np.ones((1, 1)))


def test_a_fast_weight_is_pointed_to_functional_call():
    model = nn.Linear(1, 1)
    with pytest.raises(tx.Error, match="functional_call"):
        model.weight = model.weight * 2


@pytest.mark.parametrize("shape", [(2,), (2, 3), (40, 2)])
def test_a_change_to_a_row_is_never_lost(shape):
    weights = nn.Parameter(np.ones(shape))
    with tx.no_grad():
        for whole in weights, weights * 2:
            with pytest.raises(tx.Error, match="would not see the change"):
                for row in whole:
                    row -= 1
        with pytest.raises(tx.Error, match="would not see the change"):
            flat = weights.reshape(-1)
            flat -= 1
        weights[0] -= 1
        weights[1:] *= 3
    assert set(weights[0].ravel().tolist()) == {0} and set(weights[1].ravel().tolist()) == {3}


def written(y):
    out = tx.Tensor([0.5, 0.5])
    out[1:] = y
    return out[1:]


MOVES = [
    lambda y: np.concatenate([y]),
    lambda y: np.concatenate([y, [0.5]])[:1],
    lambda y: np.stack([y, y]).T.copy()[:, 0],
    lambda y: y.astype(np.float32),
    lambda y: np.where([True], y, 0.5),
    lambda y: np.tile(y, 2)[[1]],
    lambda y: np.pad(y, 1)[1:2],
    lambda y: np.pad(y, 1, constant_values=0.5)[1:2],
    lambda y: np.diag(y, 1)[0, 1:],
    written,
]


@each_way
@pytest.mark.parametrize("move", MOVES)
def test_logits_go_wherever_the_entries_go(move, run):
    def loss(z):
        return tx.binary_cross_entropy(move(tx.sigmoid(z)), [0])

    value, slope = run(tx.value_and_grad(loss))(tx.Tensor([50.0]))
    assert (value.item(), slope.item()) == (50, 1)
    assert run(tx.no_grad()(loss))(tx.Tensor([50.0])).item() == 50


def test_probabilities_beside_a_sigmoids_keep_their_own_gradient():
    z, p = nn.Parameter([50.0]), nn.Parameter([0.25])
    tx.binary_cross_entropy(np.concatenate([tx.sigmoid(z), p]), [0, 1], "sum").backward()
    assert (z.grad.item(), p.grad.item()) == (1, -4)


def test_a_new_leaf_forgets_its_logits():
    y = tx.sigmoid([0.0]).detach().requires_grad_()
    tx.binary_cross_entropy(y, [1]).backward()
    assert y.grad.item() == -2 == tx.grad(tx.binary_cross_entropy)(tx.sigmoid([0.0]), [1]).item()


@pytest.mark.parametrize("rows", [1024, 1025])
def test_a_saturated_model_has_a_finite_validation_loss(rows):
    model = nn.Sequential(nn.Linear(1, 1, bias=False), nn.Sigmoid())
    model[0].weight.data = 70
    data = np.ones((rows, 1)), np.zeros((rows, 1))
    optimizer = tx.optim.SGD(model.parameters(), 0.0)
    history = tx.fit(model, tx.binary_cross_entropy, optimizer, *data, validation=data)
    assert history["val_loss"][0] == pytest.approx(70)


def test_pytorchs_transpose_is_refused():
    a = tx.Tensor(np.eye(2, 3))
    with pytest.raises(tx.Error, match=r"\.T"):
        a.transpose(-2, -1)
    assert a.transpose((0, 1)).shape == (2, 3) and a.transpose(1, 0).shape == (3, 2)
    assert a.transpose(np.array([1, 0])).shape == (3, 2)


@pytest.mark.parametrize("fn", [np.arctan2, np.hypot, np.power, np.remainder, np.maximum])
@pytest.mark.parametrize("dtype", [bool, np.uint8])
@pytest.mark.parametrize("turn", [1, -1])
def test_a_rule_takes_any_dtype_beside_its_argument(fn, dtype, turn):
    def slope(other):
        return tx.grad(lambda x: fn(*(x, other)[::turn]).sum())(np.array([0.7, 0.4]))

    assert slope(np.array([1, 1], dtype)).tolist() == slope(np.ones(2)).tolist()


@each_way
def test_a_mean_of_squares_overflows_only_if_it_must(run):
    y = tx.Tensor(np.float32([2e19, 0, 0, 0]))
    assert run(tx.mse_loss)(y, np.zeros(4, np.float32)).item() == pytest.approx(1e38)


def test_many_cuts_make_one_gradient_and_not_one_each(monkeypatch):
    made, scatter = [], tx.ops.indexing._scatter_add
    monkeypatch.setattr(
        tx.ops.indexing, "_scatter_add", lambda *a, **k: made.append(1) or scatter(*a, **k)
    )
    v = nn.Parameter(np.ones((500, 4)))
    (sum(i * v[i].sum() for i in range(500)) + v[[3, 3]].sum() + v.sum()).backward()
    assert v.grad[:, 0].tolist() == [i + 1 + 2 * (i == 3) for i in range(500)]
    assert len(made) <= 2


def test_a_mask_is_remembered_across_unrelated_work():
    w = nn.Parameter([1.0, -2.0], label="w")
    mask = w > 0
    kept = [tx.Tensor([1.0]) * i for i in range(100)]
    assert "w > 0" in str(tx.explain((w * mask).sum())) and len(kept) == 100


def test_a_model_pickled_by_the_first_release_finds_its_functions():
    assert pickle.loads(b"ctinygrad_xor.autograd.functions\nrelu\n.") is tx.relu
    assert pickle.loads(b"ctinygrad_xor.autograd.losses\nmse_loss\n.") is tx.mse_loss


def test_a_row_kept_in_a_list_is_not_changed_in_vain():
    rows = list(tx.Tensor(np.ones((2, 2))))
    with pytest.raises(tx.Error, match="would not see the change"):
        rows[0] -= 1


def test_a_copy_or_a_view_of_nothing_that_is_held_can_be_changed():
    held = tx.Tensor(np.ones((2, 2)))
    for x in held.flatten(), np.tile(held, 2), tx.Tensor(np.ones(4)).reshape(2, 2), held[[0]]:
        x /= 2
        assert x.max().item() == 0.5
    assert held.min().item() == 1


@each_way
def test_one_value_is_written_under_a_mask(run):
    def f(w):
        h = w * w
        h[w > 0] = w[0]
        return h.sum()

    assert run(tx.grad(f))(tx.Tensor([0.3, -0.5, 1.3])).tolist() == [2, -1, 0]


def test_a_compiled_function_notices_logits_that_come_later():
    y = tx.Tensor([0.5])
    loss = tx.compile(lambda: tx.binary_cross_entropy(y, [0]))
    loss()
    y[:] = tx.sigmoid([50.0])
    assert loss().item() == 50


def test_a_float16_mean_of_squares():
    assert tx.mse_loss(np.float16([300, 0]), np.float16([0, 0])).item() == np.float16(45000)
