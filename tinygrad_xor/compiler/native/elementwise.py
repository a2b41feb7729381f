"""Native code for each elementwise op, with NumPy's types and NumPy's answers at the edges."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ...staging.program import Instruction, Var
from . import vector_math
from .ir import BOOL, Vector


def is_native(dtype: np.dtype) -> bool:
    return dtype.kind in "biu" or dtype in (np.float32, np.float64)


def _arithmetic(name: str, for_booleans: str) -> Callable[[Vector, Vector], Vector]:
    def emit(a: Vector, b: Vector) -> Vector:
        if a.dtype.kind == "f":
            return a.then(f"f{name} {a}, {b.name}")
        return a.then(f"{for_booleans if a.dtype == BOOL else name} {a}, {b.name}")

    return emit


add, multiply = _arithmetic("add", "or"), _arithmetic("mul", "and")


def _isnan(x: Vector) -> Vector:
    return x.compare("ne", x)


def maximum(a: Vector, b: Vector) -> Vector:
    return b.where(a > b, a).where(_isnan(a), a)


def minimum(a: Vector, b: Vector) -> Vector:
    return b.where(a < b, a).where(_isnan(a), a)


def _absolute(x: Vector) -> Vector:
    return x.intrinsic("fabs") if x.dtype.kind == "f" else x.where(x < 0, -x)


def _times(a: Vector, b: Vector) -> Vector:
    return (a * b).where(a.compare("eq", 0) | b.compare("eq", 0), 0)


def _right_shift(a: Vector, b: Vector) -> Vector:
    fits = b < 8 * a.dtype.itemsize
    return a.like(0).where(fits, a.then(f"lshr {a}, {b.name}"))


def _remainder(a: Vector, b: Vector) -> Vector:
    divisor = b.where(b.compare("eq", 0) | b.compare("eq", -1), 1)  # either could trap
    rest = a.then(f"srem {a}, {divisor.name}")
    return rest.where(rest.compare("ne", 0) & ((rest ^ b) < 0), rest + b)


def _check(ok: Vector) -> Vector:
    ok.code.stop_unless(ok)
    return ok


def _from_libm(name: str) -> Callable[..., Vector]:
    def emit(*args: Vector) -> Vector:
        code, wide = args[0].code, [arg.astype(np.float64) for arg in args]
        out = wide[0]
        for lane in range(code.live):
            entries = [f"double {code.assign(f'extractelement {arg}, i32 {lane}')}" for arg in wide]
            out = out.then(
                f"insertelement {out}, double {code.call('double', name, entries)}, i32 {lane}"
            )
        return out.astype(args[0].dtype)

    return emit


def _compare(relation: str) -> Callable[[Vector, Vector], Vector]:
    return lambda a, b: a.compare(relation, b)


def _logical(combine: Callable[..., Vector]) -> Callable[..., Vector]:
    return lambda *args: combine(*(arg.astype(BOOL) for arg in args))


def _intrinsic(name: str) -> Callable[[Vector], Vector]:
    return lambda x: x.intrinsic(name)


_ANY, _FLOAT = "biuf", "f"
_LIBM = {
    "tan": "tan", "arcsin": "asin", "arccos": "acos", "arctan": "atan", "arctan2": "atan2",
    "sinh": "sinh", "cosh": "cosh", "arcsinh": "asinh", "arccosh": "acosh", "arctanh": "atanh",
    "exp2": "exp2", "log2": "log2", "log10": "log10", "hypot": "hypot", "power": "pow",
}  # fmt: skip

_INLINE = ("exp", "expm1", "tanh", "log", "log1p", "sin", "cos")
APPROXIMATE = {*_INLINE, *_LIBM, "logaddexp"}  # their last digits are not NumPy's

# The op's name -> the kinds of dtype that it has code for, and that code.
_CODE: dict[str, tuple[str, Callable[..., Vector]]] = {
    "add": (_ANY, add),
    "subtract": ("iuf", _arithmetic("sub", "")),
    "multiply": (_ANY, multiply),
    "times": (_FLOAT, _times),
    "divide": (_FLOAT, operator.truediv),
    "remainder": ("i", _remainder),
    "negative": ("iuf", operator.neg),
    "square": ("iuf", lambda x: multiply(x, x)),
    "absolute": ("iuf", _absolute),
    "sign": ("if", lambda x: x.where(x > 0, 1).where(x < 0, -1).where(x.compare("eq", 0), 0)),
    "maximum": (_ANY, maximum),
    "minimum": (_ANY, minimum),
    "where": (_ANY, lambda condition, x, y: y.where(condition, x)),
    "astype": (_ANY, lambda x: x),
    "isnan": (_FLOAT, _isnan),
    "isinf": (_FLOAT, lambda x: _absolute(x).compare("eq", np.inf)),
    "isfinite": (_FLOAT, Vector.is_finite),
    "equal": (_ANY, _compare("eq")),
    "not_equal": (_ANY, _compare("ne")),
    "less": (_ANY, operator.lt),
    "less_equal": (_ANY, operator.le),
    "greater": (_ANY, operator.gt),
    "greater_equal": (_ANY, operator.ge),
    "logical_and": (_ANY, _logical(operator.and_)),
    "logical_or": (_ANY, _logical(operator.or_)),
    "logical_xor": (_ANY, _logical(operator.xor)),
    "logical_not": (_ANY, _logical(operator.invert)),
    "bitwise_and": ("biu", operator.and_),
    "bitwise_or": ("biu", operator.or_),
    "bitwise_xor": ("biu", operator.xor),
    "invert": ("biu", operator.invert),
    "right_shift": ("u", _right_shift),
    "insist": ("b", _check),
    "expect": ("b", _check),
    **{name: (_FLOAT, _intrinsic(name)) for name in ("sqrt", "floor", "ceil", "rint")},
    **{name: (_FLOAT, getattr(vector_math, name)) for name in _INLINE},
    **{name: (_FLOAT, _from_libm(symbol)) for name, symbol in _LIBM.items()},
}


def operand_types(instruction: Instruction) -> list[np.dtype] | None:
    """The dtypes that NumPy would work in, or None if there is no native code for that."""
    op, args, out = instruction.op, instruction.args, instruction.out.dtype
    if not op.elementwise or op.name not in _CODE:
        return None
    if isinstance(op.forward, np.ufunc):
        given: list[Any] = [
            arg.dtype if isinstance(arg, Var) else BOOL if type(arg) is bool else type(arg)
            for arg in args
        ]
        types = list(op.forward.resolve_dtypes((*given, None))[:-1])
    else:
        types = [out] * len(args)
    fits = len(set(types)) == 1 and types[0].kind in _CODE[op.name][0]
    types[0] = BOOL if op.name == "where" else types[0]
    for arg, dtype in zip(args, types, strict=True):
        if isinstance(arg, Var):
            fits &= is_native(arg.dtype)
        elif dtype.kind in "iu":
            fits &= np.iinfo(dtype).min <= arg <= np.iinfo(dtype).max
    return types if fits and all(map(is_native, [*types, out])) else None


def emit(instruction: Instruction, args: list[Vector]) -> Vector:
    types = operand_types(instruction) or ()
    return _CODE[instruction.op.name][1](*(x.astype(t) for x, t in zip(args, types, strict=True)))
