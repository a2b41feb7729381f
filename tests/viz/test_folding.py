"""Modules as boxes, and large graphs made small."""

import graphlib
import re
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import examples.scalars
import tinygrad_xor as tx
from tests.viz.helpers import ScalarNet, gradient_of, line_of, statements
from tinygrad_xor.inspection.repeats import repeats


def nested_loss():
    model = tx.nn.Sequential(tx.nn.MLP([2, 3, 3]), tx.nn.Tanh(), tx.nn.MLP([3, 3, 1]))
    return model(np.ones((4, 2))).sum()


def has_no_cycle(drawing):
    order = graphlib.TopologicalSorter()
    for arrow in statements(drawing, "arrows"):
        ends = re.search(r"(n\d+) -> (n\d+)", arrow).groups()
        order.add(*(ends if "dir=back" in arrow else ends[::-1]))
    return bool(list(order.static_order()))


def test_modules_are_nested_frames_with_their_names():
    source = tx.draw(nested_loss()).source
    depths = [len(tabs) for tabs in re.findall(r"^(\t+)subgraph", source, re.MULTILINE)]
    assert depths == [1, 2, 3, 3, 2, 3, 3]
    assert all(name in source for name in ("0.2.weight", "2.0: Linear(3, 3)", "1: Tanh"))


@pytest.mark.parametrize(("depth", "boxes"), [(0, 3), (1, 5), (2, 9), (3, 17), (None, 17)])
def test_depth_folds_modules(depth, boxes):
    assert len(statements(tx.draw(nested_loss(), depth=depth), "boxes")) == boxes


def test_a_folded_module_says_what_it_holds():
    drawing = tx.draw(nested_loss(), depth=0)
    assert "from Sequential  [folded, 4×1, 37 parameters]" in str(drawing)
    assert "Folded 15 of 17 nodes into 1 box." in drawing.source


def test_modules_fold_before_anything_else():
    drawing = tx.draw(nested_loss(), max_nodes=10)
    assert drawing.source.count("Linear(") == 4 and " ops" not in drawing.source


def test_a_module_that_runs_twice_is_drawn_twice_with_its_weights_outside():
    layer = tx.nn.Linear(2, 2)
    drawing = tx.draw(layer(layer(np.ones(2)).tanh()).sum(), depth=0)
    assert str(drawing).count("from Linear(2, 2)") == 2
    assert "[parameter, 2×2]" in line_of(drawing, "weight")
    assert has_no_cycle(drawing)


def test_a_hundred_thousand_nodes_fold_and_say_so():
    y = x = tx.Value(1.0, label="x")
    for _ in range(100_000):
        y = y + x
    y.backward()
    drawing = tx.draw(y)
    assert len(statements(drawing, "boxes")) < 12
    assert gradient_of(drawing, "x") == [100_001]
    assert b"Folded 99,997 of 100,001 nodes" in drawing.render("svg")


def test_an_unfolded_chain_needs_no_recursion():
    y = tx.Value(1.0)
    for _ in range(1200):
        y = -y
    assert len(statements(tx.draw(y, max_nodes=None), "boxes")) == 1201


@np.errstate(all="ignore")
def test_labels_highlights_and_the_origin_of_a_nan_survive_folding():
    nodes = [tx.Value(-1.0)]
    for i in range(500):
        nodes.append(nodes[-1].log() if i == 300 else nodes[-1] * 1.0)
    nodes[100].named("mine")
    text = str(tx.draw(nodes[-1], highlight={nodes[200]: "look here"}))
    assert "mine = t99 * 1" in text
    assert re.search(r"t199 = .* <- look here", text)
    assert re.search(r"log\(t299\) .* <- NaN starts here", text)


def test_a_stack_of_thousands_is_one_short_formula():
    drawing = tx.draw(np.stack([tx.Value(i) * 2 for i in range(1000)]).sum())
    assert len(statements(drawing, "arrows")) < 40


@given(st.randoms(use_true_random=True), st.integers(8, 40))
def test_any_graph_folds_to_fit_with_no_cycle_and_no_node_lost(random, max_nodes):
    nodes = [tx.Value(0.5) for _ in range(random.randint(1, 30))]
    for i in range(random.randint(1, 200)):
        node = nodes[-1] * random.choice(nodes)
        nodes.append(node.named(f"v{i}") if random.random() < 0.08 else node)
    drawing = tx.draw(nodes[-1], max_nodes=max_nodes, gradients=True)
    boxes = len(statements(drawing, "boxes"))
    assert boxes <= max_nodes and has_no_cycle(drawing)
    if said := re.search(r"Folded (\d+) of (\d+) nodes into (\d+)", str(drawing)):
        hidden, total, folds = map(int, said.groups())
        assert total - hidden == boxes - folds


def test_values_fold_into_neurons_and_layers():
    net = ScalarNet([3, 4, 4, 1])
    x = [tx.Value(value, label=f"x{value}") for value in (1, 2, 3)]
    loss = (net(x) - 1) ** 2
    loss.backward()
    drawing = tx.draw(loss)
    assert len(set(re.findall(r"layer \d, neuron \d", drawing.source))) == 9
    assert " ops" not in drawing.source and has_no_cycle(drawing)
    for i, weight in enumerate(net.parameters(), start=1):
        assert gradient_of(drawing, f"p{i}") == pytest.approx([weight.grad], 1e-2)


def test_an_activation_spelled_by_hand_is_part_of_its_neuron():
    net = ScalarNet([3, 4, 4, 1], lambda u: 1 / (1 + (-u).exp()))
    text = str(tx.draw((net([1, 2, 3]).named("y") - 1) ** 2))
    assert "y from layer 3, neuron 1" in text and "exp" not in text


@pytest.mark.parametrize("steps", [12, 30, 3000])
@pytest.mark.parametrize("scanned", [False, True])
def test_a_loop_shows_its_steps_and_what_they_carry_and_share(steps, scanned):
    U, W, xs = tx.nn.Parameter(np.eye(2)), tx.nn.Parameter(np.eye(2)), tx.randn(steps, 2)

    def turn(h, x):
        return np.tanh(x @ U + h @ W + 1), None

    h = tx.Tensor(np.zeros(2))
    for t in range(0 if scanned else steps):
        h = turn(h, xs[t])[0]
    h = tx.scan(turn, h, xs)[0] if scanned else h
    drawing = tx.draw(h.sum(), names={"h": h, "U": U, "W": W, "xs": xs})
    assert f"A loop of {steps:,} steps: each passes on h; all share xs, U and W." in str(drawing)
    assert f"steps 3 to {steps - 1:,}" in drawing.source and str(drawing).count("[matmul") == 2


def test_what_follows_a_loop_is_no_step_of_it():
    weights = [tx.Value(1.0) for _ in range(40)]
    assert "loop of 40 steps" in str(tx.draw(1 + 0.5 * sum(w * w for w in weights)))


@pytest.mark.parametrize("depth", [0, 1, None])
def test_named_and_highlighted_weights_stay_in_sight(depth):
    model = tx.nn.MLP([2] * 50, tx.nn.Tanh)
    mine, marked = model[40].bias, model[60].bias
    loss = model(np.ones(2)).sum()
    loss.backward()
    drawing = tx.draw(loss, names={"mine": mine}, highlight={marked: "look"}, depth=depth)
    assert gradient_of(drawing, "mine") == pytest.approx(mine.grad.tolist(), 0.1)
    assert gradient_of(drawing, "60.bias") == pytest.approx(marked.grad.tolist(), 0.1)


@given(st.lists(st.sampled_from("abc"), max_size=40))
def test_what_is_found_to_repeat_does(letters):
    for start, period, length in repeats(letters):
        assert length >= 3 * period
        assert letters[start : start + length - period] == letters[start + period : start + length]


def test_neurons_that_are_modules_fold_too():
    drawing = tx.draw(examples.scalars.Network(8, Random(0))([1.0, 2.0]))
    assert "layer 1, neuron 8" in drawing.source and "loop" not in drawing.source


def test_a_hinge_loss_is_no_part_of_the_output_neuron():
    hidden = ScalarNet([3, 9])([1, 2, 3])
    score = sum((tx.Value(0.1) * h for h in hidden), tx.Value(0.0)).named("score")
    assert "score from layer 2, neuron 1" in str(tx.draw((1 - score).relu()))
