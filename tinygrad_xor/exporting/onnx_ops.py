"""Which ops are ONNX nodes as they stand, and how the others are spelled in those."""

import math
from typing import Any

import numpy as np

from ..ops import OPS, activations, arithmetic, indexing, linalg, logic, shapes, transcendental
from ..ops.indexing import OPERAND
from ..ops.op import expect_finite, require
from ..staging.expansion import Expander, Rewrites, expand
from ..staging.gathering import as_gather, insist
from ..staging.program import Program

# ONNX Runtime has each of these in float64 too, which rules out Conv, Erf, Tan and others.
# Its Sigmoid is 0 from -20 down, where a logarithm would make that infinite.
NODES = {
    "add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "power": "Pow",
    "negative": "Neg", "absolute": "Abs", "sqrt": "Sqrt", "floor": "Floor", "ceil": "Ceil",
    "rint": "Round", "sign": "Sign", "exp": "Exp", "log": "Log", "sin": "Sin", "cos": "Cos",
    "tanh": "Tanh", "relu": "Relu", "maximum": "Max", "minimum": "Min",
    "equal": "Equal", "less": "Less", "less_equal": "LessOrEqual", "greater": "Greater",
    "greater_equal": "GreaterOrEqual", "logical_and": "And", "logical_or": "Or",
    "logical_xor": "Xor", "logical_not": "Not", "isnan": "IsNaN", "matmul": "MatMul",
}  # fmt: skip
_KEPT = (
    activations.relu, activations.softmax, activations.log_softmax,
    arithmetic.absorbing_multiply, linalg.times_matrix,  # which are rewritten instead
)  # fmt: skip


def expanded(program: Program) -> Program:
    simple = expand(program, _REWRITES, _KEPT)
    return simple.without_dead_code(checked=set(simple.instructions))  # ONNX cannot raise


def _log1p(x: Any) -> Any:
    """Kahan's correction for what `1 + x` rounds away."""
    u = 1 + x
    return np.where((u == 1) | (u == np.inf), x, np.log(u) * (x / (u - 1)))


def _expm1(x: Any) -> Any:
    u = np.exp(x)
    return np.where(u == 1, x, np.where(abs(x) < 0.5, (u - 1) * (x / np.log(u)), u - 1))


def _logaddexp(x: Any, y: Any) -> Any:
    return np.maximum(x, y) + np.log1p(np.exp(-np.where(np.equal(x, y), 0, abs(x - y))))


def _over_several_axes(op: Any) -> Any:
    return lambda expander, x, axis: None if len(axis) == 1 else op.forward(x, axis=axis)


def _on_booleans(logical: Any) -> Any:
    def rewrite(expander: Expander, *args: Any) -> Any:
        is_boolean = all(np.result_type(getattr(x, "dtype", type(x))) == np.bool_ for x in args)
        return logical(*args) if is_boolean else None

    return rewrite


def _windows(x: Any, size: Any, stride: Any) -> Any:
    for axis, reach, step in zip((-2, -1), size, stride, strict=True):
        starts = np.arange(0, x.shape[axis] - reach + 1, step)
        x = np.take(x, starts[:, None] + np.arange(reach), axis)
    return x.swapaxes(-2, -3)


def _setitem(expander: Expander, x: Any, values: Any, *arrays: Any, key: Any) -> Any:
    if key == (OPERAND,) and arrays[0].dtype == bool and not np.ndim(values):
        is_written = arrays[0].reshape(arrays[0].shape + (1,) * (x.ndim - arrays[0].ndim))
        return np.where(is_written, values, x).astype(x.dtype)
    if arrays:
        return None
    everywhere = np.logical_or(x[key] == 0, True)  # which unlike a constant follows the batch size
    new, is_written = (
        indexing.scatter_add(
            np.where(everywhere, filling, 0).astype(x.dtype), key=key, shape=x.shape
        )
        for filling in (values, 1)
    )
    return np.where(is_written != 0, new, x)


_SPELLINGS: dict[Any, Any] = {
    arithmetic.square: lambda x: x * x,
    arithmetic.absorbing_multiply: lambda x, y: np.where((x == 0) | (y == 0), 0, x * y),
    linalg.times_matrix: np.matmul,
    activations.logaddexp: _logaddexp,
    logic.not_equal: lambda x, y: np.logical_not(np.equal(x, y)),
    logic.isinf: lambda x: abs(x) == np.inf,
    logic.isfinite: lambda x: abs(x) < np.inf,
    transcendental.log1p: _log1p,
    transcendental.expm1: _expm1,
    transcendental.exp2: lambda x: np.exp(x * math.log(2)),
    transcendental.log2: lambda x: np.log(x) / math.log(2),
    transcendental.log10: lambda x: np.log(x) / math.log(10),
    transcendental.tan: lambda x: np.sin(x) / np.cos(x),
    transcendental.sinh: lambda x: (np.expm1(x) - np.expm1(-x)) / 2,
    transcendental.cosh: lambda x: (np.exp(x) + np.exp(-x)) / 2,
    transcendental.arctanh: lambda x: (np.log1p(x) - np.log1p(-x)) / 2,
    shapes.windows: _windows,
    expect_finite: np.isfinite,
    require: lambda ok, values, **how: insist(ok),
}
_REWRITES: Rewrites = {
    **{op: lambda expander, *args, f=f, **how: f(*args, **how) for op, f in _SPELLINGS.items()},
    **{op: _over_several_axes(op) for op in (activations.softmax, activations.log_softmax)},
    **{OPS[f"bitwise_{x}"]: _on_booleans(OPS[f"logical_{x}"]) for x in ("and", "or", "xor")},
    logic.invert: _on_booleans(logic.logical_not),
    indexing.getitem: as_gather,
    indexing.setitem: _setitem,
}
