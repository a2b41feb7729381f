"""Compiled against eager, on random programs over the whole op table.

A random program may amplify rounding without limit, as floor(x * 3) or 1 / (x - y) do. So the
eager side also runs with every rounding disturbed, and an entry may be off by as much as that
moves it. For a long run: pytest tests/compiler --hypothesis-profile=long
"""

import itertools
import math
import random
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tinygrad_xor as tx
from tests.compiler.support import WAYS, assert_same, compile_for
from tests.op_table import ROWS
from tinygrad_xor.autograd.mode import Watcher, using
from tinygrad_xor.trees import flatten

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# Their operands must stay as drawn, to be valid.
SOLVERS = {name for name, row in ROWS.items() if row.op.on_stacks} - {"windows"}
OWN_OPERANDS = SOLVERS | {"sigmoid_cross_entropy", "label_cross_entropy", "searchsorted"}
EXACT = {
    "identity", "detach", "negative", "absolute", "sign", "floor", "ceil", "rint", "relu", "where",
    "max", "min", "maximum", "minimum", "reshape", "transpose", "broadcast_to", "concatenate",
    "windows", "getitem", "setitem", "one_hot", "uniform",
}  # fmt: skip
LEFT_TO_NUMPY = SOLVERS | {name for name, row in ROWS.items() if row.op.in_scipy} | {
    "cumsum", "argsort", "searchsorted", "setitem", "floor_divide", "remainder", "right_shift",
    "label_cross_entropy",
}  # fmt: skip


class Disturber(Watcher):
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def apply(self, run, op, operands, options):
        result = run(op, operands, options)
        x = result._value
        if x.dtype.kind == "f" and op.name not in EXACT:
            is_single = any(getattr(operand, "dtype", None) == np.float32 for operand in operands)
            info = np.finfo(np.float32 if is_single else x.dtype)
            x = x * (1 + info.eps * self.rng.integers(-3, 4, x.shape))
            x += self.rng.integers(-1, 2, x.shape) * np.where(x == 0, 0, info.smallest_subnormal)
            result._value = np.asarray(x, result.dtype)
            result.saved = (result._value, *result.saved[1:]) if result.saved else ()
        return result


def resized(x, shape):
    size = math.prod(shape)
    return np.tile(x.ravel(), -(-size // x.size))[:size].reshape(shape)


def random_function(r, dtype):
    plan = []
    for _ in range(r.randint(2, 10)):
        row = ROWS[r.choice(sorted(ROWS))]
        plan.append((row, *row.draw(r, dtype), [r.random() for _ in range(8)]))

    def forward(*values):
        values = list(values)
        for row, drawn, options, choices in plan:
            operands = []
            for array, choice in zip(drawn, choices, strict=False):
                earlier = values[int(math.sqrt(choice) * len(values))]  # mostly a recent one
                if row.name in OWN_OPERANDS or (array.dtype.kind != "f" and not row.domains):
                    operands.append(tx.Tensor(array))
                    continue
                shape = array.shape
                if row.domains:  # as long as the inputs, or broadcast along an axis of them
                    shape = [
                        1 if n == 1 else m
                        for n, m in zip(shape[::-1], values[0].shape[::-1], strict=False)
                    ][::-1]
                operand = earlier if earlier.shape == tuple(shape) else resized(earlier, shape)
                operands.append(
                    operand if array.dtype.kind == "f" else (operand > 0).astype(array.dtype)
                )
            result = row.op(*operands, **options)
            values.append(result if result.dtype.kind == "f" else result.astype(dtype))
        return values

    return forward


def random_step(seed, dtype, shape):
    """Forward, backward and an update of state, with every intermediate value returned."""
    forward, knobs = random_function(random.Random(seed), dtype), SimpleNamespace(gain=1.0)
    w = tx.nn.Parameter(np.random.default_rng(seed).normal(size=shape), dtype=dtype)

    def step(x):
        w.grad = None
        values = forward(w, x * knobs.gain)
        values.append(np.sqrt(values[-1] * values[-1] - np.square(values[-1])).detach())
        sum(value.sum() * (i + 1) for i, value in enumerate(values)).backward()
        with tx.no_grad():
            w.assign(w - np.where(abs(w.grad) < 10, w.grad, 0) / 64)
        return [value.detach() for value in values], w.grad

    return step, w, knobs


def assert_within_rounding(got, want, disturbed):
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    got, want, disturbed = got.numpy(), want.numpy(), np.array([x.numpy() for x in disturbed])
    is_equal = (disturbed == want) | (np.isnan(disturbed) & np.isnan(want))
    drift = np.nan_to_num(
        np.where(is_equal, 0, abs(disturbed - want)), nan=np.inf, posinf=np.inf
    ).max()
    scale = abs(want[np.isfinite(want)]).max(initial=1)
    if drift < np.inf:
        allowed = 10 * float(drift) + 500 * float(np.finfo(want.dtype).eps) * float(scale)
        np.testing.assert_allclose(got, want, rtol=0, atol=allowed)


@settings(max_examples=4 * settings().max_examples)
@given(
    st.integers(0, 2**32),
    st.sampled_from([np.float32, np.float64]),
    st.lists(st.sampled_from([1, 2, 3, 7, 16, 19]), max_size=3).map(tuple),
    st.sampled_from(WAYS),
    st.booleans(),
    st.booleans(),
)
def test_random_programs(seed, dtype, shape, way, has_extremes, changes):
    (step, w, knobs), (twin, twin_w, twin_knobs) = (random_step(seed, dtype, shape) for _ in "ab")
    compiled, rng, info = compile_for(twin, way), np.random.default_rng(seed), np.finfo(dtype)
    extremes = [np.nan, np.inf, -np.inf, 0, info.max, info.tiny, -info.tiny / 9, np.log(info.tiny)]
    for call in range(3):
        x = rng.normal(size=(*shape[::-1], 2)).astype(dtype)[..., 0].T  # strided
        if has_extremes and call:
            np.copyto(x, rng.choice(extremes, shape), where=rng.random(shape) < 0.2)
            np.copyto(x, twin_w.numpy(), where=rng.random(shape) < 0.2)  # so that terms cancel
        knobs.gain = twin_knobs.gain = 0.5 if changes and call == 2 else 1.0
        start, runs = twin_w.numpy(), []
        for watcher in (*map(Disturber, range(6)), None):
            w.data = start
            with using(watcher=watcher):
                runs.append(flatten([step(tx.Tensor(x)), w.detach()])[0])
        for got, *disturbed, want in zip(flatten([compiled(x), twin_w])[0], *runs, strict=True):
            assert_within_rounding(got, want, disturbed)
    assert compiled.traces == 1 + changes


ARITHMETIC = [
    np.add, np.subtract, np.multiply, np.divide, np.maximum, lambda a, b: np.sqrt(a - b),
    lambda a, b: a * a - b * b, lambda a, b: np.where(a > b, a, -b),
]  # fmt: skip


@settings(max_examples=2 * settings().max_examples)
@given(st.randoms(), st.sampled_from([np.float32, np.float64]), st.sampled_from(WAYS))
def test_random_arithmetic_and_its_gradient_give_eagers_very_numbers(r, dtype, way):
    """No tolerance here, so a cancellation or a subnormal that went astray would show."""
    plan = [(r.choice(ARITHMETIC), r.randrange(n), r.randrange(n)) for n in range(2, 10)]

    def fn(*values):
        for op, i, j in plan:
            values += (op(values[i], values[j]),)
        return values[-1].sum(), values

    info = np.finfo(dtype)
    sizes = [0, 0.1, 3, info.tiny, info.tiny / 7, info.tiny**0.5 / 3, info.max, info.max**0.5]
    args = np.array(list(itertools.product(sizes, sizes)), dtype).T
    gradients = tx.grad(fn, (0, 1), has_aux=True)
    assert_same(compile_for(gradients, way)(*args), gradients(*map(tx.Tensor, args)), ulps=0)


@pytest.mark.parametrize("name", sorted(ROWS))
def test_which_ops_are_native(name):
    operands, options = ROWS[name].draw(random.Random(1), np.float32)
    compiled = tx.compile(lambda *args: ROWS[name].op(*args, **options))
    compiled(*operands)
    assert ("Nothing is left to NumPy" in compiled.report()) == (name not in LEFT_TO_NUMPY)
