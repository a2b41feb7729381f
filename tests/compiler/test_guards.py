"""Whatever Python changes behind a trace is followed; whatever cannot be repeated is refused."""

import collections
import contextvars
import dataclasses
import datetime
import functools
import itertools
import os
import random
import sys
import time
import types
import warnings

import numpy as np
import pandas as pd
import pytest

import tinygrad_xor as tx
from tinygrad_xor import nn
from tinygrad_xor.compiler.compiled import MAX_VARIANTS

ONE = np.ones(())
SCALE = 2.0
compile = functools.partial(tx.compile, backend="numpy")  # the guards are the same for both


def helper(x):
    return x * SCALE


class Settings:
    shared = 2.0

    def __init__(self):
        self.own = 2.0
        self.log = []

    @property
    def derived(self):
        return self.own

    def method(self, x):
        return x * self.shared


@dataclasses.dataclass(slots=True)
class Slotted:
    own: float = 2.0


def follows(fn, change):
    compiled = compile(fn)
    before = compiled(ONE).item()
    assert compiled(ONE).item() == before == fn(tx.Tensor(ONE)).item()
    assert compiled.traces == 1
    change()
    assert compiled(ONE).item() == fn(tx.Tensor(ONE)).item() != before


def test_a_closure_variable():
    scale = 2.0

    def change():
        nonlocal scale
        scale = 3.0

    follows(lambda x: x * scale, change)


def test_a_global_in_a_helper(monkeypatch):
    follows(lambda x: helper(x), lambda: monkeypatch.setitem(globals(), "SCALE", 3.0))


def test_a_helper_that_is_replaced(monkeypatch):
    follows(lambda x: helper(x), lambda: monkeypatch.setitem(globals(), "helper", np.negative))


def test_a_default():
    def fn(x, scale=2.0):
        return x * scale

    follows(fn, lambda: setattr(fn, "__defaults__", (3.0,)))


@pytest.mark.parametrize("make", [Settings, Slotted, lambda: types.SimpleNamespace(own=2.0)])
def test_an_attribute(make):
    settings = make()
    follows(lambda x: x * settings.own, lambda: setattr(settings, "own", 3.0))
    follows(lambda x: x * getattr(settings, "".join("own")), lambda: setattr(settings, "own", 4.0))


def test_a_property_a_class_attribute_and_a_method(monkeypatch):
    settings = Settings()
    follows(lambda x: x * settings.derived, lambda: setattr(settings, "own", 3.0))
    follows(settings.method, lambda: monkeypatch.setattr(Settings, "shared", 3.0))
    follows(settings.method, lambda: setattr(settings, "shared", 4.0))
    follows(
        lambda x: settings.method(x),
        lambda: monkeypatch.setattr(Settings, "method", lambda s, x: -x),
    )
    follows(lambda x: settings.method(x), lambda: setattr(settings, "method", np.exp))


@pytest.mark.parametrize(
    "make",
    [
        list,
        np.array,
        collections.deque,
        pd.Series,
        bytearray,
        lambda x: dict(enumerate(x)),
        lambda x: x * 99,
    ],
)
def test_an_entry_of_a_container(make):
    box = make([1, 2])
    follows(lambda x: x * box[1], lambda: box.__setitem__(1, 5))


def test_a_frame_a_set_and_a_growing_list():
    frame, members, sizes = pd.DataFrame({"a": [1.0, 2.0]}), {1}, [1.0]
    follows(lambda x: (x * tx.Tensor(frame)).sum(), lambda: frame.iloc.__setitem__((0, 0), 5.0))
    follows(lambda x: x * (2 in members), lambda: members.add(2))
    follows(lambda x: x * sum(sizes), lambda: sizes.append(1.0))


def test_a_module_of_settings_a_partial_and_a_context_variable(monkeypatch):
    module, variable, box = types.ModuleType("my_settings"), contextvars.ContextVar("v"), [2.0]
    module.rate = 2.0
    monkeypatch.setitem(sys.modules, "my_settings", module)

    def imports(x):
        import my_settings

        return x * my_settings.rate

    follows(imports, lambda: setattr(module, "rate", 3.0))
    follows(functools.partial(lambda box, x: x * box[0], box), lambda: box.insert(0, 3.0))
    follows(lambda x: x * variable.get(1.0), lambda: variable.set(2.0))


def test_layers_replaced_added_converted_and_frozen():
    model = nn.Sequential(nn.Linear(1, 1), nn.LeakyReLU())

    def fn(x):
        return model(x[None] * 9) + model(x[None] * -9)

    follows(fn, lambda: model.__setitem__(0, nn.Linear(1, 1)))
    follows(fn, lambda: setattr(model[1], "negative_slope", 0.5))
    follows(fn, lambda: model.append(nn.Tanh()))
    follows(fn, lambda: model.astype(np.float32))
    follows(lambda x: x * fn(x).requires_grad, lambda: model.requires_grad_(False))


def test_each_instance_has_its_own_state():
    class Scale(nn.Module):
        def __init__(self, factor):
            self.factor = nn.Parameter(factor)

        @compile
        def forward(self, x):
            return self.factor * x

    assert [Scale(factor)(ONE).item() for factor in (2, 3)] == [2, 3]
    assert Scale(4).forward.scan(np.ones(2)).tolist() == [4, 4]


def test_state_behind_a_primitive():
    box = [2.0]
    op = tx.primitive(lambda x: x * box[0], lambda g, out, x: g * box[0])
    compiled = tx.compile(tx.value_and_grad(op))
    compiled(ONE)
    box[0] = 3.0
    assert [float(np.sum(result)) for result in compiled(ONE)] == [3, 3]


def test_plain_arguments_count_by_type_and_value():
    compiled, x = compile(lambda x, n: x * n), np.ones(1, int)
    assert [compiled(x, n).dtype.kind for n in (1, 1.0, True)] == ["i", "f", "i"]
    assert [np.signbit(compiled(x, n=n).item()) for n in (0.0, -0.0)] == [False, True]


def test_no_grad_outside_is_followed():
    w = nn.Parameter(1.0)
    compiled = compile(lambda: w * 2)
    with tx.no_grad():
        assert not compiled().requires_grad
    assert compiled().requires_grad


def test_state_that_the_function_never_names_costs_no_trace():
    settings = Settings()
    compiled = compile(lambda x: x * settings.own)
    for _ in range(3):
        settings.log.append(compiled(ONE))
    assert compiled.traces == 1


def test_a_value_that_keeps_changing_is_named_and_the_cache_is_bounded():
    settings = Settings()
    compiled = compile(lambda x: x * settings.own)
    with pytest.warns(RuntimeWarning, match="settings.own keeps changing"):
        for settings.own in range(3 * MAX_VARIANTS):
            assert {compiled(ONE).item() for _ in range(300)} == {settings.own}  # which pays
    assert len(compiled._variants) == MAX_VARIANTS


losses, count, batches, generator, watched = (
    [],
    0,
    itertools.count(),
    np.random.default_rng(0),
    Settings(),
)


def counts(x):
    global count
    count += 1


def swallows(x):
    try:
        return x.item()
    except Exception:
        return 0


def remembers(x):
    watched.latest = x


@pytest.mark.parametrize(
    ("fn", "cause", "line"),
    [
        (lambda x: x if x.sum() > 0 else -x, "truth test", "x.sum() > 0"),
        (lambda x: x.numpy(), "numpy", "x.numpy()"),
        (lambda x: x[x > 0], "boolean index", "x[x > 0]"),
        (lambda x: np.arange(3)[x.argmax()], "reads a Tensor", "np.arange(3)"),
        (lambda x: losses.append(x), "`losses`", "losses.append"),
        (counts, "`count`", "count += 1"),
        (remembers, "attributes of watched", "watched.latest"),
        (swallows, "item", "x.item()"),
        (lambda x: x * next(batches), "iterator `batches`", "next(batches)"),
        (lambda x: x * random.random(), "random generator", "random.random()"),
        (lambda x: x * np.random.rand(), "random generator", "np.random.rand()"),
        (lambda x: x * generator.random(), "random generator", "generator.random()"),
        (lambda x: x * np.random.default_rng().random(), "urandom", "default_rng()"),
        (lambda x: x * time.time(), r"time\(\)", "time.time()"),
        (lambda x: x * datetime.datetime.now().second, "now", "datetime.now()"),
        (lambda x: x * len(os.environ.get("SCALE", "")), "os.environ", "os.environ"),
        (lambda x: print("step"), "print", 'print("step")'),
    ],
)
def test_what_cannot_be_repeated_is_refused_with_its_line(fn, cause, line, capsys):
    before = generator.bit_generator.state
    with pytest.raises(tx.CompileError, match=cause) as caught:
        compile(fn)(np.ones(1))
    assert __file__ in str(caught.value) and line in str(caught.value)
    assert (losses, count, capsys.readouterr().out) == ([], 0, "")
    assert generator.bit_generator.state == before and not hasattr(watched, "latest")


def test_a_refusal_changes_no_tensor():
    w = nn.Parameter([1.0])

    def step():
        (w * 2).sum().backward()
        w.data -= w.grad
        return w.item()

    with pytest.raises(tx.CompileError):
        compile(step)()
    assert (w.tolist(), w.grad) == ([1], None)


def test_changed_arguments_are_refused():
    with pytest.raises(tx.CompileError, match="that it was given"):
        compile(lambda log, x: log.append(x))([], ONE)


def test_imports_warnings_and_idle_branches_are_no_side_effects():
    verbose = False

    def fn(x):
        import colorsys

        warnings.warn("once", stacklevel=1)
        if verbose:
            print(x)
        return x * colorsys.ONE_THIRD * np.random.default_rng(0).random()

    with pytest.warns(UserWarning):
        assert compile(fn)(ONE).item() == fn(ONE)


@pytest.mark.parametrize("make", [collections.UserDict, collections.ChainMap])
def test_a_mapping_that_is_no_dict(make):
    box = make({"k": 2.0})
    follows(lambda x: x * box["k"], lambda: box.update(k=3.0))


def test_a_view_of_a_dict():
    box = {"k": 2.0}
    values = box.values()
    follows(lambda x: x * sum(values), lambda: box.update(k=3.0))


def test_containers_that_hold_more_than_their_entries(monkeypatch):
    class Options(dict):
        scale = 1.0

    class Batch(collections.namedtuple("Batch", "x")):
        def scaled(self):
            return self.x * SCALE

    options, compiled = Options(), compile(lambda batch: batch.scaled())
    options.scale = 3.0
    assert compile(lambda x, options: x * options.scale)(ONE, options).item() == 3
    assert compiled(Batch(ONE)).item() == 2
    monkeypatch.setitem(globals(), "SCALE", 5.0)
    assert compiled(Batch(ONE)).item() == 5


def test_a_method_that_a_subclass_gains():
    class Layer(nn.Identity):
        pass

    follows(Layer(), lambda: setattr(Layer, "forward", lambda self, x: -x))


def test_a_counter_with_the_name_of_a_method_costs_no_trace():
    settings = Settings()
    settings.sum = 0
    compiled = compile(lambda x: x.sum() * settings.own)
    for settings.sum in range(3):
        compiled(ONE)
    assert compiled.traces == 1


def test_a_graph_from_before_the_trace_keeps_its_own_numbers():
    w = nn.Parameter(1.0)
    square = w * w

    @compile
    def step():
        w.grad = None
        square.backward()
        w.data -= 0.1 * w.grad

    for _ in range(3):
        step()
    assert w.item() == pytest.approx(0.4)


def test_hidden_state_and_caught_errors_are_refused():
    notes, w = types.ModuleType("notes"), nn.Parameter(1.0)
    w.grad = 4.0

    def stores(x):
        notes.latest = x

    def catches(x):
        try:
            return np.linalg.inv(x)
        except ValueError:
            return x

    def halves(g):
        w.grad *= 0.5
        return g * 1

    frame = pd.DataFrame({"a": range(9)})
    for fn, arg, cause in [
        (stores, ONE, "attributes of notes"),
        (catches, np.zeros((1, 1)), "catches an error from inv"),
        (halves, w.grad, "another name"),
        (lambda x: x * frame.sample(1).to_numpy(), ONE, "random generator"),
    ]:
        with pytest.raises(tx.CompileError, match=cause):
            compile(fn)(arg)
    assert not hasattr(notes, "latest") and w.grad.item() == 4
