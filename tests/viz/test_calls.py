"""A built-in function or layer is one box, whatever it is made of."""

import gc
import re
import weakref

import numpy as np
import pytest

import tinygrad_xor as tx
from tests.viz.helpers import ScalarNet, gradient_of, line_of, statements, xor_graph
from tinygrad_xor import nn
from tinygrad_xor.inspection.gradients import gradients
from tinygrad_xor.inspection.steps import step_of

CALLS = [
    (lambda x: tx.conv2d(x, np.ones((1, 2, 2, 2)), stride=2), "conv2d(x, array, stride=2)"),
    (lambda x: tx.max_pool2d(x, 2, padding=1), "max_pool2d(x, kernel_size=2, padding=1)"),
    (lambda x: tx.avg_pool2d(x, (1, 2)), "avg_pool2d(x, kernel_size=(1, 2))"),
    (lambda x: tx.dropout(x, 0.3), "dropout(x, 0.3)"),
    (lambda x: tx.gelu(x, "tanh"), "gelu(x, approximate='tanh')"),
    (lambda x: tx.leaky_relu(x, 0.2), "leaky_relu(x, slope=0.2)"),
    (lambda x: x.std(axis=1), "std(x, axis=1)"),
    (lambda x: np.stack([x, x]), "stack([x, x])"),
    (lambda x: np.pad(x, 1), "pad(x, pad_width=1)"),
    (lambda x: np.einsum("abcd,abcd->a", x, x), "einsum("),
    (lambda x: np.linalg.eigh(x)[1], "eigh(x)[1]"),
    (lambda x: tx.l1_loss(x, np.zeros(x.shape)), "l1_loss(x, array)"),
    (nn.LayerNorm(4), "LayerNorm(x)"),
    (nn.BatchNorm2d(2), "BatchNorm2d(x)"),
    (nn.BatchNorm2d(2).eval(), "BatchNorm2d(x)"),
    (nn.Softplus(beta=2), "Softplus(x)"),
]


@pytest.mark.parametrize("requires_grad", [True, False])
@pytest.mark.parametrize(("function", "words"), CALLS)
def test_a_call_is_one_box_with_its_settings(function, words, requires_grad):
    x = tx.Tensor(tx.randn(3, 2, 4, 4), requires_grad, label="x")
    y = function(x).named("y")
    text = str(tx.draw(y, gradients=True))
    assert text.startswith(f"y = {words}") and text.count(" = ") == 1
    if requires_grad:
        step, g = step_of(y), tx.randn(y.shape).numpy()
        np.testing.assert_allclose(step.shares(g)[step.operands.index(x)], gradients(y, g)[x])


def test_a_convolutional_network_is_a_box_for_each_layer():
    layers = [nn.Conv2d(1, 4, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(4, 8, 3)]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(32, 10))
    drawing = tx.draw(tx.cross_entropy(model(np.ones((5, 1, 8, 8))), range(5)), gradients=True)
    assert len(statements(drawing, "boxes")) == 7 + 6 + 2
    assert int(re.search(rb'height="(\d+)pt"', drawing.render("svg"))[1]) < 1400
    assert "starts here" not in str(drawing)


def test_a_layer_with_several_results_is_one_box():
    outputs, (h, _) = nn.LSTM(2, 3)(np.ones((20, 2)))
    drawing = tx.draw(outputs.sum() + h.sum(), names={"h": h}, gradients=True)
    assert len(statements(drawing, "boxes")) == 5
    assert gradient_of(drawing, "h") == [1, 1, 1] and "grad" in line_of(drawing, "bias_hh_l0")


@np.errstate(all="ignore")
def test_a_fault_inside_a_call_marks_the_call():
    y = nn.LayerNorm(2, eps=0)(tx.Tensor([1.0, 1.0], requires_grad=True)).named("y")
    assert "NaN starts here" in line_of(tx.draw(y), "y")


def test_a_later_change_to_an_argument_does_not_show():
    x, data = tx.Tensor([1.0, 2.0], requires_grad=True) * 1, np.array([5.0, 6.0])
    loss = tx.l1_loss(x, data)
    x[0], data[0] = 9, 9
    assert "[5 6]" in str(tx.draw(loss)) and "[1 2]" in str(tx.draw(loss))


def test_the_note_of_a_call_keeps_nothing_alive():
    x = tx.Tensor([1.0, 2.0])
    first = weakref.ref(x)
    for _ in range(1000):
        x = np.clip(x, 0, 1)
    gc.collect()
    assert first() is None


def test_shapes_alone():
    graph = xor_graph()
    graph["L"].backward()
    drawing = tx.draw(graph["L"], names=graph, values=False)
    assert line_of(drawing, "V") == "V  [parameter, 3×4]"
    assert "value" not in drawing.source and "grad" not in drawing.source


def test_several_roots():
    x = tx.Value(2.0, label="x")
    a, b = x * 3, x**2
    for drawing in (
        tx.draw(a, b, names={"a": a, "b": b}, gradients=True),
        tx.draw({"a": a, "b": b}, gradients=True),
    ):
        assert [line[0] for line in str(drawing).splitlines() if line[0].isalpha()] == ["a", "b"]
        assert gradient_of(drawing, "x") == [7]
    assert gradient_of(tx.draw([a, a * 2], gradients=True), "x") == [6]  # `a` is only on the way
    assert "∂(a + b)/∂x" in tx.draw({"a": a, "b": b}).steps().html
    with pytest.raises(tx.Error, match="not a float"):
        tx.draw(a, 2.0)


def test_a_long_name_gets_no_equals_sign():
    assert ">= " not in tx.draw(tx.Value(1.0, label="the_weight_of_the_first_input" * 2)).source


def test_a_network_of_values_as_neurons_and_as_a_boundary():
    net = ScalarNet([2, 4, 4, 1])
    lines = str(tx.draw(net, at=[1, 0])).splitlines()
    assert [line.split("  ")[:2] for line in lines] == [
        ["input", "[2 neurons]"],
        *[["hidden: tanh", "[4 neurons]"]] * 2,
        ["output: tanh", "[1 neuron]"],
    ]
    assert (
        f"{net([1, 0]).data:.4g}" in lines[-1] and f"{net.layers[2][0][-1].data:.4g}" in lines[-1]
    )
    assert "[2 neurons]" in str(tx.draw(net))
    with pytest.raises(tx.Error, match="3 numbers"):
        tx.draw(net, at=[1, 0, 0])
    assert tx.viz.plot_decision_boundary(net, [[0, 0], [1, 1]], [-1, 1]).collections


def test_raw_arguments_of_one_length_are_told_apart():
    x, a, b = tx.Tensor([0.5, 1.5], True, label="x"), np.arange(3.0), np.array([5.0, 7.0, 6.0])
    assert "interp(x, a, a)" not in str(tx.draw(np.interp(x, a, b), names={"a": a, "b": b}))
    steps, lengths = np.ones((3, 3, 1)), np.array([3, 1, 2])
    assert "GRU(steps" in str(tx.draw(nn.GRU(1, 2)(steps, lengths=lengths)[0], names=locals()))


def test_a_scans_results_are_one_stack():
    w = tx.Tensor(2.0, requires_grad=True, label="w")
    ys = tx.scan(lambda h, x: (h * w + x, h * 3), w, np.ones(3))[1].named("ys")
    assert str(tx.draw(ys)).startswith("ys = stack([t") and "None" not in str(tx.draw(ys))


def test_a_sigmoid_by_hand_heads_its_column():
    assert "hidden: sigmoid" in str(tx.draw(ScalarNet([2, 2, 1], lambda u: 1 / (1 + (-u).exp()))))


def test_a_gradient_that_is_only_rounding_is_not_taken_for_a_stale_one():
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 3))
    loss = tx.cross_entropy(model(tx.randn(5, 3)), [0, 1, 2, 0, 1])
    loss.backward()
    assert "not from this pass" not in str(tx.draw(loss))
    loss.backward()
    assert "not from this pass" in str(tx.draw(loss))


def test_settings_that_change_the_result_are_shown():
    x = tx.Tensor(np.ones((2, 2, 2)), True, label="x")
    assert "axes=(0, 2, 1)" in str(tx.draw(x.swapaxes(1, 2)))
    assert "keepdims=True" in str(tx.draw(x.sum(1, keepdims=True)))
