"""Differentiating a Module by its weights."""

import numpy as np
import pytest
import scipy.optimize

import tinygrad_xor as tx
from tinygrad_xor import nn

X, Y = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]]), np.array([[0.0], [1], [1], [0]])


def loss_of(model):
    vector, restore = tx.as_vector({name: x.numpy() for name, x in model.named_parameters()})
    return vector, lambda v: tx.mse_loss(tx.functional_call(model, restore(v), (X,)), Y)


@pytest.mark.parametrize("run", [lambda fn: fn, tx.compile])
def test_the_gradient_is_that_of_backward(run):
    model = nn.MLP([2, 3, 1], nn.Tanh)
    vector, loss = loss_of(model)
    slope = run(tx.grad(loss))
    slope(vector + 1)
    tx.mse_loss(model(X), Y).backward()
    expected = tx.as_vector([p.grad for p in model.parameters()])[0]
    np.testing.assert_allclose(np.asarray(slope(vector)), expected.numpy(), atol=1e-15)


def test_the_hessian_of_least_squares():
    vector, loss = loss_of(nn.Linear(2, 1))
    design = np.column_stack([X, np.ones(4)])
    np.testing.assert_allclose(tx.hessian(loss)(vector), design.T @ design / 2)


def test_scipy_fits_a_line():
    vector, loss = loss_of(nn.Linear(2, 1))
    found = scipy.optimize.minimize(tx.value_and_grad(loss), vector, jac=True, method="L-BFGS-B")
    np.testing.assert_allclose(found.x, [0, 0, 0.5], atol=1e-3)


def test_a_gradient_flows_through_an_inner_step():
    model = nn.Linear(2, 1)

    def adapted():
        def loss(weights):
            return tx.mse_loss(tx.functional_call(model, weights, X), Y)

        own = dict(model.named_parameters())
        return loss({name: own[name] - 0.3 * g for name, g in tx.grad(loss)(own).items()})

    assert tx.testing.check_gradients(lambda model: adapted(), model)


class Tied(nn.Module):
    def __init__(self):
        self.w = nn.Parameter(2.0)
        self.others = {"same": [self.w], "scalar": tx.Value(1.0)}

    def forward(self, x, shift=0):
        return self.w * self.others["same"][0] * self.others["scalar"] * x + shift


def test_tied_and_nested_weights_are_replaced_and_put_back():
    model = Tied()
    before = model.named_state()
    out = tx.functional_call(model, {"w": 3, "others.scalar": 2.0}, (1,), {"shift": 1})
    with pytest.raises(TypeError):
        tx.functional_call(model, {"w": 3}, ())
    assert out.item() == 19
    assert all(before[name] is x for name, x in model.named_state().items())


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"v": 1}, "has no"),
        ({"w": [1, 2]}, "must have shape"),
        ({"w": 1, "others.same.0": 2}, "one weight"),
        ([1], "a dict"),
    ],
)
def test_weights_that_do_not_fit_are_refused(given, message):
    with pytest.raises(tx.Error, match=message):
        tx.functional_call(Tied(), given, (1,))


def test_a_tied_modules_own_state_fits():
    assert tx.functional_call(Tied(), Tied().state_dict(), 1).item() == 4


def test_restore_gives_back_shapes_and_dtypes():
    vector, restore = tx.as_vector([np.float32([[1, 2]]), {"b": 3}])
    a, b = restore(vector)
    assert (a.dtype, a.shape, b["b"]) == (np.float32, (1, 2), 3)
    with pytest.raises(tx.Error, match=r"shape \(3,\)"):
        restore(np.ones(4))


def test_a_weight_in_a_closure_is_refused():
    model = nn.Module()
    w = model.w = nn.Parameter(1.0)
    model.forward = lambda x: w * x
    with pytest.raises(tx.Error, match="closure"):
        tx.functional_call(model, {"w": 3.0}, (1.0,))


@pytest.mark.parametrize("run", [lambda fn: fn, tx.compile])
def test_a_weight_in_a_closure_is_refused_where_no_graph_shows_it(run):
    model = nn.Sequential(lambda x: x @ w)
    model.w = w = nn.Parameter(np.ones(2))

    def call(weight):
        return tx.functional_call(model, {"w": weight}, X)

    with tx.no_grad(), pytest.raises(tx.Error, match="closure"):
        run(call)(np.zeros(2))
    model.requires_grad_(False)
    with pytest.raises(tx.Error, match="closure"):
        run(tx.jacobian(call))(np.zeros(2))
