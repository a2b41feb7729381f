"""Every built-in op against NumPy, finite differences and the compiler, by `check_op`'s code."""

import contextlib
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tinygrad_xor as tx
from tests.op_table import ROWS
from tinygrad_xor.ops import OPS
from tinygrad_xor.testing.properties import Case

each_row = pytest.mark.parametrize("row", ROWS.values(), ids=ROWS)


def test_every_op_has_a_row():
    assert set(ROWS) == set(OPS)


def check(row, r, dtype, compiled):
    case = Case(row.op, *row.draw(r, dtype))
    case.check(row.reference, order=2 * row.differentiable, compiled=compiled)


@each_row
def test_op_is_right_eager_and_compiled(row):
    """Here the check must reach a decision, so the point is moved if it lands on a jump."""
    r = random.Random(row.name)
    dtype = r.choice([np.float64, np.float32])
    for _ in range(4):
        with contextlib.suppress(tx.testing.UndecidedError):
            return check(row, r, dtype, compiled=True)
    pytest.fail(f"{row.name} could not be decided at any of four points")


@each_row
def test_op_is_right_on_any_shape(row):
    decided = []

    @settings(max_examples=settings().max_examples // 8)
    @given(r=st.randoms(use_true_random=False), dtype=st.sampled_from([np.float64, np.float32]))
    def attempt(r, dtype):
        with contextlib.suppress(tx.testing.UndecidedError):
            decided.append(check(row, r, dtype, compiled=False))

    attempt()
    assert decided, f"no example of {row.name} could be decided"
