"""Native code never has an infinity, a NaN or a lost gradient where eager code has a number."""

import numpy as np
import pytest

import tinygrad_xor as tx
from tests.compiler.support import TARGETS, assert_same, compile_for, numbers, training_step

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
each_way = pytest.mark.parametrize("way", TARGETS)


def f32(*numbers):
    return np.array(numbers, np.float32)


def surprise(z):
    return -np.log(tx.softmax(z))[1]


CASES = {
    "subnormal probability": (tx.grad(surprise), [f32(0, -88)], [1, -1]),
    "exact cancellation": (lambda a, b: np.sqrt(a * a - b * b), [np.array([0.1])] * 2, [0]),
    "subnormal operand": (np.log, [f32(1e-40)], [-92.1034]),
    "subnormal sign": (lambda x: x > 0, [f32(1e-40)], [True]),
    "subnormal result": (lambda x: x / 4, [f32(2e-38)], [5e-39]),
    "small times large": (lambda a, b: a * a * b, [f32(1e-20), f32(1e30)], [1e-10]),
    "subnormal divisor": (lambda x: 1e-10 / np.exp(x), [f32(-90)], [1.2204e29]),
    "subnormal product": (lambda a: np.log(a @ a)[0], [np.full((2, 2), 1e-20, "f4")], [-91.41] * 2),
}


@each_way
@pytest.mark.parametrize("name", CASES)
def test_small_numbers_and_cancellations_keep_their_answers(name, way):
    fn, args, expected = CASES[name]
    np.testing.assert_allclose(numbers(compile_for(fn, way)(*args)), expected, rtol=1e-4)


@each_way
def test_plain_arithmetic_gives_numpys_bits(way):
    def fn(a, b, c):
        return a * b + c, np.sqrt(abs(a * a - b * c)) / c

    args = np.random.default_rng(0).normal(size=(3, 1000)) * 10.0 ** np.arange(-161, 89, 0.25)
    assert_same(compile_for(fn, way)(*args), fn(*map(tx.Tensor, args)), ulps=0)


@each_way
@pytest.mark.parametrize(
    "fn",
    [
        lambda x, total: np.sqrt(x.sum(1) - total),
        lambda x, total: np.sqrt(total - x.sum(1)),
        lambda x, total: np.arccos(x.sum(1) / total),
    ],
)
def test_another_order_of_adding_does_not_cross_a_pole(fn, way):
    x = np.random.default_rng(0).random((50, 101))
    assert np.isfinite(compile_for(fn, way)(x, x.sum(1)).numpy()).all()


@each_way
def test_another_order_of_adding_does_not_overflow(way):
    x = np.tile(f32(3e38, -3e38), (3, 2)).T.copy()
    x = np.tile(x, (16, 1))  # NumPy adds row after row
    assert compile_for(lambda x: x[:, :2].sum(0), way)(x).tolist() == [0, 0]


@each_way
@pytest.mark.parametrize(
    ("loss_fn", "make"),
    [
        (lambda z, y: surprise(z), lambda p: tx.optim.SGD(p, 1.0)),
        (lambda z, y: (z * y * 1e-21).sum(), lambda p: tx.optim.Adam(p, 1.0, eps=0)),
        (lambda z, y: (z * 1e30 * 1e-20 * 1e-20).sum(), lambda p: tx.optim.Adam(p, 1.0)),
    ],
)
def test_a_training_step_loses_no_gradient(loss_fn, make, way):
    def run(wrap):
        z = tx.nn.Parameter(f32(0, -88))
        wrap(training_step(lambda x: z * x, loss_fn, make([z])))(f32(1, 1), f32(1, 1))
        return z.numpy()

    np.testing.assert_allclose(run(lambda step: compile_for(step, way)), run(lambda s: s), 1e-5)


@pytest.mark.skipif(not TARGETS["host"].is_x86, reason="only x86 is slow on subnormals")
@pytest.mark.parametrize("last", [np.square, np.sqrt])
def test_a_running_mean_does_not_stay_subnormal(last):
    w = tx.nn.Parameter(f32(1, 1))
    optimizer = tx.optim.SGD([w], 1e-3, momentum=0.9)
    step = tx.compile(training_step(lambda x: last(w) * x, lambda z, y: z.sum(), optimizer))
    step.scan(np.eye(1200, 2, dtype=np.float32), np.zeros(1200))
    assert optimizer.state[w]["momentum_buffer"].tolist() == [0, 0]
    assert np.finfo(float).tiny / 4 > 0  # and the processor is left as it was


@each_way
def test_large_data_brings_a_subnormal_back_in_a_training_step(way):
    w = tx.nn.Parameter(np.full(4, 1e-20, "f4"))
    optimizer = tx.optim.SGD([w], 0)

    def step(small, large):
        optimizer.zero_grad()
        loss = (w * small * large).sum()
        loss.backward()
        optimizer.step()
        return loss

    args = np.full(4, 1e-20, "f4"), np.full(4, 1e36, "f4")
    assert compile_for(step, way)(*args).item() == pytest.approx(4e-4, rel=1e-4)
