"""Every row of the NumPy table: against NumPy itself, and against finite differences."""

import functools
import itertools
import re
import traceback

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import tinygrad_xor as tx
from tests.engine.numpy_table import BINARY, CONSTANTS, EXTRA_METHODS, ROWS, SHAPES, variables
from tinygrad_xor.autograd import as_tensor
from tinygrad_xor.numpy_api import FUNCTIONS, public_name
from tinygrad_xor.places import is_ours
from tinygrad_xor.trees import flatten

rows = pytest.mark.parametrize("row", ROWS)
as_values = np.vectorize(tx.Value, [object])


def function_of(row):
    """The row as a function of its variables, which returns a flat list of results."""
    call = eval(f"lambda {', '.join(variables(row))}: ({row})", dict(CONSTANTS))
    return lambda *args: flatten(call(*args))[0]


def samples(row, dtype=float):
    """Entries within (0, 1), all different, and none near a kink of any row."""
    grid = np.random.default_rng(len(row)).permutation(np.linspace(0.11, 0.89, 64) + 0.0013)
    shapes = [SHAPES[name] for name in variables(row)]
    pieces = np.split(grid, np.cumsum([np.prod(shape, dtype=int) for shape in shapes]))
    return [piece.reshape(shape).astype(dtype) for piece, shape in zip(pieces, shapes)]  # noqa: B905


def strided(tensor):
    """The same numbers, laid out backwards and by columns."""
    return np.flip(tx.Tensor(np.flip(tensor.numpy()).T).T)


def assert_same(found, expected):
    assert len(found) == len(expected)
    for ours, theirs in zip(found, map(np.asarray, expected), strict=True):
        ours = as_tensor(ours).numpy()
        rtol = 1e-5 if ours.dtype == np.float32 else 1e-12
        np.testing.assert_allclose(ours, theirs, rtol, atol=rtol / 10, strict=True)


def assert_derivatives(fn, args):
    """Along a random direction, the slope and the curvature are those of NumPy's own results."""
    rng, h = np.random.default_rng(0), 1e-5
    weights = [rng.normal(size=np.shape(out)) for out in fn(*args)]
    direction = [rng.normal(size=x.shape) for x in args]

    def total(xs):
        return sum(np.sum(out * w) for out, w in zip(fn(*xs), weights, strict=True))

    def along(gradients):
        return sum(np.sum(g * d) for g, d in zip(gradients, direction, strict=True))

    ahead, behind = (
        [np.asarray(x + step * d) for x, d in zip(args, direction, strict=True)] for step in (h, -h)
    )
    gradient = tx.grad(total)
    slope = along(gradient(args))
    assert slope == pytest.approx((total(ahead) - total(behind)) / (2 * h), rel=1e-6, abs=1e-7)
    # These two run the rules on Tensors, where the first ran them on arrays.
    assert tx.jvp(total, [args], [direction])[1] == pytest.approx(slope, rel=1e-10, abs=1e-12)
    curvatures = tx.grad(lambda xs: along(gradient(xs)))(args)
    for found, a, b in zip(curvatures, gradient(ahead), gradient(behind), strict=True):
        np.testing.assert_allclose(found, (a - b) / (2 * h), rtol=1e-5, atol=1e-6)


def test_every_function_has_a_row():
    text = " ".join(ROWS)
    assert [name for name in map(public_name, FUNCTIONS) if f"{name}(" not in text] == []


def test_every_method_has_a_row():
    with_own_tests = {
        *("assign", "backward", "data", "detach", "grad", "is_leaf", "item", "named", "numpy"),
        *("requires_grad", "requires_grad_", "retain_grad", "tolist"),
        *("inputs", "label", "logits", "op", "order", "saved", "scope", "settings"),
    }
    in_rows = set(re.findall(r"(?<!np)\.(\w+)", " ".join(ROWS)))
    methods = {
        name
        for name in dir(tx.Tensor)
        if not name.startswith("_") and hasattr(tx.Tensor(np.eye(2)), name)
    }
    assert methods - in_rows - set(EXTRA_METHODS) == with_own_tests


def check_forward(row):
    fn = function_of(row)
    for dtype in (np.float64, np.float32):
        args = samples(row, dtype)
        assert_same(fn(*map(tx.Tensor, args)), fn(*args))
        assert_same(fn(*[strided(tx.Tensor(x)) for x in args]), fn(*args))


def check_integers(row):
    fn, args = function_of(row), [np.asarray(x * 9 + 1).astype(np.int32) for x in samples(row)]
    with np.errstate(all="ignore"):
        try:
            expected = fn(*args)
        except ValueError, TypeError:
            with pytest.raises(tx.Error):
                fn(*map(tx.Tensor, args))
        else:
            assert_same(fn(*map(tx.Tensor, args)), expected)


def check_mixed_with_arrays(row):
    """With one Tensor among plain arrays, the result is right or the call is refused."""
    fn, args = function_of(row), samples(row)
    for position in range(len(args) if len(args) > 1 else 0):
        mixed = [tx.nn.Parameter(x) if i == position else x for i, x in enumerate(args)]
        try:
            assert_same(fn(*mixed), fn(*args))
        except tx.Error:
            assert re.search(r"\.dot\(|\[s, ", row)  # these reach NumPy without asking the Tensor


def check_memory(row):
    """No input changes, and no gradient shares memory with another, or with an input."""
    args = samples(row)
    leaves = [tx.nn.Parameter(x) for x in args]
    outs = [out for out in function_of(row)(*leaves) if isinstance(out, tx.Tensor)]
    assert not any(out is leaf for out in outs for leaf in leaves) or "atleast" in row
    for out in outs:
        if out.requires_grad:
            out.backward(np.ones(out.shape))
    assert_same(leaves, args)
    held = leaves + [leaf.grad for leaf in leaves if leaf.grad is not None]
    for a, b in itertools.combinations(held, 2):
        assert not np.shares_memory(a._value, b._value)


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint8])
def test_rows_of_a_table_add_up_their_gradients(dtype):
    table, rows = tx.Tensor(np.zeros((9, 40, 2)), True), np.array([[8, 1], [8, -2]]).astype(dtype)
    rows = rows % 9 if dtype is np.uint8 else rows
    weights, expected = np.arange(320.0).reshape(2, 2, 40, 2), np.zeros((9, 40, 2))
    (table[rows] * weights).sum().backward()
    np.add.at(expected, rows, weights)
    assert np.array_equal(table.grad.numpy(), expected)


@rows
def test_row(row):
    check_forward(row)
    check_integers(row)
    check_mixed_with_arrays(row)
    check_memory(row)
    assert_derivatives(function_of(row), samples(row))


@pytest.mark.parametrize("row", [row for row in ROWS if "s" in variables(row)])
def test_a_value_stands_for_a_single_number(row):
    if re.search(r"\bs\[", row):
        with pytest.raises(TypeError):
            function_of(row)(tx.Value(1.0))
        return
    fn, args, position = function_of(row), samples(row), variables(row).index("s")
    results = []
    for leaf in tx.Value(args[position].item()), tx.nn.Parameter(args[position]):
        outs = fn(*[leaf if i == position else tx.Tensor(x) for i, x in enumerate(args)])
        assert_same(outs, fn(*args))
        (sum(np.sum(out) for out in outs) + leaf).backward()
        results.append(float(leaf.grad))
    assert results[0] == pytest.approx(results[1], rel=1e-12)


@pytest.mark.parametrize("function", FUNCTIONS, ids=public_name)
@pytest.mark.filterwarnings("ignore")
def test_an_unfit_call_works_or_is_refused(function):
    """No call ends in a stray exception from inside the package."""
    kinds = [tx.Value(0.5), tx.nn.Parameter(0.5), tx.nn.Parameter(np.ones((2, 3))), tx.Tensor([])]
    for first, rest in itertools.product(kinds, [(), (1,), (-3,), (0, 7), ("a",), (None,)]):
        try:
            function(first, *rest)
        except tx.Error:
            pass
        except (TypeError, ValueError, IndexError) as error:  # NumPy may refuse before we are asked
            frames = traceback.extract_tb(error.__traceback__)
            assert not any(is_ours(frame.filename) for frame in frames), (first, rest)


@pytest.mark.parametrize("name", EXTRA_METHODS)
def test_methods_that_arrays_lack(name):
    def call(x):
        return [getattr(x, name)() if isinstance(x, tx.Tensor) else EXTRA_METHODS[name](x)]

    (x,) = samples("A")
    assert_same(call(tx.Tensor(x)), call(x))
    assert_derivatives(call, [x])


@given(
    st.sampled_from(BINARY),
    hnp.mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_side=3, max_dims=3),
    st.lists(st.sampled_from([np.float32, np.float64]), min_size=2, max_size=2),
)
def test_any_broadcast_and_promotion(name, shapes, dtypes):
    rng, function = np.random.default_rng(0), getattr(np, name)
    args = [np.asarray(rng.uniform(0.5, 2, shape)) for shape in shapes.input_shapes]
    assert_derivatives(lambda x, y: [function(x, y)], args)
    args = [x.astype(dtype) for x, dtype in zip(args, dtypes, strict=True)]
    x, y = map(tx.nn.Parameter, args)
    assert_same([function(x, y)], [function(*args)])
    (function(x, y) + x + y).sum().backward()
    assert [(t.grad.shape, t.grad.dtype) for t in (x, y)] == [(a.shape, a.dtype) for a in args]


@given(st.data(), hnp.array_shapes(max_dims=4, max_side=3))
def test_any_index(data, shape):
    basic = hnp.basic_indices(shape, allow_newaxis=True)
    index = data.draw(basic | hnp.integer_array_indices(shape) | hnp.arrays(bool, shape))
    x = np.random.default_rng(0).normal(size=shape)
    assert_same([tx.Tensor(x)[index]], [x[index]])
    assert_derivatives(lambda x: [x[index] ** 2], [x])


@given(st.data(), hnp.array_shapes(min_dims=0, max_dims=4, max_side=3), st.booleans())
def test_any_reduction(data, shape, keepdims):
    axis = data.draw(hnp.valid_tuple_axes(len(shape)))
    x = np.asarray(np.random.default_rng(0).normal(size=shape))
    for function in np.sum, np.mean, np.prod, np.max, np.min, np.var, np.std:
        call = functools.partial(function, axis=axis, keepdims=keepdims)
        assert_same([call(tx.Tensor(x))], [call(x)])
        assert_derivatives(lambda x, call=call: [call(x)], [x])


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.sum(np.tanh(x) * x),
        lambda x: np.mean(np.log1p(x)) + np.max(x) + np.std(x) + np.linalg.norm(x),
        lambda x: np.dot(np.arange(3.0), np.arctan(x)),
        lambda x: np.sum(x * x[0]),
        lambda x: np.sum(x[1] ** x),
        lambda x: np.sum(tx.Tensor([1.0, 2.0, 3.0]) * x),
        lambda x: np.dot(x, tx.Tensor([1.0, 2.0, 3.0])),
        lambda x: np.sum(np.stack([*x]) ** 2),
        lambda x: sum(tx.sigmoid(x)) + tx.softmax(x)[0] + tx.logsumexp(x),
        lambda x: tx.cross_entropy(x, 1) + tx.mse_loss(x, [1, 0, 1]),
        lambda x: tx.binary_cross_entropy(tx.sigmoid(x * 200), [0, 0, 1]),
        lambda x: tx.linear(x, np.ones((2, 3)))[1],
    ],
)
def test_an_object_array_of_values_keeps_its_graph(call):
    x = np.array([0.3, 0.5, 0.2])
    values = as_values(x)
    call(values).backward()
    np.testing.assert_allclose([value.grad for value in values], tx.grad(call)(x), rtol=1e-12)
