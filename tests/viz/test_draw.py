"""What a picture of a graph says."""

import re

import numpy as np
import pytest

import tinygrad_xor as tx
from tests.viz.helpers import T, gradient_of, line_of, numbers_in, statements, xor_graph
from tinygrad_xor.viz import style


def test_the_deltas_show_after_backward_without_being_kept():
    graph = xor_graph()
    graph["L"].backward()
    drawing = tx.draw(graph["L"], names=graph)
    Y = graph["Y"].numpy()
    assert gradient_of(drawing, "U") == pytest.approx((Y - T).ravel(), abs=5e-4)
    assert gradient_of(drawing, "Y") == pytest.approx(((Y - T) / Y / (1 - Y)).ravel(), abs=5e-3)
    assert graph["U"].grad is None
    assert line_of(drawing, "U").startswith("U = H @ W  [matmul, 4×1]")
    assert line_of(drawing, "X").startswith("X  [input, 4×3]  value [1 0 0; 1 0 1; 1 1 0; 1 1 1]")
    assert "binary_cross_entropy(Y, T, reduction='sum')" in str(drawing)


@pytest.mark.parametrize("make", [tx.Value, lambda x: tx.Tensor(x, requires_grad=True)])
class TestValuesAndTensorsAlike:
    def test_no_gradient_yet_differs_from_zero(self, make):
        x = make(-1.0).named("x")
        y = x.relu()
        assert line_of(tx.draw(y), "x").endswith("no gradient yet")
        y.backward()
        assert line_of(tx.draw(y), "x").endswith("grad 0")
        assert "no gradient yet" not in tx.draw(y).source

    def test_asking_for_gradients_changes_nothing(self, make):
        x = make(3.0).named("x")
        y = x * x
        assert gradient_of(tx.draw(y, gradients=True), "x") == [6]
        assert "no gradient yet" in tx.draw(y).source
        y.backward()
        assert "grad" not in str(tx.draw(y, gradients=False))

    def test_operand_order_and_repeated_edges(self, make):
        a, b = make(1.0), make(2.0)
        assert "= b - a" in tx.draw(b - a, names=locals()).source
        assert "= 2 / a" in tx.draw(2 / a, names=locals()).source
        assert len(statements(tx.draw(a * a), "arrows")) == 2

    def test_after_an_optimizer_step_the_old_numbers_show_with_a_mark(self, make):
        w = make(3.0).named("w")
        loss = w * w
        loss.backward()
        assert "changed" not in tx.draw(loss).source
        tx.optim.SGD([w], lr=0.1).step()
        assert line_of(tx.draw(loss), "w").endswith("value 3  grad 6  (changed since this pass)")

    def test_a_gradient_that_piled_up_is_marked(self, make):
        w = make(3.0).named("w")
        for _ in range(2):
            (loss := w * w).backward()
        assert line_of(tx.draw(loss), "w").endswith("grad 12  (grad is not from this pass alone)")

    @np.errstate(all="ignore")
    def test_only_the_origin_of_a_nan_is_marked(self, make):
        x = make(-1.0)
        bad = np.sqrt(x).named("bad")
        y = (bad + 1) * 2
        y.backward()
        assert str(tx.draw(y)).count("<-") == 1
        assert line_of(tx.draw(y), "bad").endswith("<- NaN starts here")

    def test_the_origin_of_an_infinite_gradient_is_marked(self, make):
        y = np.sqrt(make(0.0) * 2).named("root") + 1
        y.backward()
        assert str(tx.draw(y)).count("<-") == 1
        assert line_of(tx.draw(y), "root").endswith("<- infinity in the gradient starts here")


def test_the_four_kinds_of_node_look_different():
    y = tx.Tensor([1.0]) * tx.Tensor([2.0], requires_grad=True) + 3
    looks = {
        re.sub(r".*>> | id=\w+| tooltip=\w+", "", box) for box in statements(tx.draw(y), "boxes")
    }
    assert len(looks) == 4


def test_large_tensors_are_summarised():
    x = tx.Tensor(np.append(np.arange(999.0), np.inf), label="x")
    assert "(0 to 998, mean 499, std 288, 1 infinite)" in str(tx.draw(x))


@pytest.mark.parametrize(
    "data",
    [
        np.zeros((0, 3)),
        [True, False],
        np.int8([-128, 5]),
        np.ones((2, 2, 2)),
        [1e308] * 20 + [-1e308] * 20,
    ],
)
@pytest.mark.filterwarnings("error")
def test_any_array_can_be_drawn(data):
    assert style.shape_text(np.shape(data)) in tx.draw(tx.Tensor(data)).source


def test_a_small_entry_beside_a_large_one_does_not_read_as_zero():
    shown = numbers_in(str(tx.draw(tx.Tensor([5.0, 0.004, 0.0, -3e-9]))).split("value")[1])
    assert shown == [5, 0.004, 0, -3e-9]


def test_arrows_show_that_squared_error_passes_less_back():
    def colour_into_u(loss):
        u = tx.Tensor(6.0, requires_grad=True)
        arrow = statements(tx.draw(loss(tx.sigmoid(u), 0), gradients=True), "arrows")[0]
        return style.STROKES.index(re.search(r'color="(#\w+)"', arrow)[1])

    assert colour_into_u(tx.binary_cross_entropy) - colour_into_u(tx.mse_loss) == 2


def test_each_arrow_is_coloured_by_its_own_share():
    x = tx.Value(1.0)
    arrows = statements(tx.draw(x * 0.002 + x * 2, gradients=True), "arrows")
    from_x = [arrow for arrow in arrows if "n0 ->" in arrow]
    assert style.STROKES[2] in from_x[0] and style.STROKES[5] in from_x[1]


def test_a_saturated_sigmoid_still_passes_its_gradient_on():
    u = tx.Tensor(60.0, requires_grad=True)
    drawing = tx.draw(tx.binary_cross_entropy(tx.sigmoid(u), 0), gradients=True)
    assert style.STROKES[style.level(1.0)] in statements(drawing, "arrows")[0]
    assert "starts here" not in drawing.source


@pytest.mark.parametrize("colours", [style.SHADES, style.STROKES])
def test_the_scale_darkens_steadily(colours):
    lightness = [np.dot(list(bytes.fromhex(c[1:])), [0.2126, 0.7152, 0.0722]) for c in colours]
    assert (np.diff(lightness) < -5).all()


def test_the_backward_graph_holds_only_gradients_and_runs_from_the_loss():
    graph = xor_graph()
    drawing = tx.draw(graph["L"], names=graph, backward=True)
    assert line_of(drawing, "∂L/∂W").startswith("∂L/∂W = Hᵀ @ ∂L/∂U")
    assert line_of(drawing, "∂L/∂H").startswith("∂L/∂H = ∂L/∂U @ Wᵀ")
    expected = graph["H"].numpy().T @ (graph["Y"].numpy() - T)
    assert gradient_of(drawing, "∂L/∂W") == pytest.approx(expected.ravel(), abs=5e-4)
    assert len(statements(drawing, "boxes")) == 7
    assert "n6 -> n5" in drawing.source


def test_highlight_marks_a_node_with_its_reason():
    graph = xor_graph()
    drawing = tx.draw(graph["L"], names=graph, highlight={graph["H"]: "wrong rule"})
    (marked,) = [box for box in statements(drawing, "boxes") if style.ALARM in box]
    assert "<b>H</b>" in marked and "wrong rule" in marked


def test_made_up_names_avoid_the_users():
    y = tx.Value(1.0, label="t1").exp().exp()
    assert str(tx.draw(y)).startswith("t3 = exp(t2)")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"depth": -1}, "depth"),
        ({"max_nodes": 2}, "max_nodes"),
        ({"direction": "up"}, "direction"),
        ({"timeout": 0}, "timeout"),
        ({"names": ["x"]}, "dict"),
        ({"highlight": ["x"]}, "dict"),
        ({"highlight": {tx.Value(1.0): "lost"}}, "not in this graph"),
        ({"at": [1]}, "model"),
        ({"backward": True}, "no backward pass"),
    ],
)
def test_bad_options_are_refused(options, words):
    with pytest.raises(tx.Error, match=words):
        tx.draw(tx.Tensor(1.0), **options)


def test_only_graphs_and_models_are_drawn():
    with pytest.raises(tx.Error, match="not a ndarray"):
        tx.draw(np.ones(3))


def test_drawing_cannot_be_compiled_away_silently():
    with pytest.raises(tx.CompileError):
        tx.compile(lambda x: (tx.draw(x * 2), x)[1])(np.ones(2))


def test_a_gradient_set_by_hand_shows_only_where_it_is():
    a = tx.Value(2.0, label="a")
    b = (a * 3).named("b")
    loss = (b + 1).named("L")
    loss.grad = 1.0
    assert str(tx.draw(loss)).count(" grad ") == 1
    b.grad = 5.0
    assert str(tx.draw(loss)).count(" grad 5") == 1 and "grad 3" not in str(tx.draw(loss))

    w = tx.nn.Parameter(2.0)
    w.grad = 7.0
    assert str(tx.draw(w * 3 + 1)).count(" grad ") == 1
