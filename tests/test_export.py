"""Exported models give our numbers, at batch sizes that no trace saw."""

import os
import random
import runpy
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import tinygrad_xor as tx
from tests.compiler.support import assert_same
from tests.op_table import ROWS
from tinygrad_xor import nn
from tinygrad_xor.trees import flatten

rng = np.random.default_rng(0)
each_kind = pytest.mark.parametrize("kind", ["onnx", "py"])


def session_for(path):
    return pytest.importorskip("onnxruntime").InferenceSession(path)


def loaded(path):
    """The file as a function from inputs to a flat list of outputs."""
    if path.suffix == ".py":
        predict = runpy.run_path(str(path))["predict"]
        return lambda *xs: [y for y in flatten(predict(*xs))[0] if y is not None]
    session = session_for(path)
    return lambda *xs: session.run(
        None, {i.name: x for i, x in zip(session.get_inputs(), xs, strict=True)}
    )


def check(model, draw, path, ulps=500, **options):
    tx.export(model, draw(2), path, **options)
    model = model.eval() if isinstance(model, nn.Module) else model
    for size in (1, 4, 40):
        xs = flatten(draw(size))[0]
        expected = [y for y in flatten(model(*map(tx.Tensor, xs)))[0] if y is not None]
        assert_same(loaded(path)(*xs), expected, ulps)


BY_SHAPE = {
    (6,): """
        Linear(6,2) Identity() Sigmoid() SiLU() Tanh() ReLU() LeakyReLU() GELU() GELU('tanh')
        Softplus(2) Softmax() LogSoftmax(0) Dropout() LayerNorm(6) BatchNorm1d(6) MLP([6,7,11,1])
        Sequential(Linear(6,2),tx.erf) Ensemble([Linear(6,2),Linear(6,2)])
    """,
    (4, 6): """
        Conv1d(4,2,3,2,1,groups=2) BatchNorm1d(4) Flatten() RNN(6,3,2,'relu',batch_first=True)
        LSTM(6,3,2,True,True,0.5,True) GRU(6,3,batch_first=True) LSTM(6,3)
    """,
    (2, 5, 6): """
        Conv2d(2,3,(2,3),padding='same',dilation=2) MaxPool2d(3,2,1) BatchNorm2d(2)
        AvgPool2d(2,padding=1,count_include_pad=False)
    """,
}
LAYERS = {layer: shape for shape, text in BY_SHAPE.items() for layer in text.split()}


@each_kind
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("layer", LAYERS)
def test_each_layer(layer, dtype, kind, tmp_path):
    def draw(size):
        return rng.normal(size=(size, *LAYERS[layer])).astype(dtype)

    tx.manual_seed(0)
    model = eval(layer, vars(nn) | {"tx": tx}).astype(dtype)
    model(draw(9))  # which moves any running means
    check(model, draw, tmp_path / f"model.{kind}")


def test_every_layer_is_among_them():
    others = {"Module", "ModuleList", "Parameter", "init", "Embedding", "MultiheadAttention"}
    assert {name for name in nn.__all__ if f"{name}(" not in " ".join(LAYERS)} == others


class Reader(nn.Module):
    def __init__(self):
        self.words, self.loop = nn.Embedding(9, 4), nn.GRU(4, 3, bidirectional=True)
        self.attention = nn.MultiheadAttention(6, 2)

    def forward(self, words, lengths):
        h, _ = self.loop(self.words(words), lengths=lengths)
        is_padding = np.arange(5) >= lengths[:, None]
        out, none = self.attention(h, h, h, is_padding, need_weights=False, is_causal=True)
        return {"last": out[lengths - 1, np.arange(len(lengths))], "none": none, "mean": out.mean()}


@each_kind
def test_several_inputs_with_the_batch_on_another_axis(kind, tmp_path):
    def draw(size):
        return rng.integers(9, size=(5, size)), rng.integers(1, 6, size)

    model = Reader()
    check(model, draw, tmp_path / f"model.{kind}", batch_axis=1)
    model.train()
    tx.export(model, draw(1), tmp_path / f"model.{kind}", batch_axis=1)
    assert model.training


def writes(x):
    h = x.copy()
    h[:, 1:] = x[:, :1] * 2
    h[h < 0] = 7
    h[-1] = 1
    return h[::-1, ::-2], h[1:], np.pad(h, 1), h.sum(0) / len(h)


class Neuron(nn.Module):
    def __init__(self):
        self.weights = [tx.Value(w) for w in (0.5, -1, 2)]

    def forward(self, x):
        return sum(w * xi for w, xi in zip(self.weights, x, strict=True)).tanh()


@each_kind
def test_writes_derivatives_and_ops_of_ones_own(kind, tmp_path):
    net, cube = nn.MLP([3, 4, 1], nn.Tanh), tx.primitive(lambda x: x**3, None)
    for model in (writes, tx.grad(lambda x: net(x).sum()), lambda x: tx.vmap(cube)(x)):
        check(model, lambda size: rng.normal(size=(size, 3)), tmp_path / f"model.{kind}")
    tx.export(Neuron(), [[1, 2, 3]], tmp_path / f"model.{kind}")
    assert_same(loaded(tmp_path / f"model.{kind}")(np.eye(3)), [np.tanh([0.5, -1, 2])])


NO_NODE = {
    "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "argsort", "bitwise_and",
    "bitwise_or", "bitwise_xor", "floor_divide", "hypot", "invert", "label_cross_entropy",
    "overlap_add", "remainder", "right_shift", "scatter_add", "searchsorted", "setitem", "uniform",
}  # fmt: skip


@each_kind
@pytest.mark.parametrize("name", ROWS)
def test_each_op_is_right_or_refused_by_name(name, kind, tmp_path):
    row, path, r = ROWS[name], tmp_path / f"model.{kind}", random.Random(name)
    for _ in range(3):
        operands, settings = row.draw(r)

        def model(*batches, settings=settings):
            return row.op(*(x[0] for x in batches), **settings)

        example = tuple(np.stack([x, x]) for x in operands)
        path.unlink(missing_ok=True)
        try:
            tx.export(model, example, path)
        except tx.Error as error:
            has_no_node = name in NO_NODE or (row.op.on_stacks and name != "windows")
            assert (
                row.op.in_scipy or (kind == "onnx" and has_no_node) or name == "label_cross_entropy"
            )
            assert name == "uniform" or (row.op.known_as or name) in str(error)
            assert not path.exists()
        else:
            assert_same(loaded(path)(*example), [model(*map(tx.Tensor, example))])


def test_the_python_file_runs_without_us(tmp_path):
    model, words, lengths = Reader().eval(), np.arange(10).reshape(5, 2) % 9, np.array([5, 2])
    tx.export(model, (words, lengths), tmp_path / "reader.py", batch_axis=1)
    (tmp_path / "alone").mkdir()
    for entry in os.scandir(os.path.dirname(np.__path__[0])):
        if entry.name.startswith("numpy"):
            (tmp_path / "alone" / entry.name).symlink_to(entry.path)
    script = (
        "import importlib.util, sys; sys.path += ['alone', '.']; import reader\n"
        "assert importlib.util.find_spec('tinygrad_xor') is None\n"
        f"print(float(reader.predict({words.tolist()}, [5, 2])['mean']))"
    )
    printed = subprocess.check_output([sys.executable, "-I", "-S", "-c", script], cwd=tmp_path)
    assert float(printed) == pytest.approx(model(words, lengths)["mean"].item())
    predict = runpy.run_path(str(tmp_path / "reader.py"))["predict"]
    for bad, words_of in (((-words, lengths), "indices from 0"), ((words[1:], lengths), "shape")):
        with pytest.raises(ValueError, match=words_of):
            predict(*bad)


def test_names_stay_text(tmp_path):
    nasty = "\"]); import os  # '\n{é}\\"

    def model(inputs):
        return {nasty: inputs[nasty] + inputs["v0"], "v0": inputs["v0"]}

    given = {nasty: np.ones((2, 1)), "v0": np.ones((2, 1))}
    tx.export(model, given, tmp_path / "model.py")
    assert_same(runpy.run_path(str(tmp_path / "model.py"))["predict"](**given), model(given))
    tx.export(model, given, tmp_path / "model.onnx")
    session = session_for(tmp_path / "model.onnx")
    assert_same(session.run([f"{nasty}_", "v0_"], given), list(model(given).values()))


@each_kind
@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (tx.primitive(lambda x: np.cbrt(x), name="my root"), "'my root'"),
        (lambda x: x + tx.randn(2), "draws random numbers"),
        (lambda x: x + np.random.rand(2), "at random"),
        (lambda x: x if x.sum() > 0 else -x, "(?s)Cannot export.*test_export.py"),
        (lambda x: np.stack([row * 2 for row in x]), "loop over the rows"),
        (lambda x: [x] * len(x), "the number of its results"),
        (lambda x: x / len(x) ** 0.5, "a number that is"),
    ],
)
def test_a_refusal_leaves_an_earlier_file_alone(model, cause, kind, tmp_path):
    path = tmp_path / f"model.{kind}"
    path.write_text("earlier")
    with pytest.raises(tx.Error, match=cause):
        tx.export(model, np.ones((3, 2)), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]
    with pytest.raises(tx.Error, match=r"\.onnx or \.py"):
        tx.export(model, np.ones((3, 2)), tmp_path / "model.pt")


@pytest.mark.parametrize("kind", ["py", "onnx"])
@pytest.mark.parametrize(
    ("model", "rows"),
    [
        (lambda x: np.concatenate([2 * x[i : i + 256] for i in range(0, len(x), 256)]), 1),
        (lambda x: 2 * x if len(x) > 50 else x + 0, 4),
        (lambda x: 2 * x if len(x) > 5000 else x + 0, 6000),
        (lambda x: x - x[:64].mean(0), 1),
        (lambda x: x - x[:6].mean(0), 100),
    ],
)
def test_a_model_that_changes_course_with_the_batch_size_is_refused(model, rows, kind, tmp_path):
    with pytest.raises(tx.Error, match="free batch size"):
        tx.export(model, np.ones((rows, 2)), tmp_path / f"model.{kind}")


def test_the_python_file_takes_a_frames_columns_by_name(tmp_path):
    frame = pd.DataFrame({"age": [1.0, 2.0], 'it"s': [30, 40], "smokes": [True, False]})
    model = nn.MLP([3, 4, 1])
    tx.export(model, frame, tmp_path / "model.py")
    predict = runpy.run_path(str(tmp_path / "model.py"))["predict"]
    for given in (frame, frame.iloc[:, ::-1], frame.assign(id="a"), frame.to_numpy(float)):
        np.testing.assert_allclose(predict(given), model(frame).numpy())
    with pytest.raises(KeyError, match="smokes"):
        predict(frame.rename(columns={"smokes": "drinks"}))


@each_kind
def test_a_saturated_sigmoid_keeps_its_digits(kind, tmp_path):
    x = np.array([[-15], [-20], [-40], [30]], np.float32)
    check(lambda x: np.log(tx.sigmoid(x)), lambda n: np.resize(x, (n, 1)), tmp_path / f"m.{kind}")


@each_kind
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_extreme_does_not_hide_a_nan(kind, dtype, tmp_path):
    x, path = np.array([[1, np.nan, 0], [np.inf, -np.inf, 2]], dtype), tmp_path / f"m.{kind}"
    tx.export(lambda x: (x.max(1), x.min(1)), np.ones((1, 3), dtype), path)
    np.testing.assert_array_equal(loaded(path)(x), [[np.nan, np.inf], [np.nan, -np.inf]])
