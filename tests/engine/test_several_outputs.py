"""An op whose forward function returns a tuple."""

import numpy as np
import pytest

import tinygrad_xor as tx

X = np.array([[0.3, -1.2], [2.0, 0.5]])


def polar(sign=1):
    return tx.primitive(
        lambda x: (np.sin(x), np.sum(x**2), np.argmax(x)),
        lambda g, out, x: g[0] * np.cos(x) + sign * g[1] * 2 * x,
        name="three",
    )


def mixed(op):
    return lambda x: (lambda a, b, _: (a * b).sum())(*op(x))


def test_each_output_keeps_its_shape_and_dtype():
    outputs = polar()(tx.Tensor(X, requires_grad=True))
    assert [(x.shape, x.dtype.kind) for x in outputs] == [((2, 2), "f"), ((), "f"), ((), "i")]
    assert outputs[2].item() == 2 and type(polar()(X)) is tuple


@pytest.mark.parametrize("run", [lambda fn: fn, tx.compile])
def test_derivatives_of_any_order(run):
    for transform in tx.grad, tx.hessian:
        ours = run(transform(mixed(polar())))
        plain = transform(lambda x: (np.sin(x) * np.sum(x**2)).sum())
        for x in X, -X:
            np.testing.assert_allclose(ours(tx.Tensor(x)).numpy(), plain(x), rtol=1e-12)


def test_a_wrong_rule_is_named():
    assert tx.testing.check_gradients(mixed(polar()), X)
    with pytest.raises(tx.testing.GradientError, match="rule of three"):
        tx.testing.check_gradients(mixed(polar(-1)), X)


def test_a_cache_that_is_no_array_is_refused():
    op = tx.primitive(lambda x: (x * x, {"x": x}), lambda g, out, x: g[0] * 2 * x)
    with pytest.raises(tx.Error, match=r"Output 1 .* is a dict"):
        op(tx.Tensor(X))


def test_lengths_that_change_behind_a_trace_are_refused():
    op = tx.primitive(lambda x: (x[x > 0], x[x <= 0]), None)
    fn = tx.compile(lambda x: op(x)[0].sum())
    assert fn(np.array([1.0, -2, 3])).item() == 4
    with pytest.raises(tx.Error, match="same shapes"):
        fn(np.array([-1.0, 2, -3]))


@pytest.mark.parametrize("outputs", [(), (np.ones(1), np.array([2**60 + 1]))])
def test_outputs_that_cannot_be_held_are_refused(outputs):
    with pytest.raises(tx.Error):
        tx.primitive(lambda x: outputs, None)(tx.Tensor(1.0))
