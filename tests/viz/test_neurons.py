"""The diagram of a model's neurons and weights."""

import re

import numpy as np
import pytest

import tinygrad_xor as tx
from tests.viz.helpers import numbers_in, svg_texts
from tinygrad_xor.viz import style


def lines(drawing):
    return dict(re.findall(r"(n\w+ -> n\w+) \[(.*)\]", drawing.source))


class Custom(tx.nn.Module):
    def __init__(self, forward):
        self.V, self.b = tx.nn.Parameter([[1.0, -4.0], [2.0, 3.0]]), tx.nn.Parameter([0.5, -0.5])
        self.run = forward

    def forward(self, x):
        return self.run(self, x)


def test_a_line_for_each_weight_with_its_sign_size_and_number():
    drawing = tx.draw(Custom(lambda m, x: np.tanh(x @ m.V + m.b)))
    assert len(lines(drawing)) == 4
    assert style.NEGATIVE in lines(drawing)["n0_0 -> n1_1"]
    assert "penwidth=4.40" in lines(drawing)["n0_0 -> n1_1"]
    assert style.POSITIVE in lines(drawing)["n0_1 -> n1_0"]
    assert set(svg_texts(drawing)) >= {"x1", "y2", "-4", "bias -0.5", "output: tanh"}


def test_activations_at_one_input():
    model = tx.nn.MLP([2, 3, 2], tx.nn.Tanh, tx.nn.Sigmoid)
    last = str(tx.draw(model, at=[1, 0])).splitlines()[-1]
    assert last.startswith("output: Sigmoid  [2 neurons]")
    assert numbers_in(last.split("value")[1]) == pytest.approx(model([1, 0]).tolist(), abs=5e-4)


def test_wide_layers_say_what_they_leave_out():
    drawing = tx.draw(tx.nn.MLP([784, 256, 3]))
    assert "778 more" in drawing.source and len(lines(drawing)) == 6 * 6 + 6 * 3


def test_the_model_and_the_random_numbers_are_left_alone():
    model = tx.nn.Sequential(
        tx.nn.Linear(2, 3), tx.nn.BatchNorm1d(3), tx.nn.Dropout(), tx.nn.Linear(3, 1)
    )
    before = {key: x.tolist() for key, x in model.state_dict().items()}
    tx.manual_seed(1)
    assert "hidden: BatchNorm1d" in str(tx.draw(model))
    after = tx.rand(1).item()
    tx.manual_seed(1)
    assert after == tx.rand(1).item()
    assert all(module.training for module in model.modules())
    assert before == {key: x.tolist() for key, x in model.state_dict().items()}


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        (Custom(lambda m, x: x + x @ m.V), {}, "skips a layer"),
        (Custom(lambda m, x: (x @ m.V).sum()), {}, "number of neurons"),
        (Custom(lambda m, x: x * m.b), {}, "no matrix"),
        (tx.nn.Conv2d(1, 1, 2), {}, "no weight matrix"),
        (tx.nn.Embedding(3, 2), {}, "one row of numbers"),
        (tx.nn.Linear(2, 1), {"at": np.ones((3, 2))}, "one input"),
        (tx.nn.Linear(2, 1), {"depth": 1}, "no graph"),
    ],
)
def test_what_is_not_a_stack_of_layers_is_refused(model, options, words):
    with pytest.raises(tx.Error, match=words):
        tx.draw(model, **options)
