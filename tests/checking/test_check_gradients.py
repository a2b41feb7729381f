import contextlib
import pickle
import random
import subprocess
import sys

import numpy as np
import pytest

import tinygrad_xor as tx
from tinygrad_xor.testing import GradientError, UndecidedError, check_gradients

X = np.random.default_rng(0).normal(size=(4, 3))
SQUARE = X[1:]


def op(forward, slope, factor=1.0):
    return tx.primitive(forward, lambda g, out, x: g * slope(x) * factor, name="mine")


def failure(fn, *args, kind=GradientError, **options):
    with pytest.raises(kind) as caught:
        check_gradients(fn, *args, **options)
    return caught.value


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


HARD_POINTS = {
    "tiny output": (lambda x: 1e-25 * np.sin(x), lambda x: 1e-25 * np.cos(x), 0.3),
    "huge output": (lambda x: 1e25 * x * x, lambda x: 2e25 * x, 0.3),
    "tiny input": (lambda x: x**3, lambda x: 3 * x * x, 1e-30),
    "huge input": (np.sin, np.cos, 1e8),
    "fast wave": (lambda x: np.sin(1e6 * x), lambda x: 1e6 * np.cos(1e6 * x), 20.0),
    "offset": (lambda x: 1e6 + np.sin(x), np.cos, 0.3),
    "offset inside": (lambda x: np.sin(x + 1e8), lambda x: np.cos(x + 1e8), 0.3),
    "far tail": (np.exp, np.exp, -300.0),
    "near an edge": (np.log, lambda x: 1 / x, 1e-200),
    "near an edge at 1": (np.arcsin, lambda x: 1 / np.sqrt((1 - x) * (1 + x)), 1 - 1e-9),
    "near a kink": (np.abs, np.sign, -1e-12),
    "near a kink at 1": (lambda x: np.minimum(x, 1), lambda x: x < 1, 1 - 1e-9),
    "smooth at 0": (lambda x: np.where(x > 0, x, np.exp(x) - 1), lambda x: np.exp(0 * x), 0.0),
    "rounds near 0": (lambda x: np.log(1 + x), lambda x: 1 / (1 + x), 1e-30),
}


@pytest.mark.parametrize("forward, slope, x", HARD_POINTS.values(), ids=HARD_POINTS)
def test_a_right_rule_passes_and_one_part_in_100_000_does_not(forward, slope, x):
    assert check_gradients(op(forward, slope), x).entries == 1
    assert failure(op(forward, slope, 1 + 1e-5), x).op == "mine"


RIGHT = {
    "rule rounds when saturated": (
        op(lambda x: np.logaddexp(0, -x), lambda x: sigmoid(x) - 1),
        45.0,
    ),
    "result rounds when saturated": (op(lambda x: np.log(1 + np.exp(x)), sigmoid), -40.0),
    "terms cancel in the op": (op(lambda x: np.exp(x) - 1 - x, np.expm1), [0, 1e-12, 1e-9]),
    "terms cancel in the graph": (lambda x: (2 * x) / (x * 2) - 1, X * 1e-10),
    "op works in float32": (
        op(lambda x: np.tanh(x.astype("f4")).astype("f8"), lambda x: np.cosh(x) ** -2),
        X,
    ),
    "cast to float32": (lambda x: np.sin(x.astype("float32")), X.astype("float16")),
    "any slope at a kink": (op(np.abs, lambda x: np.where(x == 0, 0.7, np.sign(x))), [0.0, 1.0]),
    "ties": (lambda x: x.max() + np.maximum(x, x), [7.0, 2.0, 7.0]),
    "masked root": (lambda x: np.where(x > 1, np.sqrt(x), 2 * x), [0.0, 9.0, -1.0]),
    "masked logit": (lambda x: tx.log_softmax(x + np.array([0, -np.inf, 0])), X),
    "saturated loss": (
        lambda z: tx.binary_cross_entropy(tx.sigmoid(z), [1, 0, 1]),
        [-60.0, 60, 40],
    ),
    "harmless detach": (lambda x: (m := x.max().detach()) + np.log(np.exp(x - m).sum()), X * 30),
    "huge offset": (lambda x: np.sin(x) + 1e17 - 1e17, X),
    "integers": (lambda x: x**2, [1, 2, 3]),
    "nests": (lambda p: (p["w"].sum(), {"y": p["w"] * p["b"][1]}), {"w": X, "b": [X, 2.0]}),
    "compiled": (tx.compile(lambda x: np.tanh(x).sum()), X),
}


@pytest.mark.parametrize("fn, x", RIGHT.values(), ids=RIGHT)
def test_no_false_alarm(fn, x):
    assert str(check_gradients(fn, x)).startswith("Gradients match finite differences")


UNDECIDED = {
    "inner kink": (lambda x: tx.relu(x) - tx.relu(-x), 0.0, "relu", "kink"),
    "inner choice": (lambda x: np.where(x == 0, 0, x), 0.0, "where", "kink"),
    "inner edge": (lambda x: np.sqrt(x) ** 2, 0.0, "sqrt", "edge"),
    "branch": (lambda x: x * 0 if x.data == 0 else x, tx.Value(0), None, "branch"),
    "jump": (np.sign, 0.0, "sign", "jumps"),
    "outside the domain": (np.log, [1.0, -1.0], None, "is nan"),
    "drowned": (op(lambda x: 1e20 + np.sin(x), np.cos), 0.3, "mine", "rounding"),
    "unrepeatable": (
        lambda x: x * np.random.default_rng().random(),
        1.0,
        None,
        "different results",
    ),
}


@pytest.mark.parametrize("fn, x, name, reason", UNDECIDED.values(), ids=UNDECIDED)
def test_what_cannot_be_decided_says_why(fn, x, name, reason):
    error = failure(fn, x, kind=UndecidedError)
    assert error.op == name and reason in str(error)
    assert not isinstance(error, AssertionError)


HINTS = {
    "sign is flipped": (np.sin, lambda g, out, x: -g * np.cos(x)),
    "constant factor: 0.5 times": (np.square, lambda g, out, x: g * x),
    "upstream gradient is ignored": (np.sin, lambda g, out, x: np.cos(x)),
    "it is transposed": (lambda x: x @ SQUARE, lambda g, out, x: g @ SQUARE),
    "extra .T": (lambda x: X @ x, lambda g, out, x: g.T @ X),
    "Is a transpose or a reshape missing": (lambda x: x[:2], lambda g, out, x: g.T),
    "zero everywhere": (np.sin, lambda g, out, x: 0 * g),
    "not finite": (lambda x: 0 * x, lambda g, out, x: g * out / out),
    "in place": (np.negative, lambda g, out, x: np.negative(g, out=g)),
    "None for a rule": (np.sin, None),
}


@pytest.mark.parametrize("hint", HINTS)
def test_hints(hint):
    mine = tx.primitive(*HINTS[hint], name="mine")
    error = failure(lambda x: mine(x).sum(), SQUARE)
    assert error.op == "mine" and hint in str(error)
    assert "rule" in error.draw().source


def test_the_message_has_the_argument_the_line_and_both_values():
    mine = op(np.square, lambda x: np.where(x == 3, 5, 2 * x))

    def loss(scale, weights):
        hidden = mine(weights)
        return np.sin(scale * hidden)

    error = failure(loss, 2.0, [[1.0, 2.0], [3.0, 4.0]])
    assert isinstance(error, AssertionError) and isinstance(error, tx.Error)
    assert error.argument == "argument 1 (weights)"
    words = " ".join(str(error).split())
    for part in ["hidden = mine(weights)", "entry [1, 0]", "rule: 5 ", "differences: 6 ±"]:
        assert part in words
    assert "wrong rule" in error.draw().source
    assert pickle.loads(pickle.dumps(error)).op == "mine"


def test_a_fault_that_the_rest_of_the_function_drowns_is_caught():
    assert failure(lambda x: 1e9 * x + op(np.sin, np.cos, 1 + 1e-5)(x), X).op == "mine"


def test_a_slope_outside_a_kink_is_wrong():
    assert "from -1 to 1" in str(failure(op(np.abs, lambda x: 1.01), 0.0))


CUTS = {
    "detach()": lambda x: x * x.detach() + 1e18,
    ".item()": lambda x: tx.softmax(x - x.max().detach()) * x.sum().item(),
    ".numpy()": lambda x: tx.Tensor(np.sin(x.numpy())),
    ".data": lambda x: 1e-30 * x * x.data,
    "no_grad()": lambda x: x * tx.no_grad()(np.exp)(x),
}


@pytest.mark.parametrize("how", CUTS)
def test_a_cut_graph_is_named(how):
    error = failure(CUTS[how], [0.5, 1.5])
    assert error.op is None and f"cut by {how}" in str(error) and __file__ in str(error)
    assert "takes a constant" in error.draw().source


def test_values():
    a, b = tx.Value(0.3), tx.Value(2)
    assert check_gradients(lambda a, b: (a * b + a.relu() / b).tanh(), a, b, order=2).order == 2
    assert check_gradients(lambda ws: [ws[0] * ws[1], ws[0]], [a, b]).entries == 2
    assert failure(lambda a, b: op(np.sin, np.cos, -1)(a * b) + a, a, b).op == "mine"
    assert failure(lambda a, b: a * b.data, a, b).argument == "argument 1 (b)"
    assert (a.data, b.data, a.grad, b.grad) == (0.3, 2, 0, 0)


@pytest.mark.parametrize("slope", [lambda x: np.cos(x.detach()), lambda x: np.cos(np.asarray(x))])
def test_second_order_blames_a_rule_that_is_right_only_once(slope):
    mine = op(np.sin, lambda x: slope(x) if isinstance(x, tx.Tensor) else np.cos(x))
    assert check_gradients(mine, [0.5, 1.5]).order == 1
    assert failure(mine, [0.5, 1.5], order=2).op == "mine"


def network(*middle):
    layers = [tx.nn.Linear(3, 2), tx.nn.BatchNorm1d(2), *middle, tx.nn.Dropout(0.3)]
    return tx.nn.Sequential(*layers, tx.nn.Linear(2, 2)).astype("float32")


class Wrong(tx.nn.Module):
    def forward(self, x):
        return op(np.sin, np.cos, 1 + 1e-5)(x)


WAYS = [
    lambda m: (m, X),
    lambda m: (lambda model: tx.cross_entropy(model(X), [0, 1, 1, 0]), m),
    lambda m: (lambda _: m(X).sum(), m),
    lambda m: (lambda _: m(X).sum(), m.parameters()),
    lambda m: (lambda *_: m(X).sum(), *m.parameters()),
]


@pytest.mark.parametrize("way", WAYS)
def test_a_module_is_checked_and_left_as_it_was(way):
    model = network(tx.nn.ReLU())
    model(X).sum().backward()

    def state():
        tensors = [*model.state_dict().values(), *(p.grad for p in model.parameters())]
        return [(t.dtype, t.tolist()) for t in tensors]

    before = state()
    assert check_gradients(*way(model)).entries >= 18
    assert state() == before
    error = failure(*way(network(Wrong())))
    assert error.op == "mine"


@pytest.mark.parametrize("factor", [1, 2])
def test_random_state_is_left_as_it_was(factor):
    rng = np.random.default_rng(0)

    def fn(x):
        noise = tx.rand(1) + np.random.rand() + random.random() + rng.random()
        return op(np.sin, np.cos, factor)(x) * noise

    def draws_after(action):
        tx.manual_seed(1), np.random.seed(1), random.seed(1)
        rng.bit_generator.state = np.random.default_rng(1).bit_generator.state
        action(fn, 0.5)
        return fn(0.5).item()

    assert draws_after(check_gradients if factor == 1 else failure) == draws_after(lambda *_: None)


@pytest.mark.parametrize("forward", [np.sin, lambda x: np.sin(x).sum()])
def test_one_wrong_entry_among_many(forward):
    x = np.random.default_rng(0).normal(size=20_000)
    error = failure(op(forward, np.cos, 1 + 1e-5 * (np.arange(x.size) == 7777)), x)
    assert error.op == "mine" and "entry [7777]" in str(error)


def test_a_large_model_takes_few_calls():
    model = tx.nn.Sequential(tx.nn.Linear(784, 128), tx.nn.ReLU(), tx.nn.Linear(128, 10))
    x, calls = tx.randn(4, 784), []
    report = check_gradients(
        lambda m: calls.append(1) or tx.cross_entropy(m(x), [1, 2, 3, 4]), model
    )
    assert report.entries == 101_770 and len(calls) < 5_000


@pytest.mark.parametrize(
    "args, options, message",
    [
        ((tx.Tensor(1.0), 1.0), {}, "must be functions"),
        ((np.sin, 1.0), {"expected": 0.5}, "must be functions"),
        ((np.sin, 1.0), {"order": 0}, "order"),
        ((np.sin, 1.0), {"order": 2, "expected": np.cos}, "order must be 1"),
        ((lambda: 1.0,), {}, "nothing to check"),
        ((lambda x: None, 1.0), {}, "returned None"),
    ],
)
def test_bad_calls_are_refused(args, options, message):
    with pytest.raises(tx.Error, match=message):
        check_gradients(*args, **options)


def test_it_works_without_hypothesis():
    code = (
        "import sys; sys.modules['hypothesis'] = None; import tinygrad_xor as tx;"
        "print(tx.testing.check_gradients(tx.tanh, 1.0)); tx.testing.check_op"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "match" in result.stdout and "pip install hypothesis" in result.stderr


def test_help_works_without_hypothesis():
    code = "import sys; sys.modules['hypothesis'] = None; import tinygrad_xor as tx;"
    output = subprocess.check_output([sys.executable, "-c", code + "help(tx.testing)"])
    assert b"check_gradients" in output


FLAT = {
    "zero": (lambda x: x * 0.0, lambda g, out, x: g * (np.sin(x) ** 2 + np.cos(x) ** 2 - 1)),
    "ratio": (lambda x: x / x, lambda g, out, x: g / x - g * x / x**2),
    "sign": (np.sign, lambda g, out, x: g * (1 / abs(x) - x * x / abs(x) ** 3)),
    "inverse": (np.linalg.inv, lambda g, out, x: -out.T @ g @ out.T),
}


@pytest.mark.parametrize("name", FLAT)
def test_what_rounding_leaves_of_a_zero_slope_passes(name):
    for seed in range(30):
        x = np.random.default_rng(seed).normal(size=(3, 3))
        x = np.tril(x) + 3 * np.eye(3) if name == "inverse" else x
        assert check_gradients(tx.primitive(*FLAT[name]), x).entries == 9


@pytest.mark.parametrize(
    ("op", "x"),
    [
        (tx.primitive(np.floor, lambda g, out, x: 0 * g), 1e15),
        (tx.primitive(lambda x: np.sin(np.float32(x)), lambda g, out, x: g * np.cos(x)), 1e8),
    ],
)
def test_an_argument_too_large_to_show_an_ops_shape_is_no_false_alarm(op, x):
    with contextlib.suppress(UndecidedError):
        assert check_gradients(op, x).entries == 1


def test_a_long_loop_is_sampled_and_a_longer_one_refused(monkeypatch):
    def chain(x):
        for _ in range(400):
            x = np.sin(x)
        return x

    assert check_gradients(chain, [0.5, 1.0]).ops == 100
    monkeypatch.setattr("tinygrad_xor.testing.runs.MAX_OPS", 399)
    with pytest.raises(tx.Error, match="more than 399 ops"):
        check_gradients(chain, [0.5, 1.0])
