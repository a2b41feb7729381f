"""The plots show the right numbers, and leave the model as it was."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import tinygrad_xor as tx
from tinygrad_xor import viz


@pytest.fixture
def ax():
    return Figure().subplots()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_curves_come_from_anything_that_holds_numbers(ax):
    curves = {
        "a": [tx.Value(3.0), tx.Value(2.0)],
        "b": pd.Series([3, 2]),
        7: tx.Tensor([3.0, 2.0], True),
    }
    assert viz.plot_losses(curves, ax) is ax
    assert [line.get_xydata().tolist() for line in ax.lines] == [[[1, 3], [2, 2]]] * 3
    assert legend(ax) == ["a", "b", "7"]


def test_names_stay_text_and_a_second_call_adds_to_the_first(ax):
    viz.plot_losses({"_hidden": [1, 2]}, ax)
    viz.plot_losses({r"$\nosuch$": [2, 1]}, ax)
    ax.figure.savefig(io.BytesIO(), format="svg")
    assert legend(ax) == ["_hidden", r"$\nosuch$"]
    assert ax.lines[0].get_color() != ax.lines[1].get_color()


@pytest.mark.parametrize(
    ("losses", "scale"),
    [([1, 1e-3, np.nan], "log"), ([1, -1e-3], "linear"), ([1, 0], "linear"), ([], "linear")],
)
def test_the_scale_is_logarithmic_only_where_it_hides_nothing(ax, losses, scale):
    assert viz.plot_losses({"loss": losses}, ax).get_yscale() == scale


def test_a_long_curve_is_thinned_but_keeps_its_spikes(ax):
    losses = np.ones(1_000_000)
    losses[654_321] = 9
    points = viz.plot_losses({"loss": losses}, ax).lines[0].get_xydata().tolist()
    assert len(points) < 10_000 and [654_322, 9] in points and points[-1] == [1_000_000, 1]


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (lambda x: tx.sigmoid(x[:, 0] - 0.25), {}),
        (lambda x: x[:, :1] - 0.25, {"threshold": 0}),
        (lambda x: tx.linear(x, [[0, 0], [1, 0]], [0.25, 0]), {}),
    ],
)
def test_the_boundary_is_where_the_class_changes(ax, model, options):
    viz.plot_decision_boundary(model, [[0, 0], [1, 1]], ["no", "yes"], ax, **options)
    assert ax.collections[-1].get_paths()[0].vertices[:, 0] == pytest.approx(0.25, abs=1e-3)
    assert legend(ax) == ["no", "yes"]


def test_the_boundary_leaves_a_models_state_alone(ax):
    model = tx.nn.Sequential(tx.nn.BatchNorm1d(2), tx.nn.Linear(2, 3))
    viz.plot_decision_boundary(model, np.eye(3, 2), np.eye(3), ax)
    assert model.training and model[0].running_mean.tolist() == [0, 0]
    assert legend(ax) == ["class 0", "class 1", "class 2"]


def test_variances_are_those_of_each_layers_result_and_delta(ax):
    rng = np.random.default_rng(0)
    x, V, W = rng.normal(size=(9, 3)), rng.normal(size=(3, 4)), rng.normal(size=(4, 2))
    y = np.tanh(x @ tx.Tensor(V, requires_grad=True)) @ tx.Tensor(W, requires_grad=True)
    forward, backward = viz.plot_variances((y**2).sum() / 2, ax).lines
    y = y.numpy()
    assert forward.get_ydata() == pytest.approx([np.var(x @ V), np.var(y)])
    assert backward.get_ydata() == pytest.approx([np.var(y @ W.T / np.cosh(x @ V) ** 2), np.var(y)])


def test_the_surface_has_its_lowest_point_in_the_right_place(ax):
    a, w = tx.Value(0.0, label="a"), tx.Tensor([[5.0, 0.0]], requires_grad=True)
    viz.plot_loss_surface(
        lambda: (a - 1) ** 2 + (w[0, 1] + 2) ** 2, a, (w, (0, 1)), ax, span=5, points=11
    )
    lowest = ax.collections[0].get_paths()[0].get_extents()
    assert lowest.get_points().mean(axis=0) == pytest.approx([1, -2])
    assert (a.data, w.tolist(), ax.get_xlabel()) == (0, [[5, 0]], "a")


def test_the_weights_are_put_back_when_the_loss_fails(ax):
    w = tx.Tensor([1.0, 2.0], requires_grad=True)
    with pytest.raises(ZeroDivisionError):
        viz.plot_loss_surface(lambda: 1 / 0, (w, 0), (w, 1), ax)
    assert w.tolist() == [1, 2]


W = tx.Tensor([1.0, 2.0], requires_grad=True)


@pytest.mark.parametrize(
    ("plot", "args", "words"),
    [
        (viz.plot_losses, ([1, 2],), "dict"),
        (viz.plot_losses, ({},), "empty"),
        (viz.plot_losses, ({"a": np.ones((2, 2, 2))},), r"\(2, 2, 2\)"),
        (viz.plot_decision_boundary, (abs, np.ones((2, 3)), [0, 1]), r"\(2, 3\)"),
        (viz.plot_decision_boundary, (abs, np.ones((2, 2)), [0]), "one label"),
        (viz.plot_decision_boundary, (abs, [[0, np.nan]], [0]), "NaN"),
        (viz.plot_decision_boundary, (np.sum, np.eye(2), [0, 1]), "rows of input"),
        (viz.plot_variances, (W.sum(),), "no product with weights"),
        (viz.plot_loss_surface, (W.sum(), (W, 0), (W, 1)), "function"),
        (viz.plot_loss_surface, (W.sum, W[0], (W, 1)), "copy"),
        (viz.plot_loss_surface, (W.sum, W, (W, 1)), "one entry"),
        (viz.plot_loss_surface, (W.sum, (W, 5), (W, 1)), "one entry"),
        (viz.plot_loss_surface, (W.sum, (W, -1), (W, 1)), "the same"),
    ],
)
def test_bad_input_is_refused_before_anything_is_drawn(ax, plot, args, words):
    with pytest.raises(tx.Error, match=words):
        plot(*args, ax)
    assert not ax.has_data()


def test_a_history_stands_for_its_training_loss(ax):
    model = tx.nn.Linear(1, 1)
    optimizer = tx.optim.SGD(model.parameters(), lr=0.1)
    history = tx.fit(model, tx.mse_loss, optimizer, [[1]], [[2]], epochs=3, compile=False)
    viz.plot_losses({"sgd": history}, ax)
    assert ax.lines[0].get_ydata().tolist() == history.loss.tolist()


def cut_of(model, labels, ax, **options):
    """Where along x1 the boundary is drawn."""
    x = np.array([[-3.0, 0], [-2, 1], [2, 0], [3, 1]])
    viz.plot_decision_boundary(model, x, labels, ax, **options)
    return ax.collections[-1].get_paths()[0].vertices[:, 0].mean()


@pytest.mark.parametrize(
    ("model", "labels"),
    [
        (lambda x: x[:, 0], [0, 0, 1, 1]),
        (lambda x: tx.sigmoid(x)[:, 0], [0, 0, 1, 1]),
        (lambda x: 1 / (1 + np.exp(-x[:, 0] / 99)), [0, 0, 1, 1]),
        (lambda x: x[:, 0] / 5 + 0.5, [0, 0, 1, 1]),  # fitted by least squares
        (lambda x: np.tanh(x[:, 0]), [-1, -1, 1, 1]),
    ],
)
def test_one_output_is_cut_where_its_kind_is(model, labels, ax):
    assert cut_of(model, labels, ax) == pytest.approx(0, abs=0.01)


def test_an_output_that_could_be_either_kind_is_asked_about(ax):
    def weak(x):
        return tx.linear(x, [[0.01, 0.0]], [0.5])

    with pytest.raises(tx.Error, match="threshold=0"):
        cut_of(weak, [0, 0, 1, 1], ax)
    assert cut_of(weak, [0, 0, 1, 1], ax, threshold=0.51) == pytest.approx(1)


def surface(loss, first, second):
    heights = []
    ax = Figure().subplots()
    ax.contourf = lambda *args, **how: heights.append(args[2]) or type(ax).contourf(ax, *args)
    tx.viz.plot_loss_surface(loss, first, second, ax, span=1, points=5)
    return heights[0]


@pytest.mark.parametrize("kind", ["entries", "values", "reads data", "branches"])
def test_a_surface_is_batched_where_that_gives_the_same(kind):
    w, a, b = tx.nn.Parameter([2.0, 3.0]), tx.Value(2.0), tx.Value(3.0)
    loss, weights = {
        "entries": (lambda: w[0] ** 2 * w[1], [(w, 0), (w, 1)]),
        "values": (lambda: a**2 * b, [a, b]),
        "reads data": (lambda: a * a.data * b, [a, b]),
        "branches": (lambda: w[0] ** 2 * w[1] if w[0] > 0 else 0, [(w, 0), (w, 1)]),
    }[kind]
    expected = np.outer(np.linspace(2, 4, 5), np.linspace(1, 3, 5) ** 2)
    np.testing.assert_allclose(surface(loss, *weights), expected)
    assert (w.tolist(), a.data, b.data) == ([2, 3], 2, 3)


def test_the_boundary_of_a_model_of_values():
    w = tx.Value(2.0)
    x, y = [[0, 0], [1, 1]], [0, 1]
    ax = tx.viz.plot_decision_boundary(
        lambda p: (w * p[0] - 1).sigmoid(), x, y, Figure().subplots()
    )
    np.testing.assert_allclose(ax.collections[-1].get_paths()[0].vertices[:, 0], 0.5, atol=1e-4)


def test_a_product_without_weights_is_no_layer():
    h = tx.nn.Linear(3, 3)(tx.randn(5, 3))
    assert len(tx.viz.plot_variances((h @ h.T).sum()).lines[0].get_xdata()) == 1
