"""Runs the merged program against the model, at batch sizes far from those that were traced."""

from typing import Any

import numpy as np

from ..errors import Error, UnsupportedError
from ..ops.op import quiet
from ..trees import flatten
from . import python
from .tracing import Traced

_LARGE, _LARGE_ENTRIES = (67, 2053), 100_000  # as many rows as is cheap


@quiet
def check_other_sizes(traced: Traced) -> None:
    """A model may change course with its batch, as `x[:64]` does, where no trace shows that."""
    module: dict[str, Any] = {}
    exec(python.write(traced), module)
    sample, rng = traced.sample, np.random.default_rng(0)
    large = np.clip(_LARGE_ENTRIES // sum(x.size for x in sample.batch(1)), *_LARGE)
    for size in dict.fromkeys(
        [2, 5, sample.rows, int(large)] if sample.rows > 1 else [2, 5, int(large)]
    ):
        inputs = [_varied(x, rng) for x in sample.batch(size)]
        try:
            expected = sample.outputs(inputs)
        except Error, IndexError, ValueError:  # the model need not take every size
            continue
        if not _gives(module["predict"], traced, inputs, expected):
            raise UnsupportedError(
                f"Cannot export with a free batch size: for {size:,} rows the model does something "
                "other than for a dozen. Look for a slice of the batch, or a test of its length."
            )


def _varied(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rows that are all alike would hide which of them the model takes."""
    if x.dtype.kind != "f":
        return x
    return (x * rng.uniform(0.5, 1, x.shape) + rng.uniform(0, 0.1, x.shape)).astype(x.dtype)


def _gives(
    predict: Any, traced: Traced, inputs: list[np.ndarray], expected: list[np.ndarray]
) -> bool:
    keys = traced.inputs[1] if traced.inputs else ()
    try:
        found = predict(**dict(zip(keys, inputs, strict=True))) if keys else predict(*inputs)
    except IndexError, ValueError:
        return False
    results = [y for y in flatten(found)[0] if y is not None]
    return len(results) == len(expected) and all(map(_is_close, results, expected, strict=True))


def _is_close(found: np.ndarray, expected: np.ndarray) -> bool:
    """Rounding may tip a near-tie in a few entries."""
    if found.shape != expected.shape:
        return False
    scale = np.abs(expected[np.isfinite(expected)] * 1.0).max(initial=0)
    share = np.finfo(expected.dtype).eps ** 0.4 if expected.dtype.kind == "f" else 0
    return (
        np.sum(~np.isclose(found, expected, 0, share * scale, equal_nan=True)) <= 0.002 * found.size
    )
