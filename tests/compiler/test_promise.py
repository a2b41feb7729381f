"""Ways for Python's state to change behind a trace. Each is followed, or refused by name."""

import argparse
import array
import builtins
import collections
import contextlib
import copy
import ctypes
import dataclasses
import enum
import fractions
import functools
import importlib
import io
import itertools
import json
import logging
import math
import mmap
import operator
import os
import pickle
import queue
import random
import secrets
import sqlite3
import subprocess
import sys
import sysconfig
import textwrap
import threading
import time
import types
import uuid
import weakref

import numpy as np
import pandas as pd
import pytest
import scipy.interpolate
import scipy.linalg
import scipy.sparse
import scipy.spatial
import scipy.special
import scipy.stats
import sklearn
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import tinygrad_xor as tx
from tinygrad_xor import nn, places
from tinygrad_xor.compiler import variant

ONE = np.ones(())
SCALE = 2.0
ROWS = np.array([[1.0], [3.0]])
compile = functools.partial(tx.compile, backend="numpy")  # the guards are the same for both

FOLLOWED = {}


def followed(pattern):
    """A generator that yields a function of no arguments, and then changes what that gives."""
    FOLLOWED[pattern.__name__] = pattern


class Box:
    def __init__(self, scale=2.0):
        self.scale = scale


def by_attribute(name, make, read=operator.attrgetter("scale")):
    def pattern(patch):
        thing = make()
        thing.scale = 2.0
        yield lambda: read(thing)
        thing.scale = 3.0

    FOLLOWED[name] = pattern


def subclass(base, *args):
    return lambda: type("Mine", (base,), {})(*args)


by_attribute("parameter", subclass(nn.Parameter, 1.0))
by_attribute("float", subclass(float, 1.0))
by_attribute("str", subclass(str, "a"))
by_attribute("list", subclass(list, range(100)))
by_attribute("tuple", subclass(tuple, ()))
by_attribute("exception", subclass(Exception))
by_attribute("generator", subclass(random.Random, 0))
by_attribute("array", lambda: np.ones(2).view(type("Mine", (np.ndarray,), {})))
by_attribute("enum", lambda: enum.IntEnum("Kind", "a").a)
by_attribute("function", lambda: lambda: None)
by_attribute("partial", lambda: functools.partial(abs))
by_attribute("namespace", argparse.Namespace)
by_attribute("thread_local", threading.local)
by_attribute("metaclass", lambda: type("Meta", (type,), {})("Kind", (), {}))
by_attribute("format", Box, lambda box: float("{0.scale}".format(box)))  # noqa: UP030, UP032
by_attribute("copy", Box, lambda box: copy.deepcopy(box).scale)
by_attribute("pickle", Box, lambda box: sum(pickle.dumps(box)))
by_attribute("vars", Box, lambda box: sum(vars(box).values()))


def by_global(name, fn):
    def pattern(patch):
        yield fn
        patch.setitem(globals(), "SCALE", 3.0)

    FOLLOWED[name] = pattern


@contextlib.contextmanager
def scale_in_force():
    yield SCALE


def in_a_context():
    with scale_in_force() as scale:
        return scale


vectorized = np.vectorize(lambda x: x * SCALE)
as_ufunc = np.frompyfunc(lambda x: x * SCALE, 1, 1)
dispatched = functools.singledispatch(lambda x: 0)
dispatched.register(int, lambda x: SCALE)
lazy = collections.defaultdict(lambda: SCALE)

by_global("vectorize", lambda: float(vectorized(1.0)))
by_global("frompyfunc", lambda: as_ufunc(1.0))
by_global("singledispatch", lambda: dispatched(1))
by_global("default_factory", lambda: lazy.default_factory())
by_global("context_manager", in_a_context)
by_global("eval", lambda: eval("SCALE"))


@followed
def scaler_fitted_again(patch):
    scaler = StandardScaler().fit(ROWS)
    yield lambda: scaler.transform(ROWS * 5)
    scaler.fit(ROWS * 7)


@followed
def pipeline_fitted_again(patch):
    pipeline = make_pipeline(StandardScaler(), LinearRegression()).fit(ROWS, [0, 1])
    yield lambda: pipeline.predict(ROWS)
    pipeline.fit(ROWS, [5, 1])


@followed
def tree_changed_in_place(patch):
    tree = DecisionTreeRegressor().fit(ROWS, [0, 1])
    yield lambda: tree.predict(ROWS)
    tree.tree_.value[:] += 1


@followed
def library_setting(patch):
    with sklearn.config_context():
        yield lambda: sklearn.get_config()["working_memory"]
        sklearn.set_config(working_memory=7)
        yield


@followed
def spline(patch):
    curve = scipy.interpolate.CubicSpline([0, 1, 2], [0, 1, 4])
    yield lambda: curve(0.5)
    curve.c[:] += 1


@followed
def distribution(patch):
    normal = scipy.stats.norm(loc=1.0)
    yield lambda: normal.pdf(0.0)
    normal.kwds["loc"] = 2.0


@followed
def sparse_matrix(patch):
    matrix = scipy.sparse.csr_matrix(np.eye(2))
    yield matrix.toarray
    matrix.data[0] = 5


@followed
def polynomial(patch):
    line = np.polynomial.Polynomial([1.0, 2.0])
    yield lambda: line(2.0)
    line.coef[0] = 5


@followed
def masked_array(patch):
    data = np.ma.array([1.0, 2.0], mask=[False, False])
    yield lambda: data.sum()
    data.mask[0] = True


@followed
def grouped_frame(patch):
    frame = pd.DataFrame({"key": [0, 0], "x": [1.0, 2.0]})
    yield lambda: frame.groupby("key")["x"].mean().to_numpy()
    frame.loc[0, "x"] = 5.0


@followed
def closure_under_vectorize(patch):
    scale = 2.0
    function = np.vectorize(lambda x: x * scale)
    yield lambda: function(1.0)
    scale = 3.0


@followed
def cached_settings(patch):
    settings = functools.lru_cache(lambda: {"scale": 2.0})
    yield lambda: settings()["scale"]
    settings()["scale"] = 3.0


@followed
def cache_cleared(patch):
    scale = functools.cache(lambda: SCALE)
    yield scale
    patch.setitem(globals(), "SCALE", 3.0)
    scale.cache_clear()


@followed
def class_pattern(patch):
    @dataclasses.dataclass
    class Settings:
        scale: float = 2.0

    def read():
        match settings:
            case Settings(factor):
                return factor

    settings = Settings()
    yield read
    settings.scale = 3.0


@followed
def template_from_outside(patch):
    box, template = types.SimpleNamespace(scale=2.0), "{0.scale}"
    yield lambda: float(template.format(box))
    box.scale = 3.0


@followed
def namespaces_compared(patch):
    box, usual = types.SimpleNamespace(scale=2.0), types.SimpleNamespace(scale=2.0)
    yield lambda: 1.0 if box == usual else 5.0
    box.scale = 3.0


@followed
def namespace_among_others(patch):
    box, usual = types.SimpleNamespace(scale=2.0), [types.SimpleNamespace(scale=2.0)]
    yield lambda: 1.0 if box in usual else 5.0
    box.scale = 3.0


@followed
def namespace_as_text(patch):
    box = types.SimpleNamespace(scale=2.0)
    yield lambda: float(len(str(box)))
    box.scale = 3.25


@followed
def namespace_in_a_formatted_string(patch):
    box = types.SimpleNamespace(scale=2.0)
    yield lambda: float(len(f"{box}"))
    box.scale = 3.25


@followed
def cached_property(patch):
    class Lazy(Box):
        twice = functools.cached_property(lambda self: 2 * self.scale)

    lazy = Lazy()
    yield lambda: lazy.twice
    lazy.twice = 9.0


@followed
def dataclass_as_dict(patch):
    inner = dataclasses.make_dataclass("Inner", ["rate"])(2.0)
    outer = dataclasses.make_dataclass("Outer", ["inner"], frozen=True)(inner)
    yield lambda: sum(dataclasses.astuple(outer)[0])
    inner.rate = 3.0


@followed
def other_class(patch):
    small, large = (type("Kind", (), {"scale": scale}) for scale in (2.0, 3.0))
    thing = small()
    yield lambda: thing.scale
    thing.__class__ = large


@followed
def special_method(patch):
    kind = type("Kind", (), {"__float__": lambda self: 2.0})
    thing = kind()
    yield lambda: float(thing)
    kind.__float__ = lambda self: 3.0


@followed
def new_special_method(patch):
    kind = type("Kind", (), {})
    thing = kind()
    yield lambda: bool(thing)
    kind.__len__ = lambda self: 0


@followed
def new_dict(patch):
    box = Box()
    yield lambda: box.scale
    box.__dict__ = {"scale": 3.0}


@followed
def weak_proxy(patch):
    box = Box()
    proxy = weakref.proxy(box)
    yield lambda: proxy.scale
    box.scale = 3.0


@followed
def weak_values(patch):
    box, registry = Box(), weakref.WeakValueDictionary()
    registry["box"] = box
    yield lambda: registry["box"].scale
    box.scale = 3.0


@followed
def member_of_a_frozenset(patch):
    boxes = frozenset([box := Box()])
    yield lambda: sum(each.scale for each in boxes)
    box.scale = 3.0


@followed
def key_of_another_type(patch):
    table = {2: None}
    yield lambda: len(str(*table))
    table.clear()
    table[2.0] = None


@followed
def label(patch):
    w = tx.Tensor(1.0, label="w")
    yield lambda: len(w.label)
    w.label = "weight"


@followed
def library_constant(patch):
    yield lambda: math.tau
    patch.setattr(math, "tau", 3.0)


@followed
def library_function(patch):
    yield lambda: np.exp(1.0)
    patch.setattr(np, "exp", np.sin)


@followed
def added_builtin(patch):
    patch.setattr(builtins, "my_scale", 2.0, raising=False)
    yield lambda: my_scale  # noqa: F821
    builtins.my_scale = 3.0


@followed
def command_line(patch):
    patch.setattr(sys, "argv", ["train", "2"])
    yield lambda: float(sys.argv[1])
    sys.argv[1] = "3"


@followed
def log_level(patch):
    log = logging.Logger("quiet")
    yield lambda: log.getEffectiveLevel()
    log.setLevel(logging.ERROR)


@followed
def layer_class_patched(patch):
    layer = nn.Identity()
    yield lambda: layer(tx.Tensor(1.0))
    patch.setattr(nn.Identity, "forward", lambda self, x: -x)


@followed
def queue_length(patch):
    jobs = queue.Queue()
    yield lambda: jobs.qsize()
    jobs.put(1)


@followed
def event(patch):
    flag = threading.Event()
    yield flag.is_set
    flag.set()


def by_entry(name, make, change=lambda box: box.__setitem__(0, 5), read=lambda box: box[0]):
    def pattern(patch):
        box = make()
        yield lambda: read(box)
        change(box)

    FOLLOWED[name] = pattern


by_entry("memoryview", lambda: memoryview(bytearray([1])))
by_entry("mmap", lambda: mmap.mmap(-1, 1))
by_entry("c_array", lambda: (ctypes.c_double * 1)(1))
by_entry("typed_array", lambda: array.array("d", [1]))
by_entry("record", lambda: np.ones(1, "f8,f8")[0])
by_entry("long_dict", lambda: dict.fromkeys(range(1000), 1))
by_entry("counter", lambda: collections.Counter({0: 1}))
by_entry("objects", lambda: np.array([fractions.Fraction(1)]), read=lambda box: float(box[0]))
by_entry("text_buffer", io.StringIO, lambda box: box.write("a"), lambda box: len(box.getvalue()))
by_entry(
    "order",
    lambda: collections.OrderedDict(a=1, b=2),
    lambda box: box.move_to_end("a"),
    lambda box: next(iter(box.values())),
)


def by_module(name, fetch):
    def pattern(patch):
        module = types.ModuleType("my_settings")
        module.rate = 2.0
        patch.setitem(sys.modules, "my_settings", module)
        yield lambda: fetch("_".join(["my", "settings"])).rate
        module.rate = 3.0

    FOLLOWED[name] = pattern


by_module("sys_modules", lambda name: sys.modules[name])
by_module("import_module", importlib.import_module)


@pytest.mark.parametrize("name", FOLLOWED)
def test_a_change_is_followed(name, monkeypatch):
    steps = FOLLOWED[name](monkeypatch)
    read = next(steps)

    def fn(x):
        return x * tx.Tensor(read())

    compiled = compile(fn)
    before = compiled(ONE).tolist()
    assert compiled(ONE).tolist() == before == fn(ONE).tolist()
    assert compiled.traces == 1
    next(steps, None)
    assert compiled(ONE).tolist() == fn(ONE).tolist() != before
    steps.close()


def drawing(make, draw):
    def build():
        source = make()
        return lambda: draw(source)

    return build


class Counting:
    count = 0

    def __next__(self):
        self.count += 1
        return self.count


REFUSED = {
    "sobol": (drawing(lambda: scipy.stats.qmc.Sobol(1), lambda s: s.random()), "changes"),
    "halton": (drawing(lambda: scipy.stats.qmc.Halton(1), lambda s: s.random()), "changes"),
    "rvs": (drawing(scipy.stats.norm, lambda s: s.rvs()), "random generator"),
    "spawn": (drawing(np.random.SeedSequence, lambda s: s.spawn(1)[0].pool), "changes"),
    "bits": (drawing(np.random.PCG64, lambda s: s.random_raw()), "random generator"),
    "partial_fit": (drawing(StandardScaler, lambda s: s.partial_fit(ROWS).mean_), "changes"),
    "own_iterator": (drawing(Counting, next), "changes"),
    "method": (drawing(lambda: itertools.count().__next__, lambda f: f()), "iterator"),
    "hidden_clock": (drawing(lambda: functools.partial(time.time), lambda f: f()), r"time\(\)"),
    "mapped_clock": (lambda: lambda: next(iter(time.perf_counter_ns, 0)), "each time"),
    "c_function": (
        drawing(lambda: ctypes.PYFUNCTYPE(ctypes.c_int)(int), lambda f: f()),
        "native code",
    ),
    "database": (
        drawing(lambda: sqlite3.connect(":memory:"), lambda db: db.isolation_level),
        "`source`",
    ),
    "uuid": (lambda: lambda: uuid.uuid4().int % 7, "urandom"),
    "secrets": (lambda: lambda: secrets.randbelow(9), "urandom"),
    "globals": (lambda: lambda: globals()["SCALE"], "globals"),
    "function_globals": (lambda: lambda: in_a_context.__globals__["SCALE"], "__globals__"),
    "frame": (lambda: lambda: sys._getframe().f_globals["SCALE"], "_getframe"),
    "process": (lambda: os.getpid, "getpid"),
    "file": (lambda: lambda: np.fromfile(__file__, np.uint8, 1), "fromfile"),
    "thread": (lambda: lambda: threading.Thread(target=int).start(), "Cannot compile"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_followed_is_refused_by_name(name):
    build, cause = REFUSED[name]
    read = build()
    with pytest.raises(tx.CompileError, match=cause):
        compile(lambda x: x * tx.Tensor(read()))(ONE)


def test_a_refusal_leaves_a_librarys_object_as_it_was():
    points, twin = (scipy.stats.qmc.Sobol(1, rng=0) for _ in range(2))
    with pytest.raises(tx.CompileError):
        compile(lambda x: x * points.random(2))(ONE)
    assert points.random(4).tolist() == twin.random(4).tolist()


def test_a_seed_that_is_set_inside_is_never_skipped():
    def fn(x):
        np.random.seed(0)
        return x * np.random.rand()

    fn(ONE)  # so that the trace finds the generator as it will leave it
    compiled = compile(fn)
    compiled(ONE)
    np.random.seed(1)
    with pytest.raises(tx.CompileError, match="random generator"):
        compiled(ONE)


LOG = logging.getLogger("idle")


class Mode(enum.Enum):
    FAST = 2.0


@pytest.mark.parametrize(
    "read",
    [
        lambda: logging.getLogger("idle").debug("step %s", 1) or 1.0,
        lambda: LOG.debug("step") or getattr(Mode, "fast".upper()).value,
        lambda: copy.copy([1.0])[0],
        lambda: Mode(2.0).value * Mode["FAST"].value,
        lambda: json.loads("[1.5]")[0],
        lambda: float(fractions.Fraction(1, 3)),
        lambda: len(textwrap.dedent(" a")),
        lambda: scipy.special.gamma(2.5) * scipy.special.comb(5, 2),
        lambda: scipy.linalg.expm(np.eye(2)),
        lambda: scipy.stats.norm.cdf(0.5),
        lambda: scipy.spatial.distance.cdist(ROWS, ROWS),
        lambda: np.linalg.inv(np.triu(np.ones((2, 2)))) + np.r_[1.0, np.finfo("f4").eps],
        lambda: pd.Series([1.0, 2.0]).rolling(1).mean().to_numpy(),
    ],
)
def test_pure_uses_of_libraries_compile_once(read):
    compiled = compile(lambda x: x * read())
    for _ in range(3):
        np.testing.assert_array_equal(compiled(ONE).numpy(), read())
    assert compiled.traces == 1


@pytest.mark.parametrize("decorate", [dataclasses.dataclass, lambda kind: kind])
def test_a_growing_list_and_an_iterator_beside_the_model_cost_nothing(decorate):
    @decorate
    class Trainer:
        model: nn.Module
        losses: list
        batches: object

        def __init__(self):
            self.model, self.losses, self.batches = nn.Linear(1, 1), [], itertools.count()

        def step(self, x):
            return self.model(x)

    trainer = Trainer()
    step = compile(trainer.step)
    for _ in range(3):
        trainer.losses.append(step(ROWS * next(trainer.batches)))
    assert step.traces == 1


def test_an_ordinary_function_is_traced_once(monkeypatch):
    model, made, rehearse = nn.MLP([1, 2, 1]), [], variant.Rehearsal
    monkeypatch.setattr(variant, "Rehearsal", lambda *a, **k: made.append(1) or rehearse(*a, **k))
    compile(lambda x: tx.mse_loss(model(np.exp(x)), np.triu(np.ones((2, 1)))))(ROWS)
    assert made == [1]


def test_a_tensor_argument_of_the_users_class_is_followed():
    first = subclass(nn.Parameter, 1.0)()
    second = type(first)(1.0)
    first.scale, second.scale = 2.0, 3.0
    compiled = compile(lambda w: w * w.scale)
    assert [compiled(w).item() for w in (first, second)] == [2, 3]
    first.scale = 4.0
    assert compiled(first).item() == 4


def test_keys_count_by_type():
    compiled = compile(lambda table: sum(key * x for key, x in table.items()))
    ones = np.ones((), int)
    assert [compiled({key: ones}).dtype.kind for key in (2, 2.0, 2)] == ["i", "f", "i"]


@pytest.mark.parametrize(
    "call",
    [
        lambda f, w: f(w),
        lambda f, w: f.scan(w),
        lambda f, w: tx.grad(lambda x: x * f(w).sum())(1.0),
    ],
)
def test_a_write_into_an_array_argument_is_refused(call):
    def step(w):
        w -= 1
        return w

    w = np.ones((2, 2))
    with pytest.raises(tx.CompileError, match="w = w - 1"):
        call(compile(step), w)
    assert (w == 1).all()
    assert compile(step)(np.float64(3)).item() == 2  # which no caller would see


def test_the_standard_library_is_known_through_a_link(tmp_path):
    """Homebrew's Python names its prefix by a link, and its files by where they really are."""
    home = sysconfig.get_path("stdlib")
    (tmp_path / "lib").symlink_to(home)
    script = f"""
import copy, enum, logging, sysconfig
real = sysconfig.get_path
sysconfig.get_path = lambda name: {str(tmp_path / "lib")!r} if name == "stdlib" else real(name)
import numpy as np, tinygrad_xor as tx
from tinygrad_xor.places import is_users
assert not is_users(copy.__file__)
Kind = enum.Enum("Kind", "a b")
def step(x):
    logging.getLogger("idle").debug("step")
    return x * copy.copy(Kind.b).value
print(tx.compile(step, backend="numpy")(np.ones(())).item())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "2.0"
    assert not places.is_users(str(tmp_path / "lib" / "copy.py"))


def test_a_cache_that_grows_costs_no_trace():
    eye = functools.cache(lambda n: np.eye(n))
    fn = tx.compile(lambda x: x @ eye(3))
    for n in range(4, 8):
        fn(np.ones(3))
        eye(n)
    assert fn.traces == 1


def test_a_lookup_by_a_written_name_opens_only_that_attribute():
    box = types.SimpleNamespace(scale=2.0, losses=[])
    fn = tx.compile(lambda x: x * getattr(box, "scale", 1) * hasattr(x, "shape"))
    for _ in range(3):
        box.losses.append(fn(ONE).item())
    box.scale = 3.0
    assert (fn.traces, fn(ONE).item()) == (1, 3.0)


def test_the_clock_of_pandas_is_refused():
    with pytest.raises(tx.CompileError, match="clock"):
        tx.compile(lambda x: x * pd.Timestamp.now().second)(ONE)
