"""exp, log and their relatives as inline vector code, within a few ulp over the whole range."""

import math
from fractions import Fraction

import numpy as np

from .ir import Vector

_LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254120680")
_HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487472")
_MAX_ANGLE = 1e6  # beyond this, three pieces of π are too few


def _pieces(number: Fraction, bits: int, count: int) -> list[float]:
    """Floats that add up to `number`. All but the last are short enough to multiply exactly."""
    if count == 1:
        return [float(number)]
    unit = Fraction(2) ** (math.frexp(number)[1] - bits)
    head = round(number / unit) * unit
    return [float(head), *_pieces(number - head, bits, count - 1)]


_LN2_PIECES = {4: _pieces(_LN2, 12, 2), 8: _pieces(_LN2, 32, 2)}
_HALF_PI_PIECES = _pieces(_HALF_PI, 32, 3)


def _fma(a: Vector, b: Vector | float, c: Vector | float) -> Vector:
    return a.intrinsic("fmuladd", b, c)


def _polynomial(x: Vector, coefficients: list[float]) -> Vector:
    """By Estrin's scheme, whose chain of dependent steps is short. The constant comes first."""
    terms = [x.like(c) for c in coefficients]
    while len(terms) > 1:
        terms = [
            _fma(terms[i + 1], x, terms[i]) if i + 1 < len(terms) else terms[i]
            for i in range(0, len(terms), 2)
        ]
        x = x * x if len(terms) > 1 else x
    return terms[0]


def _bits(x: Vector) -> Vector:
    return x.convert("bitcast", f"i{x.dtype.itemsize}")


def _nearest(x: Vector, scale: float) -> tuple[Vector, Vector]:
    """`x * scale` rounded, as floats and as integers. Adding a huge number drops the fraction."""
    huge = x.like(1.5 * 2.0 ** np.finfo(x.dtype).nmant)
    shifted = _fma(x, scale, huge)
    return shifted - huge, _bits(shifted) - _bits(huge)


def _two_to_the(k: Vector, dtype: np.dtype) -> Vector:
    info = np.finfo(dtype)
    return ((k + (info.maxexp - 1)) << info.nmant).convert("bitcast", dtype)


def _clamped(x: Vector, limit: float) -> Vector:
    x = x.where(x > limit, limit)
    return x.where(x < -limit, -limit)


def _reduced_expm1(x: Vector) -> tuple[Vector, Vector]:
    """`k` and `exp(r) - 1`, where `x = k ln 2 + r`."""
    whole, k = _nearest(x, math.log2(math.e))
    for piece in _LN2_PIECES[x.dtype.itemsize]:
        x = _fma(whole, -piece, x)
    series = [1 / math.factorial(n) for n in range(2, 8 if x.dtype.itemsize == 4 else 14)]
    return k, _fma(x * x, _polynomial(x, series), x)


def exp(x: Vector) -> Vector:
    k, rest = _reduced_expm1(_clamped(x, 120 if x.dtype.itemsize == 4 else 800))
    half = k >> 1  # in two factors, since 2^k alone may not fit where the result does
    first = _two_to_the(half, x.dtype)
    return _fma(rest, first, first) * _two_to_the(k - half, x.dtype)


def _moderate_expm1(x: Vector) -> Vector:
    k, rest = _reduced_expm1(x)
    scale = _two_to_the(k, x.dtype)
    return _fma(rest, scale, scale - 1)


def expm1(x: Vector) -> Vector:
    return _moderate_expm1(_clamped(x, 40)).where(x > 40, exp(x)).intrinsic("copysign", x)


def tanh(x: Vector) -> Vector:
    size = x.intrinsic("fabs")
    grown = _moderate_expm1(size.where(size > 20, 20) * 2)
    return (grown / (grown + 2)).intrinsic("copysign", x)


def log(x: Vector) -> Vector:
    info = np.finfo(x.dtype)
    is_subnormal = x < info.tiny
    bits = _bits(x.where(is_subnormal, x * 2.0**60))
    # x = 2^k m, with m between √½ and √2, and log m = 2 atanh((m - 1) / (m + 1)).
    k = (bits - _bits(x.like(math.sqrt(0.5)))) >> info.nmant
    m = (bits - (k << info.nmant)).convert("bitcast", x.dtype)
    whole = k.where(is_subnormal, k - 60).astype(np.int32).astype(x.dtype)
    s = (m - 1) / (m + 1)
    series = [2 / n for n in range(3, 11 if x.dtype.itemsize == 4 else 23, 2)]
    high, low = _LN2_PIECES[x.dtype.itemsize]
    small = _fma(whole, low, s * s * s * _polynomial(s * s, series))
    out = _fma(whole, high, _fma(s, 2, small)).where(~(x < np.inf), x)
    return out.where(x.compare("eq", 0), -np.inf).where(x < 0, np.nan)


def log1p(x: Vector) -> Vector:
    rounded = x + 1
    lost = (x - (rounded - 1)) / rounded  # what the rounding took from the logarithm
    out = log(rounded) + lost.where(lost.compare("ne", lost), 0)
    return out.where(x.compare("eq", 0), x)


def _sine(x: Vector, quarter_turns: int) -> Vector:
    x.code.stop_unless(~(x.intrinsic("fabs") > _MAX_ANGLE))
    r = x.astype(np.float64)
    whole, k = _nearest(r, 2 / math.pi)
    for piece in _HALF_PI_PIECES:
        r = _fma(whole, -piece, r)
    r, k = r.astype(x.dtype), k.astype(f"i{x.dtype.itemsize}") + quarter_turns
    series = [
        (-1) ** (n // 2) / math.factorial(n) for n in range(12 if x.dtype.itemsize == 4 else 18)
    ]
    square = r * r
    sine = _fma(r * square, _polynomial(square, series[3::2]), r)
    cosine = _fma(square, _polynomial(square, series[2::2]), 1)
    out = sine.where((k & 1).compare("ne", 0), cosine)
    return out.where((k & 2).compare("ne", 0), -out)


def sin(x: Vector) -> Vector:
    return _sine(x, 0).where(x.compare("eq", 0), x)


def cos(x: Vector) -> Vector:
    return _sine(x, 1)
