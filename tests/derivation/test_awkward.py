"""Odd labels, odd graphs, and what must be refused."""

import math

import numpy as np
import pytest

import tinygrad_xor as tx
from tests.derivation.helpers import assert_source_matches, lines, load, parameter
from tinygrad_xor.inspection.names import Names

LABELS = [
    "p(y|x) > {0}", r"\nabla", "<b>w</b>", "a&amp;b", "a:b", 'say "x"', "it's", "a\nb\x07",
    "$x$ % #", "x^2_~", "lambda", "np", "given", "named", "sigmoid", "gradients", "0.weight", "1",
    "θ", "ﬁ", "fi", "u1", "d_u1", "L", "v", "__debug__", "'''", "W_out", "theta1", "default_x",
]  # fmt: skip


def labelled_loss(labels):
    leaves = [parameter(label, 2) for label in labels]
    steps = [tx.sigmoid(x * x + x).named(x.label) for x in leaves]
    return leaves, sum(steps[1:], steps[0]).sum()


def test_any_label_is_a_keyword_of_the_source():
    leaves, loss = labelled_loss(LABELS)
    loss.backward()
    results = load(tx.explain(loss).numpy_source)(**{x.label: x.numpy() for x in leaves})
    assert list(results) == LABELS
    for x in leaves:
        np.testing.assert_allclose(results[x.label], x.grad.numpy())


def test_any_label_stays_text():
    from matplotlib.mathtext import MathTextParser

    assert lines(parameter("a\n+ b", 2).sum())[-1] == '∂L/∂"a\\n+ b" = 1'
    for label in LABELS[:10]:
        row = tx.explain(parameter(label) * 2).latex.splitlines()[2]
        assert row.count("&") - row.count(r"\&") == 1 and r"\nabla" not in row and "<b" not in row
        # mathtext has no `\&`, and fails on any markup that is left unbalanced.
        MathTextParser("path").parse("$" + row.replace(r"\&", "").replace("&", "")[:-2] + "$")


def test_repeated_and_missing_labels():
    a, b, c = tx.Value(2.0, "w"), tx.Value(3.0, "w"), tx.Value(5.0)
    gradients = load(tx.explain(a * b * c).numpy_source)
    assert gradients(w=1, w_2=7) == {"w": 35, "w_2": 5, "w1": 7}


def test_names_in_lists_and_in_several_models():
    encoder, decoder, scales = tx.nn.MLP([2, 2]), tx.nn.Linear(2, 1), [parameter(None)]
    y = decoder(encoder([1, 2])) * scales[0]
    named = Names(y, locals())
    assert {named.of(x) for x in named.nodes} >= {"encoder.0.bias", "decoder.bias", "scales[0]"}
    assert named.path(encoder[0].bias) == ("encoder", "encoder.0")
    assert Names(y).of(decoder.weight) == "Linear.weight"


def test_zero_absorbs_in_the_source():
    first = {"x": np.array([4.0, 0.5]), "w": np.eye(2)}
    second = {"x": np.array([0.0, 9.0]), "w": np.eye(2)}
    assert_source_matches(
        lambda x, w: np.where(x > 1, np.sqrt(x), 2 * x).sum() + w.sum(), first, second
    )
    assert_source_matches(
        lambda x, w: (w @ np.log(x * 0.5))[1:].sum() * 0 + np.sqrt(x @ w)[1], first, second
    )


def test_saturated_logits():
    def loss(z, data):
        return tx.binary_cross_entropy(tx.sigmoid(z), data)

    extreme = {"z": np.array([-800.0, 60.0]), "data": np.array([1.0, 0.0])}
    assert_source_matches(loss, extreme, extreme)


def test_infinite_scores():
    first, second = {"u": np.arange(3.0)}, {"u": np.array([np.inf, 0, np.inf])}
    with np.errstate(invalid="ignore"):
        assert_source_matches(lambda u: tx.softmax(u)[0] + tx.logsumexp(u), first, second)


def test_masks_and_labels_follow_new_inputs():
    def loss(w, labels):
        return tx.cross_entropy(w * (w > 0), labels) + w[w.argmax(0), labels[:1]].sum()

    rng = np.random.default_rng(0)
    first, second = ({"w": rng.normal(size=(4, 3)), "labels": rng.integers(0, 3, 4)} for _ in "ab")
    assert_source_matches(loss, first, second)


def test_a_whole_model_with_dropout():
    nn = tx.nn
    model = nn.Sequential(
        nn.Conv2d(1, 2, 3, padding=1), nn.GELU(), nn.MaxPool2d(2), nn.Flatten(), nn.LayerNorm(8),
        nn.Dropout(), nn.Linear(8, 3),
    ).astype("float32")  # fmt: skip

    def loss(x):
        tx.manual_seed(1)  # the source keeps the mask as it fell
        return tx.cross_entropy(model(tx.Tensor(x, dtype="float32", label="x")), [0, 2])

    first, second = tx.randn(2, 2, 1, 4, 4).numpy()
    gradients = load(tx.explain(loss(first)).numpy_source)
    loss(second).backward()
    results = gradients(x=second, **model.state_dict())
    for name, x in model.named_parameters():
        np.testing.assert_allclose(results[name], x.grad.numpy(), 1e-4, 1e-5, strict=True)


def test_constants_are_written_in_full():
    data, w = tx.randn(40, 40).numpy(), parameter("w", 40, 40)
    data[0, :2] = np.inf, np.nan
    result = load(tx.explain((w * data).sum()).numpy_source)(w=w.numpy())["w"]
    np.testing.assert_array_equal(result, data)


def test_second_derivatives():
    x = tx.Tensor(0.5, requires_grad=True, label="x")
    slope = tx.grad(lambda x: np.sin(x) * x)(x)
    assert load(tx.explain(slope).numpy_source)(x=2)["x"] == pytest.approx(
        2 * np.cos(2) - 2 * np.sin(2)
    )


def test_a_primitive_is_explained_by_its_own_rule():
    cube = tx.primitive(lambda x: x**3, lambda g, out, x: g * 3 * x**2, name="sigmoid")
    explanation = tx.explain(np.sin(cube(tx.Value(2.0, "x"))))
    assert str(explanation).endswith("∂L/∂x = 3 cos(sigmoid(x)) · x²")
    assert load(explanation.numpy_source)(x=1)["x"] == pytest.approx(3 * np.cos(1))


def test_a_primitive_outside_numpy_has_formulas_but_no_source():
    erf = tx.primitive(math.erf, lambda g, out, x: g * 2 * math.exp(-x * x) / math.pi**0.5)
    explanation = tx.explain(erf(tx.Value(0.5, "x")))
    assert "erf_rule(1, L, x)" in str(explanation)
    with pytest.raises(tx.Error, match=r"erf.*cannot be written as NumPy"):
        _ = explanation.numpy_source


def without_gradient(x):
    with tx.no_grad():
        return x * 2


@pytest.mark.parametrize(
    "cut", [without_gradient, lambda x: (x * 2).detach(), lambda x: (x * 2).data]
)
def test_a_lost_value_is_refused_until_it_is_labelled(cut):
    x = parameter("x", 2)
    explanation = tx.explain((x * cut(x)).sum())
    assert str(explanation).endswith("∂L/∂x = c")
    with pytest.raises(tx.Error, match="not how it was made"):
        _ = explanation.numpy_source
    gradients = load(tx.explain((x * cut(x).named("c")).sum()).numpy_source)
    assert gradients(x=[0, 0], c=[3, 4])["x"].tolist() == [3, 4]


def test_refusals():
    x = parameter("x", 3)
    with pytest.raises(tx.Error, match="not a float"):
        tx.explain(x.sum().item())
    with pytest.raises(tx.Error, match="no gradient to explain"):
        tx.explain(x.detach().sum())
    with pytest.raises(tx.Error, match="locals"):
        tx.explain(x.sum(), names=["x"])
    with pytest.raises(tx.Error, match=r"np\.where"):
        _ = tx.explain(x[x > 0].sum()).numpy_source
    with pytest.raises(ValueError, match=r"shape \(3,\), not \(4,\)"):
        load(tx.explain(x.mean()).numpy_source)(x=np.ones(4))
    before = x * x
    x.data = [1, 2, 3]
    assert lines(before.sum())[-1] == "∂L/∂x = 2 x"
    with pytest.raises(tx.Error, match="x was changed"):
        tx.explain((before * x).sum())


def test_nothing_is_changed():
    x = parameter("x", 3)
    y = tx.dropout(x).sum()
    tx.manual_seed(1)
    assert tx.explain(y).numpy_source == tx.explain(y).numpy_source
    draw = tx.rand().item()
    tx.manual_seed(1)
    assert (x.grad, y.label, draw) == (None, None, tx.rand().item())


def test_long_and_doubling_chains():
    x = y = z = tx.Value(1.0, "x")
    for _ in range(3000):
        y = y + x
    for _ in range(100):
        z = np.sin(z * z) + z / 2
    (y + z).backward()
    explanation = tx.explain(y + z)
    assert load(explanation.numpy_source)(x=1.0)["x"] == pytest.approx(x.grad)
    assert max(map(len, str(explanation).splitlines())) < 300
    assert "more in .latex" in explanation._repr_latex_()


def test_integer_data_is_named_as_float_data_is():
    x, t = [[0, 0], [0, 1], [1, 0], [1, 1]], [[0], [1], [1], [0]]
    model = tx.nn.MLP([2, 4, 1], tx.nn.Tanh, output=tx.nn.Sigmoid)
    text = str(tx.explain(tx.binary_cross_entropy(model(x), t)))
    assert "= (h2 - t) / N" in text and "= δ_u1ᵀ x" in text
