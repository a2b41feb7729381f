import numpy as np
import pytest

import tinygrad_xor as tx


@pytest.mark.parametrize("wrap", [lambda f: f, tx.compile])
@pytest.mark.parametrize("rearrange", [np.squeeze, lambda y: y[:, 0], lambda y: y.T[0, [0, 1]]])
def test_binary_cross_entropy_finds_the_logits_behind_a_reshape(rearrange, wrap):
    def loss(z):
        return tx.binary_cross_entropy(rearrange(tx.sigmoid(z)), [1, 0], "sum")

    value, gradient = wrap(tx.value_and_grad(loss))(tx.Tensor([[-60.0], [60.0]]))
    assert (value.item(), gradient.tolist()) == (120, [[-1], [1]])


def test_the_nodes_that_the_gradient_goes_round_still_show_theirs():
    z = tx.Tensor([[0.0]], requires_grad=True)
    y = tx.sigmoid(z).retain_grad()
    tx.binary_cross_entropy(y[0], [1]).backward()
    assert (y.grad.item(), z.grad.item()) == (-2, -0.5)

    u = tx.Value(0.0)
    p = u.sigmoid()
    tx.binary_cross_entropy([p], [1]).backward()
    assert (p.grad, u.grad) == (-2, -0.5)


def test_no_grad_holds_inside_a_generator_and_not_between_its_items():
    w = tx.nn.Parameter(1.0)

    @tx.no_grad()
    def doubled():
        yield from (w * 2 for _ in range(2))

    assert [(y.requires_grad, (w * 2).requires_grad) for y in doubled()] == [(False, True)] * 2
