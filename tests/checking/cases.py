"""Seeded random functions round each built-in op: right ones at awkward points, and mutants."""

import contextlib
import random
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import tinygrad_xor as tx
from tests.op_table import POSITIVE, PROBABILITY, ROWS, UNIT

SMOOTH = [
    np.tanh,
    np.sin,
    np.arctan,
    tx.sigmoid,
    tx.softplus,
    tx.gelu,
    lambda x: x * x,
    lambda x: x / (2 + np.cos(x)),
    lambda x: np.log(1 + x * x),
    lambda x: x - 0.3 * x.mean(),
    lambda x: x * tx.softmax(x),
    lambda x: np.cumsum(x.ravel()).reshape(x.shape),
]
KINKED = [tx.relu, abs, tx.leaky_relu, lambda x: np.clip(x, -1, 1)]
ENDINGS = [
    lambda y: y,
    np.sum,
    np.mean,
    tx.logsumexp,
    lambda y: y.ravel()[::-1] @ np.cos(y.ravel()),
]

WITH_RULES = [row for row in ROWS.values() if row.differentiable and any(row.op.rules)]
RULES = [
    (row, position)
    for row in [*WITH_RULES, ROWS["sigmoid_cross_entropy"]]
    for position, rule in enumerate(row.op.rules[:3])
    if rule
]


@dataclass
class Composite:
    name: str
    fn: Callable
    args: list


def around(row, operands, settings, r, before=SMOOTH, after=SMOOTH):
    """A function in which the row's op gets just these operands, between random other ops."""
    floats = [i for i, x in enumerate(operands) if x.dtype.kind == "f"]
    args, feeds = [operands[i] for i in floats], []
    for x in args:
        step = r.choice([None, r.choice(before)]) if before else None
        start = step and step(tx.Tensor(x, dtype=float)).numpy()
        feeds.append(lambda t, x=x, step=step, start=start: x + (step(t) - start) if step else t)
    steps = [r.choice(after) for _ in range(r.randint(0, 2) if after else 0)]
    ending, reuse = r.choice(ENDINGS if after else ENDINGS[:3]), after and r.random() < 0.3

    def fn(*leaves):
        given = {i: feed(leaf) for i, feed, leaf in zip(floats, feeds, leaves, strict=True)}
        if row.name == "sigmoid_cross_entropy":
            given[0] = tx.sigmoid(given[2])
        y = row.op(*[given.get(i, x) for i, x in enumerate(operands)], **settings)
        for step in steps:
            y = step(y)
        return ending(y * np.cos(leaves[0]).mean() if reuse else y)

    return Composite(row.name, fn, args)


def draw(row, r, change=None, dtype=np.float64):
    operands, settings = row.draw(r, dtype)
    settings = {"dtype": np.dtype(float)} if row.name == "astype" else settings
    domains = row.domains or [None] * len(operands)
    pairs = zip(operands, domains, strict=True)
    if change:
        operands = [np.asarray(change(x, d), dtype) if x.dtype.kind == "f" else x for x, d in pairs]
    return operands, settings


def noise(r, x):
    return np.array([r.uniform(-1, 1) for _ in range(x.size)]).reshape(x.shape)


def rows(*names):
    return [ROWS[name] for name in names]


KINKS = rows(
    "relu", "leaky_relu", "absolute", "maximum", "minimum", "max", "min", "huber", "norm", "hypot"
)
EDGES = rows(
    "log",
    "log2",
    "log10",
    "sqrt",
    "power",
    "arcsin",
    "arccos",
    "arctanh",
    "binary_cross_entropy",
    "divide",
)
SATURATING = rows(
    "sigmoid",
    "tanh",
    "softplus",
    "gelu",
    "normal_cdf",
    "softmax",
    "log_softmax",
    "logsumexp",
    "logaddexp",
    "exp",
    "expm1",
    "arctan",
)
STAIRS = rows("floor", "ceil", "rint", "sign", "floor_divide", "remainder")
CONTINUOUS = [row for row in WITH_RULES if row not in STAIRS]
SCALABLE = rows(
    "multiply",
    "divide",
    "square",
    "sqrt",
    "log",
    "hypot",
    "norm",
    "matmul",
    "linear",
    "mean",
    "max",
    "relu",
    "sin",
    "tanh",
    "inv",
    "solve",
    "arcsinh",
    "arctan2",
    "softmax",
    "spread",
)


def ordinary(r):
    row = r.choice(WITH_RULES)
    return around(row, *draw(row, r, lambda x, _: x + 0.04 * noise(r, x)), r, after=SMOOTH + KINKED)


def float32(r):
    row = r.choice(CONTINUOUS)
    return around(row, *draw(row, r, lambda x, _: x + 0.04 * noise(r, x), np.float32), r)


def at_zero(r):
    row = r.choice([row for row in CONTINUOUS if row not in KINKS])
    inside = lambda domain: domain is None or domain[0] < 0  # noqa: E731
    keep = row.op.on_stacks  # zeros could make it singular, or flip the sign of a factor
    return around(
        row, *draw(row, r, lambda x, d: x * (noise(r, x) > 0) if inside(d) and not keep else x), r
    )


def on_kink(r):
    row = r.choice(KINKS)
    return around(row, *draw(row, r, lambda x, _: np.round(x / 2)), r, before=[])


def near_kink(r):
    row, distance = r.choice(KINKS), 10 ** r.uniform(-14, -3)
    return around(
        row, *draw(row, r, lambda x, _: np.round(x / 2) + distance * noise(r, x)), r, before=[]
    )


def near_edge(r):
    row, distance = r.choice(EDGES), 10 ** r.uniform(-11, -3)

    def change(x, domain):
        gap = distance * (1.5 + noise(r, x))
        return {
            POSITIVE: gap,
            PROBABILITY: np.where(x < 0.5, gap, 1 - gap),
            UNIT: np.copysign(1 - gap, x),
        }.get(domain, x)

    return around(row, *draw(row, r, change), r, before=[], after=[])


def saturated(r):
    row, reach = r.choice(SATURATING), r.choice([5, 12, 30, 200])
    return around(row, *draw(row, r, lambda x, _: x * reach), r, before=[], after=[])


def scaled(r):
    row, inner, outer = r.choice(SCALABLE), 10 ** r.uniform(-12, 9), 10 ** r.uniform(-30, 30)
    case = around(
        row, *draw(row, r, lambda x, _: (x + 0.04 * noise(r, x)) * inner), r, before=[], after=[]
    )
    return Composite(case.name, lambda *xs: case.fn(*xs) * outer, case.args)


def offset(r):
    case, shift = ordinary(r), 10 ** r.uniform(3, 12)
    back = r.choice([0, shift])
    return Composite(case.name, lambda *xs: case.fn(*xs) + shift - back, case.args)


def dropout(r):
    case = ordinary(r)
    return Composite(
        case.name,
        lambda *xs: tx.dropout(case.fn(*xs) * np.ones((6, 1, 1, 1, 1, 1, 1)), 0.4),
        case.args,
    )


KINDS = [
    ordinary,
    float32,
    at_zero,
    on_kink,
    near_kink,
    near_edge,
    saturated,
    scaled,
    offset,
    dropout,
]


def correct(seed):
    """A kind of awkwardness, and a function of that kind whose rules are all right."""
    kind = KINDS[seed % len(KINDS)]
    return kind.__name__, kind(random.Random(seed))


def _one_entry(part):
    spot = np.arange(part.size).reshape(part.shape) == np.abs(part).argmax()
    return part * (1 + 1e-5 * spot)


CORRUPTIONS = {
    "sign": lambda rule, g, *rest: -rule(g, *rest),
    "factor 2": lambda rule, g, *rest: 2 * rule(g, *rest),
    "zero": lambda rule, g, *rest: 0 * rule(g, *rest),
    "upstream ignored": lambda rule, g, *rest: rule(np.ones_like(g), *rest),
    "entries reversed": lambda rule, g, *rest: np.flip(rule(g, *rest)),
    "0.001 g added": lambda rule, g, *rest: rule(g, *rest) + 1e-3 * np.mean(g),
    "1e-5 in all": lambda rule, g, *rest: (1 + 1e-5) * rule(g, *rest),
    "1e-5 in one entry": lambda rule, g, *rest: _one_entry(np.asarray(rule(g, *rest))),
}


@contextlib.contextmanager
def corrupted(op, position, corruption):
    rules = op.rules

    def rule(g, *saved, **settings):
        return CORRUPTIONS[corruption](lambda *a: rules[position](*a, **settings), g, *saved)

    op.rules = (*rules[:position], rule, *rules[position + 1 :])
    try:
        yield
    finally:
        op.rules = rules


def gradient(case):
    out, pull_back = tx.vjp(case.fn, *case.args)
    weights = np.random.default_rng(0).uniform(0.5, 1.5, np.shape(out))
    return np.concatenate([np.ravel(part) for part in pull_back(weights)])


def mutant(number, corruption, seed=0):
    """A function round rule `number` of `RULES`, and a context in which that rule is corrupted.

    None if the corruption leaves the gradient as it is, to 1 part in 10¹², in ten functions.
    """
    (row, position), r = RULES[number], random.Random(f"{number} {corruption} {seed}")
    for _ in range(10):
        case = around(row, *draw(row, r, lambda x, _: x + 0.04 * noise(r, x)), r)
        right = gradient(case)
        with corrupted(row.op, position, corruption):
            if np.abs(gradient(case) - right).max() > 1e-12 * max(np.abs(right).max(), 1):
                return case, lambda: corrupted(row.op, position, corruption)
    return None


def outcome(case):
    """What `check_gradients` says: "passed", "undecided", or "blamed" and the op's name."""
    tx.manual_seed(0)
    try:
        tx.testing.check_gradients(case.fn, *case.args)
    except tx.testing.GradientError as error:
        return f"blamed {error.op}"
    except tx.testing.UndecidedError:
        return "undecided"
    return "passed"
