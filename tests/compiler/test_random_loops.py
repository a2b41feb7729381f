"""Random scans and maps, nested in each other, against their unrolled eager form."""

import functools
import random

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import tinygrad_xor as tx
from tests.compiler.support import WAYS, assert_same, compile_for

# Smooth and bounded, so that rounding stays small through any number of turns.
OPS = [
    lambda a, b: np.tanh(a + b), lambda a, b: np.sin(a) * b / 2, lambda a, b: a.T, lambda a, b: b,
    lambda a, b: np.tanh(a @ b), lambda a, b: tx.softmax(a * b),
    lambda a, b: a[::-1] - b.mean(0) / 2,
    lambda a, b: np.concatenate([a[1:], b[:1]]), lambda a, b: tx.sigmoid(a) * b.detach(),
    lambda a, b: a[np.argsort(np.arange(len(b))[::-1])], lambda a, b: a / (2 + b * b),
    lambda a, b: np.broadcast_to(a[0], b.shape), lambda a, b: tx.dropout(a, 0.2) * np.cos(b),
]  # fmt: skip


def unrolled_scan(body, carry, xs, reverse):
    ys = [None] * len(xs)
    for i in range(len(xs))[:: -1 if reverse else 1]:
        carry, ys[i] = body(carry, xs[i])
    return carry, np.stack(ys)


def unrolled_vmap(fn, axis):
    return lambda xs: np.stack([fn(x) for x in np.moveaxis(xs, axis, 0)], axis)


def random_function(r, depth, scan, vmap):
    """From square matrices to three more. An inner function captures the outer one's values."""

    def a_scan(inner, reverse, length, a, b, *others):
        def body(carry, x):
            *carry, y = inner(*carry, x, *others)
            return tuple(carry), y

        (first, second), ys = scan(body, (a, b), scaled(b, length, 0), reverse=reverse)
        return first * np.cos(second) / 2 + ys.mean(0) / 2

    def a_map(inner, axis, length, a, b, *others):
        return vmap(lambda x: inner(x, b, a, *others)[-1], axis)(scaled(a, length, axis)).mean(axis)

    def scaled(x, length, axis):
        return np.stack([x / (i + 1) for i in range(length)], axis)

    plan = []
    for _ in range(r.randint(3, 5)):
        op, choices = r.choice(OPS), [r.random() for _ in range(3)]
        if depth and r.random() < 0.35:
            inner = random_function(r, depth - 1, scan, vmap)
            kind, how = r.choice([(a_scan, False), (a_scan, True), (a_map, 0), (a_map, 2)])
            plan.append((functools.partial(kind, inner, how, r.randint(1, 3)), choices))
        else:
            plan.append((op, choices[:2]))

    def function(*values):
        for op, choices in plan:
            values += (op(*(values[int(choice**0.5 * len(values))] for choice in choices)),)
        return values[-3:]

    return function


@settings(max_examples=settings().max_examples // 2)
@given(st.integers(0, 2**32), st.sampled_from([1, 2, 5, 12]), st.sampled_from(WAYS))
def test_values_and_two_derivatives(seed, size, way):
    def outcome(scan, vmap, run):
        function = random_function(random.Random(seed), 2, scan, vmap)

        def loss(a, b):
            values = function(a, b)
            return sum((x * x).mean() for x in values), values

        def everything(a, b):
            return tx.jvp(tx.grad(loss, (0, 1), has_aux=True), (a, b), (b, a * a))

        tx.manual_seed(seed)
        return run(everything)(tx.rand(size, size), tx.rand(size, size) - 0.5), tx.rand()

    def vmap(fn, axis):
        return tx.vmap(fn, axis, axis)

    expected = outcome(unrolled_scan, unrolled_vmap, lambda fn: fn)
    assert_same(outcome(tx.scan, vmap, lambda fn: compile_for(fn, way)), expected, ulps=1e5)
