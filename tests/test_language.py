"""Users' programs may use all of Python: late annotations, lazy imports and `frozendict`."""

import builtins
import importlib
import inspect
import runpy
import sys
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pytest

import tinygrad_xor as tx
from tinygrad_xor import nn

if TYPE_CHECKING:
    from numpy.typing import NDArray

frozendict = getattr(builtins, "frozendict", None)
since_3_15 = pytest.mark.skipif(sys.version_info < (3, 15), reason="new in Python 3.15")
ONE, X = np.ones(()), np.linspace(-1, 1, 12).reshape(6, 2)


class Pair(nn.Module):
    def __init__(self, kind=dict):
        tx.manual_seed(0)
        self.layers = kind(a=nn.Linear(2, 1), b=nn.Linear(2, 1))

    def forward(self, a: NDArray, b: NDArray) -> NDArray:
        return self.layers["a"](a) * self.layers["b"](b)


def fitted(model, x, **options):
    optimizer = tx.optim.SGD(model.parameters(), 0.1)
    return tx.fit(model, tx.mse_loss, optimizer, x, X[:, :1], epochs=3, **options).loss.tolist()


def test_a_model_whose_annotations_name_what_was_never_imported():
    assert fitted(Pair(), (X, -X)) == fitted(Pair(), {"b": -X, "a": X})


def test_checks_of_functions_with_such_annotations():
    def square(x: NDArray) -> NDArray:
        return x * x

    def forward(x: NDArray, w: NDArray, b: NDArray):
        return x * w + b, (x, w)

    def backward(dout: NDArray, cache):
        return dout * cache[1], dout * cache[0], dout

    tx.testing.check_gradients(square, X)
    tx.testing.check_op(square)
    tx.testing.check_layer(forward, backward, X, X + 2, X)
    with pytest.raises(AssertionError, match=r"argument 0 \(x\) is wrong"):
        tx.testing.check_gradients(square, X, expected=lambda x: x)


def test_our_own_signatures_can_be_read():
    modules = tx, nn, tx.optim, tx.testing, tx.training, tx.viz
    public = [getattr(module, name) for module in modules for name in dir(module)]
    methods = [x for kind in filter(inspect.isclass, public) for x in vars(kind).values()]
    functions = list(filter(inspect.isfunction, public + methods))
    assert tx.viz.plot_losses in functions and all(map(inspect.signature, functions))


def test_a_template_string_is_followed():
    box = Pair()
    box.scale = 2.0
    fn = tx.compile(lambda x: x * t"{box.scale}".values[0], backend="numpy")
    before, box.scale = fn(ONE).item(), 3.0
    assert (before, fn(ONE).item()) == (2, 3)


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Imports a script, beside a module `settings` that nothing has imported yet."""
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "settings.py").write_text("SCALE = 2.0\nlog = []\ndef scale():\n    return SCALE\n")

    (tmp_path / "kit").mkdir()
    (tmp_path / "kit" / "__init__.py").touch()
    (tmp_path / "kit" / "part.py").write_text("SCALE = 2.0")

    def load(source):
        (tmp_path / "script.py").write_text(source)
        return importlib.import_module("script")

    yield load
    for name in "script", "settings", "kit", "kit.part":
        sys.modules.pop(name, None)


@since_3_15
@pytest.mark.parametrize(
    "source",
    [
        "lazy import settings\nread = lambda: settings.SCALE",
        "lazy import settings\nread = lambda: settings.scale()",
        "lazy from settings import scale\nread = lambda: scale()",
        "lazy from settings import scale as read",
    ],
)
def test_what_a_lazy_import_brings_is_followed(source, load):
    script = load(source)
    fn = tx.compile(lambda x: x * script.read(), backend="numpy")
    assert (fn(ONE).item(), fn(ONE).item(), fn.traces) == (2, 2, 1)
    sys.modules["settings"].SCALE = 3.0
    assert fn(ONE).item() == 3
    script.read = lambda: 4.0
    assert fn(ONE).item() == 4


@since_3_15
def test_a_lazy_import_that_fails_or_is_not_named_does_no_harm(load):
    script = load(
        "lazy import settings, not_installed\nverbose = False\n"
        "def step(x):\n    return not_installed.show(x) if verbose else 2 * x"
    )
    for step in script.step, lambda x: script.not_installed if script.verbose else 2 * x:
        fn = tx.compile(step, backend="numpy")
        assert (fn(ONE).item(), fn(ONE).item(), fn.traces) == (2, 2, 1)
    assert "settings" not in sys.modules


@since_3_15
@pytest.mark.parametrize("name", ["settings", "kit.part"])
@pytest.mark.parametrize("transform", [tx.vmap, lambda f: tx.compile(tx.vmap(f))])
def test_a_lazy_import_in_a_body(name, transform, load):
    script = load(f"lazy import {name}\nbody = lambda x: x * {name}.SCALE")
    fn = transform(script.body)
    assert fn(np.ones(200)).tolist() == [2] * 200 and script.body(1) == 2
    sys.modules[name].SCALE = 3.0
    assert fn(np.ones(200)).tolist() == [3] * 200


@since_3_15
def test_a_lazy_import_hides_no_side_effect(load):
    script = load(
        "lazy from settings import log as seen\nbody = lambda x: seen.append(1) or x * len(seen)"
    )
    with pytest.raises(tx.CompileError, match="seen"):
        tx.compile(script.body)(ONE)
    assert tx.vmap(script.body)(np.ones(200)).tolist() == list(range(1, 201))


@since_3_15
def test_a_lazy_import_hides_no_clock(load):
    script = load("lazy from time import time\nstep = lambda x: x * time()")
    with pytest.raises(tx.CompileError, match="time"):
        tx.compile(script.step, backend="numpy")(ONE)


@since_3_15
def test_layers_in_a_frozendict_are_trained():
    model = Pair(frozendict)
    assert list(model.state_dict()) == list(Pair().state_dict())
    assert fitted(model, frozendict(a=X, b=-X)) == fitted(Pair(), (X, -X))


@since_3_15
def test_columns_in_a_frozendict_are_matched_by_name():
    frame = pd.DataFrame(X, columns=["u", "v"])
    losses = []
    for other in frame, frame[["v", "u"]]:
        model, x, y = Pair(), frozendict(a=frame, b=frame), X[:, :1]
        optimizer, held = tx.optim.SGD(model.parameters(), 0.1), frozendict(a=other, b=frame)
        losses.append(tx.fit(model, tx.mse_loss, optimizer, x, y, validation=(held, y))["val_loss"])
    np.testing.assert_equal(*losses)


@since_3_15
@pytest.mark.parametrize(
    "transform", [tx.grad, tx.vmap, tx.compile, lambda f: tx.compile(f).scan, tx.jacobian]
)
def test_a_frozendict_is_a_nest(transform):
    fn = transform(lambda p: (p["a"] * p["b"][0]).sum())
    found, expected = (fn(kind(a=X, b=[X + 1])) for kind in (frozendict, dict))
    if isinstance(expected, dict):
        assert type(found) is frozendict
        np.testing.assert_equal(dict(found), expected)
    else:
        assert found.tolist() == expected.tolist()


@since_3_15
def test_a_frozendict_is_checked_entry_by_entry():
    def wrong(p):
        return frozendict(a=p["b"], b=2 * p["a"])

    with pytest.raises(AssertionError, match=r"\(p\)\['b'\] is wrong"):
        tx.testing.check_gradients(
            lambda p: p["a"] * p["b"], frozendict(a=2.0, b=3.0), expected=wrong
        )


@since_3_15
@pytest.mark.parametrize("held", [[2.0], np.array([2.0]), tx.Tensor([2.0])], ids=type)
def test_what_a_frozendict_holds_is_followed(held):
    settings = frozendict(scale=held, other=Pair())
    fn = tx.compile(lambda x: x * settings["scale"][0], backend="numpy")
    assert (fn(ONE).item(), fn(ONE).item(), fn.traces) == (2, 2, 1)
    held[0] = 3.0
    assert fn(ONE).item() == 3


@since_3_15
def test_a_frozendict_in_a_checkpoint(tmp_path):
    saved, twin = nn.Linear(2, 1), nn.Linear(2, 1)
    tx.save(frozendict(model=saved, about=frozendict(epoch=7)), tmp_path / "run")
    loaded = tx.load(frozendict(model=twin, about={}), tmp_path / "run")
    assert loaded["about"] == {"epoch": 7} and twin.weight.tolist() == saved.weight.tolist()


@since_3_15
def test_a_frozendict_that_a_module_replaces_is_resumed(tmp_path):
    class Counting(Pair):
        def forward(self, a, b):
            self.seen = frozendict(steps=self.seen["steps"] + 1)
            return super().forward(a, b)

    for epochs in 2, 3:
        model = Counting()
        model.seen, optimizer = frozendict(steps=0), tx.optim.SGD(model.parameters(), 0.1)
        options = {"checkpoint": tmp_path / "run", "resume": True, "compile": False}
        tx.fit(model, tx.mse_loss, optimizer, (X, X), X[:, :1], epochs, **options)
    assert (type(model.seen), model.seen["steps"]) == (frozendict, 3)


@since_3_15
def test_a_frozendict_is_exported_and_drawn(tmp_path):
    model = Pair(frozendict)
    tx.export(lambda a, b: frozendict(y=model(a, b)), frozendict(a=X, b=X), tmp_path / "model.py")
    found = runpy.run_path(str(tmp_path / "model.py"))["predict"](a=X, b=-X)
    np.testing.assert_allclose(found["y"], model(X, -X).numpy())
    assert "answer" in str(tx.draw(frozendict(answer=model(X, X))))
