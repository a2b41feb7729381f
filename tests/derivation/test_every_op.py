"""Each built-in op can be explained, and its rule comes out right as source."""

import random

import numpy as np
import pytest

from tests.derivation.helpers import assert_source_matches
from tests.op_table import ROWS

UNSEEN = {"require", "expect_finite", "uniform"}  # they leave no step in a graph
IN_CONTEXT = {"detach", "sigmoid_cross_entropy"}  # the random programs have them, in their place
NAMES = sorted(set(ROWS) - UNSEEN - IN_CONTEXT)


@pytest.mark.parametrize("name", NAMES)
def test_op(name):
    row, r = ROWS[name], random.Random(name)
    for dtype in [np.float64] * 3 + [np.float32]:
        operands, settings = row.draw(r, dtype)
        if name in ("getitem", "scatter_add", "setitem") and any(x.dtype == bool for x in operands):
            continue
        out = np.asarray(row.op(*operands, **settings))
        weights = np.ones_like(out, dtype)
        tolerance = 1e-4 if np.float32 in (dtype, out.dtype) else 1e-9  # of the narrowest dtype

        def function(weights, *operands, settings=settings):
            return (weights * row.op(*operands, **settings)).sum()

        first = {"weights": weights} | {f"x{i}": x for i, x in enumerate(operands)}
        noise = np.random.default_rng(0).normal(size=weights.shape).astype(dtype)
        assert_source_matches(function, first, first | {"weights": noise}, tolerance)
