"""Each kind of native kernel against NumPy, on awkward shapes and for each processor."""

import llvmlite.binding as llvm
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import tinygrad_xor as tx
from tests.compiler.support import TARGETS, assert_same, check, training_step, with_gradients
from tinygrad_xor.compiler import Compiled
from tinygrad_xor.compiler.native.backend import Plan
from tinygrad_xor.compiler.native.target import Target
from tinygrad_xor.compiler.numpy_backend import NumPyBackend

ways = st.sampled_from(list(TARGETS))
floats = st.sampled_from([np.float32, np.float64])
lengths = st.sampled_from([1, 2, 3, 5, 8, 10, 16, 17, 33, 70])
seeds = st.integers(0, 2**32).map(np.random.default_rng)


def is_all_native(compiled):
    return "Nothing is left to NumPy" in compiled.report() and "took over" not in compiled.report()


@given(
    st.tuples(lengths, lengths, lengths),
    st.sampled_from([(), (3,), (2, 1)]),
    st.tuples(st.booleans(), st.booleans(), st.booleans()),
    floats,
    ways,
    seeds,
)
def test_products(sizes, batch, choices, dtype, way, rng):
    (rows, depth, columns), (turn_a, turn_b, batch_b) = sizes, choices
    a = rng.normal(size=(*batch, *(rows, depth)[:: -1 if turn_a else 1])).astype(dtype)
    b = rng.normal(size=(*batch * batch_b, *(depth, columns)[:: -1 if turn_b else 1])).astype(dtype)
    product = with_gradients(lambda a, b: (a.mT if turn_a else a) @ (b.mT if turn_b else b), (0, 1))
    assert is_all_native(check(product, (a, b), way=way))


@pytest.mark.parametrize("depth", [2048, 2049, 2500])
def test_a_deep_product_in_pieces(depth):
    rng = np.random.default_rng(depth)
    x, g = (rng.integers(-9, 9, (depth, n)).astype(float) for n in (5, 19))  # whose sums are exact
    gradient = tx.compile(tx.grad(lambda w, x: (x @ w * g).sum()))
    assert np.array_equal(gradient(np.ones((5, 19)), x), x.T @ g) and is_all_native(gradient)
    g[7], x[7] = 0, np.inf  # which zero absorbs
    assert np.array_equal(gradient(np.ones((5, 19)), x), np.nan_to_num(x, posinf=0).T @ g)


@pytest.mark.parametrize(("n", "is_left_to_blas"), [(110, False), (130, True)])
def test_products_beside_a_large_factorisation(n, is_left_to_blas):
    matrix = n * np.eye(n) + np.random.default_rng(0).uniform(size=(n, n))
    report = check(lambda a: np.linalg.cholesky(a) @ a, (matrix,)).report()
    assert ("0 matrix products" in report) == is_left_to_blas


@given(
    st.data(),
    st.lists(lengths, max_size=3),
    st.sampled_from([np.sum, np.max, np.min, np.mean]),
    floats,
    ways,
    seeds,
)
def test_reductions(data, shape, reduce, dtype, way, rng):
    order = data.draw(st.permutations(range(len(shape))))
    axes = data.draw(hnp.valid_tuple_axes(len(shape)))
    fn = with_gradients(lambda x: reduce(x.transpose(order) * 2 + 1, axis=axes))
    assert is_all_native(check(fn, (rng.normal(size=shape).astype(dtype),), way=way))


@given(st.data(), hnp.array_shapes(max_dims=4, max_side=9), floats, ways, seeds)
def test_slices(data, shape, dtype, way, rng):
    key = data.draw(hnp.basic_indices(shape, allow_newaxis=True))
    fn = with_gradients(lambda x: np.concatenate([x[key].ravel(), x.T.ravel()]))
    assert is_all_native(check(fn, (rng.normal(size=shape).astype(dtype),), way=way))


@pytest.mark.parametrize(
    "pick",
    [
        lambda x, i: x[i],
        lambda x, i: x[:, i],
        lambda x, i: x[..., i],
        lambda x, i: x[i, :, i[0]],
        lambda x, i: x[1:, i, i],
        lambda x, i: x[2, ::-2, i],
        lambda x, i: x[None, i, None, 1],
        lambda x, i: x[i, ..., i, :],
        lambda x, i: x[i[0, 0]],
        lambda x, i: x[np.arange(5) % 2 == 0][:, i],
        lambda x, i: np.take_along_axis(x[0], i[:1].T @ np.ones((1, 19), int), 0),
    ],
)
def test_gathers_and_scatters(pick):
    rng = np.random.default_rng(0)
    calls = [(rng.normal(size=(5, 6, 19)), rng.integers(-5, 5, (2, 4))) for _ in range(2)]
    check(with_gradients(pick), *calls)


@pytest.mark.parametrize("way", TARGETS)
@pytest.mark.parametrize("settings", [{"padding": 1}, {"stride": 2, "dilation": 2}, {"groups": 2}])
def test_convolution_and_pooling(settings, way):
    rng = np.random.default_rng(1)
    x, w = (
        rng.normal(size=(3, 2, 11, 9)),
        rng.normal(size=(4, 2 // settings.get("groups", 1), 3, 2)),
    )
    fn = with_gradients(lambda x, w: tx.max_pool2d(tx.conv2d(x, w, **settings), 2, 1), (0, 1))
    assert is_all_native(check(fn, (x.astype("f4"), w.astype("f4")), way=way))


def _whole_range(dtype):
    """Every magnitude of both signs, a dense stretch round 0, and the special values."""
    info, rng = np.finfo(dtype), np.random.default_rng(2)
    patterns = rng.integers(0, 256, 20_000 * info.bits // 8, np.uint8).view(dtype)
    edges = np.log([info.max, info.tiny]).repeat(200) + rng.normal(size=400)
    special = [
        0.0,
        -0.0,
        1,
        -1,
        np.inf,
        -np.inf,
        np.nan,
        info.max,
        info.tiny,
        info.smallest_subnormal,
    ]
    near = [rng.normal(size=20_000) * scale for scale in (1e-3, 1, 30)]
    return np.concatenate(
        [patterns, edges, special, *near, 1 + near[0], np.arange(999) * np.pi / 2], dtype=dtype
    )


@pytest.mark.parametrize("way", TARGETS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_inline_functions_are_within_four_ulp(dtype, way):
    functions = [np.exp, np.expm1, np.log, np.log1p, np.tanh, np.sin, np.cos]
    x = _whole_range(dtype)
    angle = np.where(np.abs(x) > 1e6, 1, x)  # larger ones go back to NumPy
    compiled = check(lambda x, a: [f(a if f in functions[-2:] else x) for f in functions], way=way)
    for function, got in zip(functions, compiled(x, angle), strict=True):
        want = function((angle if function in functions[-2:] else x).astype(np.longdouble)).astype(
            dtype
        )
        info = np.finfo(dtype)
        np.testing.assert_allclose(
            got.numpy(), want, 4 * info.eps, info.tiny, err_msg=function.__name__
        )
    assert is_all_native(compiled)


def test_huge_angles_and_casts_go_back_to_numpy():
    compiled = check(
        lambda x: (np.sin(x), x.astype(np.uint8)),
        (np.array([1.0]),),
        (np.array([-3.0]),),
        (np.array([1e22]),),
    )
    assert "took over 2 step" in compiled.report()


@pytest.mark.parametrize(
    "dtype", [bool, np.uint8, np.int8, np.int32, np.uint64, np.int64, np.float16]
)
def test_other_dtypes_follow_numpy(dtype):
    def fn(a, b):
        mixed = [a + b, a * b, a * 2.5, a > b, a < 300, np.maximum(a, b), a.sum(0), a.max(), a % b]
        return [
            *mixed,
            a.argmax(1),
            np.where(a, b, 1),
            a.astype(np.float32),
            a / b,
            abs(a),
            a.T[1:],
        ]

    rng = np.random.default_rng(3)
    check(fn, *[tuple(rng.integers(-99, 99, (2, 3, 7)).astype(dtype)) for _ in range(2)])


def test_a_long_float32_sum_stays_accurate():
    total = tx.compile(np.sum)(np.full(5_000_000, 0.1, np.float32))
    assert total.item() == pytest.approx(500_000, rel=1e-6)


@pytest.mark.parametrize("spoilt", [1.0, np.inf, np.nan, 1e308])
def test_a_product_or_a_sum_is_finite_only_where_numpy_says_so(spoilt):
    a = np.ones((20, 20))
    a[13, 7] = spoilt
    with np.errstate(all="ignore"):
        check(lambda a: (np.isfinite(a @ (a + 3)), np.isfinite((a + a).sum(0))[5:]), (a,))


def test_zero_absorbs_a_nan_in_a_matrix_product():
    gradient = tx.grad(lambda w, x: np.where(x[:, :1] > 0, x @ w, 0).sum())
    x = np.array([[1.0, 2.0], [np.nan, np.inf]])
    assert tx.compile(gradient)(np.ones((2, 3)), x).tolist() == [[1, 1, 1], [2, 2, 2]]


@pytest.mark.parametrize("sizes", [(203, 301, 157), (23, 40, 1101), (40, 2100, 33)])
def test_large_work_gives_the_same_on_any_number_of_threads(sizes):
    from threadpoolctl import threadpool_limits

    rng, (rows, depth, columns) = np.random.default_rng(4), sizes
    args = rng.normal(size=(rows, depth)), rng.normal(size=(columns, depth))
    compiled = check(with_gradients(lambda x, w: np.tanh(x @ w.T / 20), (0, 1)), args)
    with threadpool_limits(1):
        alone = compiled(*args)
    assert "spread over the cores" in compiled.report()
    assert_same(compiled(*args), alone, ulps=0)


def test_code_is_generated_for_aarch64():
    target, assembly = Target("aarch64-unknown-linux-gnu", "generic", "+neon"), []

    def build(program, binding):
        module = llvm.parse_assembly(Plan(program, binding, target).module.source)
        module.verify()
        assembly.append(target.machine().emit_assembly(module))
        return NumPyBackend(program, binding)

    model = tx.nn.MLP([9, 20, 3], tx.nn.Tanh, dtype=np.float32)
    step = training_step(model, tx.cross_entropy, tx.optim.Adam(model.parameters()))
    Compiled(step, build)(np.ones((11, 9), np.float32), np.zeros(11, int))
    assert "fmla" in assembly[0] and ".4s" in assembly[0]
