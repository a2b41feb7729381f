"""The page that steps through both passes."""

import random
import re

import numpy as np
import pytest

import tinygrad_xor as tx
from tests.op_table import ROWS
from tests.viz.helpers import ScalarNet, xor_of_values
from tinygrad_xor.inspection.gradients import gradients
from tinygrad_xor.inspection.steps import step_of
from tinygrad_xor.viz.chain_rule import Factor, chain_rule


def sections(steps):
    found = re.findall(r'<section data-pass="(\w+)".*?>(.*?)</section>', steps.html)
    return [(phase, " ".join(re.sub("<.*?>", " ", body).split())) for phase, body in found]


def test_forward_then_backward_with_the_actual_numbers():
    x = tx.Value(2.0)
    h = x * 3
    y = h * x
    story = sections(tx.draw(y, names=locals()).steps())
    assert [phase for phase, _ in story] == ["forward"] * 2 + ["backward"] * 3
    assert story[1][1] == "y = h * x 6 h 2 x → 12 y"
    assert story[3][1] == "∂y/∂h Through y = h * x: ∂y/∂h = x 1 ∂y/∂y × 2 ∂y/∂h = 2 ∂y/∂h"
    assert "2 ∂y/∂h × 3 ∂h/∂x = 6 through h" in story[4][1]
    assert "add up: 12 ∂y/∂x = 6 through h + 6 through y Through h" in story[4][1]
    assert x.grad == 0


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (np.matmul, [(2, 3), (3, 4)]),
        (np.matmul, [(2, 3), (3,)]),
        (tx.linear, [(2, 3), (4, 3), (4,)]),
        (tx.linear, [(3,), (2, 3), (2,)]),
        (np.divide, [(2, 3), (2, 3)]),
        (tx.softmax, [(4,)]),
        (np.mean, [(2, 3)]),
        (lambda x: np.clip(x, -0.5, 0.5), [(2, 3)]),
        (tx.conv1d, [(1, 4), (1, 1, 2), (1,)]),
        (np.var, [(2, 3)]),
        (lambda x: x[[0, 2, 0]], [(3,)]),
    ],
)
def test_the_factors_that_are_shown_multiply_to_the_gradient(function, shapes):
    rng = np.random.default_rng(0)
    leaves = [tx.Tensor(rng.normal(size=shape), requires_grad=True) for shape in shapes]
    out = function(*leaves)
    g = rng.normal(size=out.shape)
    for position, leaf in enumerate(leaves):
        left, sign, right, *_ = chain_rule(step_of(out), position, Factor("g", g), list("yabc"))
        product = left.value @ right.value if sign in "@·" else left.value * right.value
        np.testing.assert_allclose(product.ravel(), gradients(out, g)[leaf].ravel(), atol=1e-12)


@pytest.mark.filterwarnings("error")
def test_every_op_can_be_drawn_and_stepped_through(monkeypatch):
    monkeypatch.setattr(
        "tinygrad_xor.viz.steps.render_all", lambda sources, *_: [b"<svg/>"] * len(sources)
    )
    for name, row in ROWS.items():
        for seed in range(3):
            arrays, settings = row.draw(random.Random(seed))
            out = row.op(*(tx.Tensor(x, x.dtype.kind == "f") for x in arrays), **settings)
            drawing = tx.draw(out.named("out"), backward=out.requires_grad and seed == 0)
            assert "out" in sections(drawing.steps())[0][1], name


def test_a_broadcast_operand_gets_the_sum():
    b = tx.Tensor(2.0, requires_grad=True)
    y = b * np.array([1.0, 3.0])
    assert "∂y/∂b = Σ ∂y/∂y ⊙ ∂y/∂b" in str(tx.draw(y, names=locals(), backward=True))
    assert "Σ 1 1 ∂y/∂y ⊙ 1 3 ∂y/∂b = 4" in sections(tx.draw(y, names=locals()).steps())[-1][1]


def test_a_folded_graph_hides_no_weight():
    model = tx.nn.MLP([9] * 40, tx.nn.Tanh)
    story = sections(tx.draw(model(np.ones((9, 9))).sum().named("L")).steps())
    for name in model.state_dict():
        assert sum(text.startswith(f"∂L/∂{name} Through") for _, text in story) == 1


def test_a_page_that_is_full_says_so_and_has_the_weights_first(monkeypatch):
    monkeypatch.setattr("tinygrad_xor.viz.steps.MAX_BOXES", 50)
    story = sections(tx.draw(xor_of_values(ScalarNet([2, 4, 4, 1])).named("L")).steps())
    assert sum(text.startswith("∂L/∂p") for _, text in story) == 37
    assert any("no room" in text for _, text in story)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (np.tanh, "∂o/∂x = 1 − o²"),
        (tx.sigmoid, "∂o/∂x = o ⊙ (1 − o)"),
        (lambda x: x**3, "∂o/∂x = 3 x²"),
        (lambda x: np.maximum(0, x), "∂o/∂x = (x &gt; 0)"),
        (lambda x: np.clip(x, 0, 1), "∂o/∂x = (x &gt; 0) ⊙ (x &lt; 1)"),
        (np.mean, "∂o/∂x = 1 / N, where N = 2"),
        (tx.softmax, "With δ = ∂o/∂o, it passes on o ⊙ (δ − Σ(δ ⊙ o))"),
        (lambda x: x.reshape(1, 2), "passes on δ, in the shape of x"),
    ],
)
def test_the_local_slope_is_a_formula(function, words):
    o = function(tx.Tensor([0.3, -0.8], requires_grad=True, label="x")).named("o")
    assert words in sections(tx.draw(o).steps())[-1][1]


def test_the_digits_multiply_out():
    x = tx.Tensor([3.8, 0.1, -2.0], requires_grad=True)
    story = sections(tx.draw((np.tanh(x) * [-0.00761234, 5, 1e-9]).sum()).steps())
    numbers = re.findall(r"(?<= )-?\d[\d.e-]*(?= )", story[-1][1].split("²")[1])
    g, slope, product = np.array(numbers, float).reshape(3, 3)
    np.testing.assert_allclose(g * slope, product, 1.5e-3)


def test_zero_times_infinity_is_explained():
    x = tx.Value(0.0)
    assert "0 × inf counts as 0" in sections(tx.draw(x.sqrt() * 0).steps())[-1][1]
    loss = tx.binary_cross_entropy(tx.sigmoid(tx.Value(800.0)), 0)
    assert "in one piece" in sections(tx.draw(loss).steps())[-1][1]


def test_the_page_needs_nothing_else_and_labels_stay_text(tmp_path):
    steps = tx.draw(tx.Value(1.0, label="<script>$x</script>").exp()).steps()
    page = steps.save(tmp_path / "steps.html").read_text("utf-8")
    assert page.count("<script") == 1 and "&lt;script&gt;$x" in page
    assert not re.search(r"\b(src|href)=|url\(|@import", page)
    with pytest.raises(tx.Error, match=r"\.html"):
        steps.save(tmp_path / "steps.svg")


def test_a_model_has_no_steps():
    with pytest.raises(tx.Error, match="need a graph"):
        tx.draw(tx.nn.Linear(1, 1)).steps()
