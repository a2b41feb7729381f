"""`check_op`, the properties behind it, and the strategies."""

import numpy as np
import pytest
from hypothesis import given, settings

import tinygrad_xor as tx
from tinygrad_xor import testing
from tinygrad_xor.testing.properties import Case

few = settings(max_examples=8)


def test_right_ops_pass():
    product = tx.primitive(np.multiply, lambda g, out, x, y: g * y, lambda g, out, x, y: g * x)
    assert testing.check_op(product, [(1, 2), (-2, -1)], reference=np.multiply, examples=3) is None
    assert testing.check_op(np.matmul, operands=testing.matmul_pairs((1, 2)), examples=2) is None


def test_a_failure_shrinks_to_a_minimal_input():
    mine = tx.primitive(np.sin, lambda g, out, x: g * np.cos(np.minimum(x, 2)), name="mine")
    with pytest.raises(testing.GradientError, match=r"Operands: array\(3\.\)") as caught:
        testing.check_op(mine, domain=(1, 4), order=1)
    assert caught.value.op == "mine"


def test_a_domain_or_shape_that_does_not_suit_the_op_is_refused():
    with pytest.raises(testing.UndecidedError, match="domain="):
        testing.check_op(np.log, domain=(-2, -1), examples=3)
    with pytest.raises(tx.Error, match="operands="):
        testing.check_op(np.matmul)
    with pytest.raises(tx.Error, match="low <= high"):
        testing.check_op(np.sin, domain=(1, 0))


def double(g, out, x):
    return 2 * g


def unless_traced(x):
    return 2 * x if isinstance(x, np.ndarray) else 3 * x


FAULTS = {
    "float32 into float64": ("dtype", lambda x: x * np.float64(2), double),
    "changes its operand": ("memory", lambda x: np.multiply(x, 2, out=x), double),
    "in place|read-only": ("memory", lambda x: 2 * x, lambda g, out, x: np.multiply(g, 2, out=g)),
    "on Tensors and on arrays": (
        "rules_on_tensors",
        lambda x: 2 * x,
        lambda g, *_: unless_traced(g),
    ),
    "compiled": ("compiled", unless_traced, double),
    "memory layout": ("strides", lambda x: 2 * x.ravel("K").reshape(x.shape), double),
}


@pytest.mark.parametrize("message", FAULTS)
def test_each_property_can_fail(message):
    name, forward, rule = FAULTS[message]
    case = Case(tx.primitive(forward, rule), [np.arange(6.0).reshape(2, 3)], {})
    with pytest.raises(testing.GradientError, match=message):
        getattr(case, name)()


def test_a_wrong_forward_function_is_found():
    with pytest.raises(testing.GradientError, match="reference"):
        Case(np.sin, [[1.0]], {}).check(reference=np.cos)


@given(testing.tensors(domain=(0.1, 0.7), dtype=np.float32))
def test_tensors_stay_in_their_domain(x):
    values = x.numpy().astype(float)
    assert x.dtype == np.float32 and x.requires_grad and np.all((values >= 0.1) & (values <= 0.7))


@few
@given(testing.broadcastable_pairs(), testing.matmul_pairs())
def test_pairs_fit(pair, matrices):
    assert (pair[0] + pair[1]).requires_grad and (matrices[0] @ matrices[1]).requires_grad


@few
@given(testing.networks())
def test_networks_take_their_batch(network):
    model, x = network
    assert len(model(x)) == len(x)
