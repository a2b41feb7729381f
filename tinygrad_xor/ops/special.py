"""Special functions that SciPy works out. Only its own ufuncs lead here, so it is installed."""

import math
from typing import Any

import numpy as np

from .arithmetic import times
from .op import Array, Op, Rule, elementwise

_ROOT_PI, _ROOT_TAU = math.sqrt(math.pi), math.sqrt(math.tau)


def _from_scipy(name: str, *rules: Rule | None, **traits: Any) -> Op:
    def forward(*args: Array, **order: float) -> Array:
        import scipy.special

        return getattr(scipy.special, name)(*order.values(), *args)

    return elementwise(forward, *rules, name=name, in_scipy=name, **traits)


erfinv = _from_scipy(
    "erfinv", lambda g, out, x: times(g, _ROOT_PI / 2 * np.exp(out * out)), poles=(0,)
)
erfcinv = _from_scipy(
    "erfcinv", lambda g, out, x: times(g, -_ROOT_PI / 2 * np.exp(out * out)), poles=(0,)
)
ndtri = _from_scipy(
    "ndtri", lambda g, out, x: times(g, _ROOT_TAU * np.exp(out * out / 2)), poles=(0,)
)


def _erfcx_slope(x: Array, out: Array) -> Array:
    """`2 (x erfcx(x) - 1/√π)`. Far out those two cancel, and their series takes over."""
    t = 0.5 / np.square(np.maximum(x, 10))
    series = 0.0
    for odd in range(21, 0, -2):
        series = -odd * t * (1 + series)
    return 2 * np.where(x > 10, series / _ROOT_PI, x * out - 1 / _ROOT_PI)


erfcx = _from_scipy("erfcx", lambda g, out, x: times(g, _erfcx_slope(x, out)), overflows=True)
log_ndtr = _from_scipy(
    "log_ndtr", lambda g, out, x: times(g, 2 / _ROOT_TAU / erfcx(x / -math.sqrt(2)))
)

zeta: Op = _from_scipy("zeta", lambda g, out, x, s: times(g, -s * zeta(x, s=s + 1)), poles=(0,))
iv: Op = _from_scipy(
    "iv", lambda g, out, x, n: times(g, (iv(x, n=n - 1) + iv(x, n=n + 1)) / 2), overflows=True
)
jv: Op = _from_scipy("jv", lambda g, out, x, n: times(g, (jv(x, n=n - 1) - jv(x, n=n + 1)) / 2))
WITH_ORDER = zeta, iv, jv  # theirs is a setting, so they serve only other functions

i0 = _from_scipy("i0", lambda g, out, x: times(g, iv(x, n=1.0)), overflows=True)
i1 = _from_scipy(
    "i1", lambda g, out, x: times(g, (iv(x, n=0.0) + iv(x, n=2.0)) / 2), overflows=True
)
j0 = _from_scipy("j0", lambda g, out, x: times(g, -jv(x, n=1.0)))
j1 = _from_scipy("j1", lambda g, out, x: times(g, (jv(x, n=0.0) - jv(x, n=2.0)) / 2))

psi = _from_scipy("psi", lambda g, out, x: times(g, zeta(x, s=2.0)), poles=(0,))
gammaln = _from_scipy("gammaln", lambda g, out, x: times(g, psi(x)), poles=(0,))
gamma = _from_scipy("gamma", lambda g, out, x: times(g, out * psi(x)), poles=(0,))


def _psi_gap(a: Array, b: Array) -> Array:
    """`psi(a) - psi(a + b)`, by its series where `a` is so large that the two would cancel."""
    direct = psi(a) - psi(a + b)
    is_large = (a > (20 if direct.dtype == np.float32 else 1000)) & (b > 0)
    x, y = (
        np.where(is_large, a, 1).astype(direct.dtype),
        np.where(is_large, b, 1).astype(direct.dtype),
    )
    step = y / (x + y) / x  # which is 1/x - 1/(x + y)
    return np.where(is_large, -np.log1p(y / x) - step * (0.5 + (2 / x - step) / 12), direct)


betaln = _from_scipy(
    "betaln",
    lambda g, out, a, b: times(g, _psi_gap(a, b)),
    lambda g, out, a, b: times(g, _psi_gap(b, a)),
    poles=(0, 1),
)
beta = _from_scipy(
    "beta",
    lambda g, out, a, b: times(g, out * _psi_gap(a, b)),
    lambda g, out, a, b: times(g, out * _psi_gap(b, a)),
    poles=(0, 1),
)
